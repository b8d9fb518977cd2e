"""Is there a graph on which a formula holds? The one place from which the answer can be no."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from layerproof.graphs._graphs import Graphs
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.formula import Formula
from layerproof.graphs._logic.plain import Grounding
from layerproof.graphs._proof.abstraction import Abstraction, definite
from layerproof.graphs._proof.attack import Counterexample
from layerproof.graphs._proof.cells import Cells
from layerproof.graphs._proof.local import solve
from layerproof.graphs._proof.program import Program
from layerproof.graphs._proof.refine import refined
from layerproof.graphs._proof.shapes import WHOLE, Shape, shapes
from layerproof.graphs._proof.signs import pin_unbounded
from layerproof.verify import Result

LOOKS = 12
"""Cases that are still searched for a graph once there can be no proof."""
LOOSE = "what the unnamed neighbours can send could not be bounded tightly enough"
CLOSE = (
    "a small graph comes within float32's rounding of breaking it, or it counts or sums more than "
    "the proof follows; a comparison of outputs needs a tolerance, as in y <= self.x + 0.001"
)


@dataclass(frozen=True)
class Decision:
    answer: Literal["none", "found", "unbounded", "unknown"]
    """`unbounded`: unknown, but a bound on the degree or the size might help."""
    graph: Counterexample | None = None
    reason: str = ""


class Search:
    """`confirm` returns a counterexample if the formula really holds on the graph."""

    def __init__(
        self,
        program: Program,
        grounding: Grounding,
        confirm: Callable[[Graphs], Counterexample | None],
        deadline: float,
    ) -> None:
        self.program, self.grounding, self.confirm = program, grounding, confirm
        self.deadline = deadline
        self._cells: dict[Formula, Cells] = {}

    def __call__(self, formula: Formula) -> Decision:
        stack = [self._cases(shapes(formula, self.grounding.domain))]
        doubt, looks = None, 0
        while stack and looks < LOOKS:
            if time.monotonic() > self.deadline:
                return doubt or Decision("unknown", reason="the time limit was reached")
            if (shape := next(stack[0], None)) is None:
                stack.pop(0)
                continue
            outcome = self._decide(shape, refine=doubt is None)
            looks += doubt is not None
            if isinstance(outcome, list):
                stack.append(self._cases(iter(outcome)))
            elif outcome.answer == "found":
                return outcome
            elif outcome.answer != "none":
                doubt = doubt or outcome
        return doubt or Decision("none")

    def _cases(self, found: Iterator[Shape]) -> Iterator[Shape]:
        return itertools.chain.from_iterable(definite(self.program, shape) for shape in found)

    def _decide(self, shape: Shape, refine: bool) -> Decision | list[Shape]:
        """For one shape, or else the shapes that take its place."""
        everywhere = logic.both(*(x.body for x in shape.limits if x.node == WHOLE and x.total))
        if everywhere not in self._cells:
            self._cells[everywhere] = Cells(self.program, self.grounding.domain, everywhere)
        abstraction = Abstraction(self._cells[everywhere], shape, self.grounding)
        if not abstraction.possible:
            return Decision("none")
        if not abstraction.bounded and not pin_unbounded(abstraction):
            return Decision("unbounded")
        result = self._verify(abstraction)
        if result.status == "unsat":
            return Decision("none")
        if result.witness is None:
            return Decision("unknown", reason=result.reason)
        x = result.witness.inputs.astype(np.float64)
        if graph := self.confirm(abstraction.graph(x)) or self._clear_of_the_margin(abstraction):
            return Decision("found", graph)
        endless = [
            s.kind
            for n, steps in abstraction.demands.items()
            for s in steps
            if shape.others[n][1] == np.inf
        ]
        if "mean" in endless or "sum" in endless:
            return Decision("unbounded")
        if refine and (finer := refined(abstraction, x)) is not None:
            return finer
        exact = not any(rest.boxes for rest in abstraction.remainders.values())
        return Decision("unknown", reason=CLOSE if exact else LOOSE)

    def _clear_of_the_margin(self, abstraction: Abstraction) -> Counterexample | None:
        """The solution may have been one that only the margin lets in."""
        if any(rest.boxes for rest in abstraction.remainders.values()):
            return None
        strict = replace(self.grounding, margin=-self.grounding.margin)
        other = Abstraction(abstraction.cells, abstraction.shape, strict)
        witness = self._verify(other).witness if other.possible and other.bounded else None
        return self.confirm(other.graph(witness.inputs.astype(np.float64))) if witness else None

    def _verify(self, abstraction: Abstraction) -> Result:
        free = abstraction.inputs
        loose = np.less(free.lower, free.upper)
        wholes = int(loose[free.whole].sum())
        return solve(
            abstraction.network,
            abstraction.query(),
            int(loose.sum()) - wholes,
            wholes,
            self.deadline,
        )
