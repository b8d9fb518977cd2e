"""Build the file, compare it with Python, and only then write it."""

import copy
import importlib.util
import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import onnx
import torch
from torch import Tensor

from layerproof.data import Batch, Inputs, Raw
from layerproof.errors import LayerproofError, ModelError, describe
from layerproof.guard._export.boundary import Boundary, assembled, parts
from layerproof.guard._export.comparison import Runner, agreement, require_equal
from layerproof.guard._export.exported import DisagreementError, Exported
from layerproof.guard._export.graft import Gap
from layerproof.guard._export.metadata import annotate, ports
from layerproof.guard._export.surgery import keep_outputs, loop_over_rows, strip
from layerproof.guard._export.tail import LARGE, OPSET, OUTPUTS, Tail, trace
from layerproof.guard._export.trim import skip_zeroing
from layerproof.guard._generators import Generators
from layerproof.guard._observer import Observer
from layerproof.guard._state import State
from layerproof.guard._verdict import Verdict
from layerproof.models import OnnxModel
from layerproof.store import atomic_write

MAX_BYTES = 2**31 - 2**20
TRACED_ROWS, LONGER = 3, 4
REPEATS = 8
"""Of a view or transform, to show whether it is random."""


def export(
    state: State,
    judge: Callable[[Raw], Verdict],
    path: str | os.PathLike[str],
    judged: Iterable[tuple[Batch, Verdict]] | None,
) -> Exported:
    _refuse(state)
    builder = _Builder(state, judge)
    proto, row_by_row = builder.build()
    annotate(proto, state.record, expects := builder.boundary.expects())
    runner, bar = Runner(data := proto.SerializeToString()), state.judge.bar
    require_equal(runner, builder.trials, bar)
    found = None if judged is None else agreement(runner, builder.boundary, judged, bar)
    if found and found.disagreements:
        raise DisagreementError(found)
    with atomic_write(path) as file:
        file.write(data)
    return Exported(
        inputs=ports(proto), expects=expects, row_by_row=row_by_row, size=len(data), agreement=found
    )


def _refuse(state: State) -> None:
    model, method = state.observer.model, state.record.summary.method
    if state.observer.revisit is not None:
        what, why = "--perturbation", "needs the model's gradients for each input"
        if method == "mutants":
            what, why = "--method mutants", "runs altered copies of the model"
        raise LayerproofError(
            f"a guard with {what} cannot be exported, since it {why}; fit without"
        )
    _limit_size(model.size, model.name)
    if importlib.util.find_spec("onnxscript") is None:
        raise LayerproofError('exporting needs the export extra: pip install ".[export]"')


def _limit_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise ModelError(
            f"{name} takes {size / 2**30:.1f} GB, and one ONNX file holds at most 2 GB; "
            "serve the guard from Python, or through torch.export"
        )


