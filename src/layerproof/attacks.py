"""Gradient attacks: FGSM (Goodfellow et al. 2015), its L2 form, and PGD (Madry et al. 2018)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from layerproof.errors import LayerproofError, ModelError

STEP = 0.016
ITERATIONS = {"fgsm": 1, "fgsm-l2": 1, "pgd": 20, "adaptive": 50}
"""The last is PGD on a loss that takes in the defence."""

Loss = Callable[[Tensor], Tensor]
"""From a batch to one value for each input, which the attack drives up."""


@dataclass(frozen=True)
class Range:
    """The least and the greatest value that each element of an input can take."""

    low: Tensor
    high: Tensor

    def moved(self, x: Tensor, shift: Tensor) -> Tensor:
        """`x` plus a shift in shares of the range, and no further outside it than `x` was."""
        shifted = x + shift * (self.high - self.low)
        return shifted.clamp(torch.minimum(self.low, x), torch.maximum(self.high, x))


@dataclass(frozen=True)
class Attack:
    """`step` is a share of the range: the largest change or, in L2, the root mean square change."""

    kind: str
    step: float = STEP

    def __post_init__(self) -> None:
        if self.kind not in ITERATIONS:
            raise LayerproofError(f"an attack is one of {', '.join(ITERATIONS)}, not {self.kind!r}")
        if not 0 < self.step <= 1:
            raise LayerproofError(
                f"an attack's step is a share of the input's range, as in {STEP}, not {self.step}"
            )

    @classmethod
    def parse(cls, text: str) -> Self:
        """`KIND` or `KIND:STEP`."""
        kind, _, step = text.strip().lower().partition(":")
        try:
            return cls(kind, float(step or STEP))
        except ValueError:
            raise LayerproofError(f"an attack is written as in pgd:0.03, not {text!r}") from None

    def __str__(self) -> str:
        return f"{self.kind}:{self.step:g}"

    def __call__(self, loss: Loss, x: Tensor, span: Range, random: torch.Generator) -> Tensor:
        iterations = ITERATIONS[self.kind]
        if iterations == 1:
            return self.along(gradient(loss, x), x, span)
        shift = (torch.rand(x.shape, generator=random).to(x) * 2 - 1) * self.step
        for _ in range(iterations):
            ascent = gradient(loss, span.moved(x, shift)).sign()
            shift = (shift + 2.5 * self.step / iterations * ascent).clamp(-self.step, self.step)
        return span.moved(x, shift)

    def along(self, slope: Tensor, x: Tensor, span: Range) -> Tensor:
        """One whole step up a gradient that is already known."""
        if self.kind != "fgsm-l2":
            return span.moved(x, self.step * slope.sign())
        slope = (slope * (span.high - span.low)).double()
        size = slope.square().mean(tuple(range(1, x.ndim)), keepdim=True).sqrt()
        return span.moved(x, self.step * (slope / size).nan_to_num(0, 0, 0).to(x))


def gradient(loss: Loss, x: Tensor) -> Tensor:
    """Of each input's loss in that input. It leaves nothing in the weights' `grad`."""
    with torch.inference_mode(False), torch.enable_grad():
        leaf = x.clone().requires_grad_()
        total = loss(leaf.clone()).sum()  # The copy is for models that change their input.
        try:
            (slope,) = torch.autograd.grad(total, leaf)
        except RuntimeError as error:
            raise ModelError(f"the model gives no gradient for its input ({error})") from error
    return slope.nan_to_num(0)