class _Builder:
    def __init__(self, state: State, judge: Callable[[Raw], Verdict]) -> None:
        self._state, self._judge, self._model = state, judge, state.observer.model
        self.boundary = Boundary(state)
        first = self._trial(TRACED_ROWS)
        self._refuse_random()
        self._spoilt = self._not_finite()
        self.trials = [self._trial(1), self._trial(5), *self._spoilt]
        self._longer = self._trial_if_taken(2, LONGER) if self.boundary.may_lengthen else None
        self._example = first[0]
        other = parts(self._longer[0] if self._longer else self._example)
        self._sequences = [
            a.shape[1:] != b.shape[1:] for a, b in zip(parts(self._example), other, strict=True)
        ]

    def build(self) -> tuple[onnx.ModelProto, bool]:
        """For a whole batch at once if that gives Python's results, and else row by row."""
        model, failures = self._model, []
        ways = [False, True]
        if isinstance(model, OnnxModel):
            ways = [True] if model.row_by_row else [False] if model.batch > 1 else ways
        for row_by_row in ways:
            try:
                return self._attempt(row_by_row), row_by_row
            except Exception as error:
                failures.append(error)
        cause = _cause(failures[0])
        if isinstance(model, OnnxModel) and model.batch > 1:
            raise ModelError(
                f"{model.name} has a fixed batch size of {model.batch}, which could not be freed "
                f"({cause}); export that model again with an open batch size, or one of 1"
            ) from failures[0]
        raise ModelError(
            f"cannot export the guard of {model.name}: {cause}. The model, views and transform "
            "must be torch operations that ONNX has, with no branch on a tensor's values"
        ) from failures[0]

    def _attempt(self, row_by_row: bool) -> onnx.ModelProto:
        model, observer, example = self._model, self._state.observer, self._example
        feeder, gap = self.boundary.inside(model), None
        if isinstance(model, OnnxModel):
            examples = [example, *([self._longer[0]] if self._longer else [])]
            gap = Gap(model, [feeder(inputs)[0] for inputs in examples])
            observer = Observer(gap, feeder, observer.head, observer.pools, observer.views)
        if row_by_row:
            example = assembled([part[:1] for part in parts(example)], example)
        tail = Tail(feeder, observer, self._state.judge, example)
        traced = trace(tail, example, self._names(), self._sequences, gap.opset if gap else OPSET)
        if self.boundary.text and any(self._sequences) and not traced.lengths:
            raise ModelError("its code fixes the length of a text")
        proto = traced.proto
        if gap:
            gap.fill(proto, rows=1 if row_by_row else None)
        _limit_size(sum(t.ByteSize() for t in proto.graph.initializer), "with its guard, it")
        strip(proto)
        trials = [*self.trials, *self._other_lengths(traced.lengths)]
        if self._spoilt and skip_zeroing((quicker := copy.deepcopy(proto)).graph):
            with suppress(Exception):
                return self._finished(quicker, trials, row_by_row)
        return self._finished(proto, trials, row_by_row)

    def _finished(
        self, proto: onnx.ModelProto, trials: Sequence[tuple[Inputs, Verdict]], row_by_row: bool
    ) -> onnx.ModelProto:
        """The graph with the file's outputs, if all of its results are Python's."""
        full = copy.deepcopy(proto)
        for graph, count in ((full.graph, len(full.graph.output)), (proto.graph, len(OUTPUTS))):
            keep_outputs(graph, count)
            if row_by_row:
                loop_over_rows(graph)
        require_equal(Runner(full.SerializeToString()), trials, self._state.judge.bar)
        return proto

    def _names(self) -> list[str]:
        if isinstance(self._example, dict):
            names = list(self._example)
        else:
            names = self._model.input_names(len(parts(self._example)))
        if clash := set(names).intersection(OUTPUTS):
            raise ModelError(f"an input is called {min(clash)}, as one of the file's outputs is")
        return names

    def _trial(self, rows: int, longer: int = 0) -> tuple[Inputs, Verdict]:
        raw = self.boundary.made_up(rows, longer)
        try:
            return self.boundary.outside(raw), self._judge(raw)
        except LayerproofError as error:
            raise type(error)(f"cannot export: on a made-up input, {error}") from error

    def _trial_if_taken(self, rows: int, longer: int) -> tuple[Inputs, Verdict] | None:
        try:
            return self._trial(rows, longer)
        except (LayerproofError, RuntimeError):
            return None

    def _not_finite(self) -> list[tuple[Inputs, Verdict]]:
        raw: Any = self.boundary.made_up(6)
        named = raw.items() if isinstance(raw, dict) else enumerate(parts(raw))
        floats = [
            x
            for name, x in named
            if isinstance(x, Tensor) and x.is_floating_point() and "mask" not in str(name)
        ]
        if not floats:
            return []
        for row, value in enumerate((math.nan, math.inf, -math.inf), 1):
            for x in floats:
                x[row] = value
        try:
            return [(self.boundary.outside(raw), self._judge(raw))]
        except LayerproofError:  # The user's transform may refuse it.
            return []

    def _other_lengths(self, held: tuple[int, int] | None) -> list[tuple[Inputs, Verdict]]:
        """Also just past each end of what the trace holds for, where the model's code branches."""
        if held is None or self._longer is None:
            return []
        length = parts(self._example)[self._sequences.index(True)].shape[1]
        beyond = [held[0] - 1] * (held[0] > 2) + [held[1] + 1] * (held[1] < LARGE)
        trials = (self._trial_if_taken(1, wanted - length) for wanted in beyond)
        return [self._longer, *filter(None, trials)]

    def _refuse_random(self) -> None:
        observer, raw = self._state.observer, self.boundary.made_up(TRACED_ROWS)
        inputs = observer.feeder(raw)[0]
        steps: list[tuple[str, Callable[[], Inputs], int]] = [
            ("the transform", lambda: observer.feeder(raw)[0], REPEATS),
            *((f"the view {view.name}", partial(view, inputs), REPEATS) for view in observer.views),
            (self._model.name, lambda: observer.observe(inputs, None, views=False), 2),
        ]
        for name, step, repeats in steps:
            before = Generators.now()
            first, *others = (parts(step()) for _ in range(repeats))
            if not (before.same_as(Generators.now()) and all(_same(first, o) for o in others)):
                raise LayerproofError(
                    f"{name} is random, and a file could not repeat its draws; fit without that"
                )


def _same(these: Sequence[Tensor], those: Sequence[Tensor]) -> bool:
    return all(
        a.shape == b.shape and torch.allclose(a.double(), b.double(), 1e-5, 1e-6, equal_nan=True)
        for a, b in zip(these, those, strict=True)
    )


def _cause(error: BaseException) -> str:
    """Ours if there is one, and else the innermost: the exporter's own say only that it failed."""
    while not isinstance(error, LayerproofError) and error.__cause__:
        error = error.__cause__
    return str(error) if isinstance(error, LayerproofError) else describe(error)[:300]
