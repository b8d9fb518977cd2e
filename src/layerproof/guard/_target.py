"""A model as an attacker sees it: inputs that may move within a range, and gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from layerproof.attacks import Loss, Range
from layerproof.data import Batch, Inputs, Raw, count_rows, is_images, take, to_pil
from layerproof.errors import ModelError
from layerproof.guard._observer import Observer
from layerproof.guard._scorers import log_odds


class Target:
    """Images range from black to white, after preprocessing. Others, as far as given rows do."""

    def __init__(self, observer: Observer, batches: Sequence[Batch]) -> None:
        self.observer = observer.with_gradients()
        seen: Range | None = None
        for batch in batches:
            if count_rows(batch.inputs) and len(x := self._finite(batch.inputs)):
                # Along the first axis after the batch's: features, or channels.
                values = x.transpose(0, 1).flatten(1)
                low, high = (v.view(-1, *[1] * (x.ndim - 2)) for v in values.aminmax(dim=1))
                if seen is not None:
                    seen = _fitted(seen, x)
                    if seen.low.shape != low.shape:
                        low, high = low.min(), high.max()
                    low, high = torch.minimum(low, seen.low), torch.maximum(high, seen.high)
                seen = Range(low, high)
        self._seen = seen

    def inputs(self, raw: Raw) -> tuple[Tensor, Range]:
        """The finite rows as the model takes them, and their range."""
        x = self._finite(raw)
        if is_images(raw) or self.observer.feeder.form.unit_range:
            black, white = (self.observer.feeder(_filled(raw, shade))[0] for shade in (0, 1))
            black, white = self._floats(black), self._floats(white)
            if black.shape[1:] == x.shape[1:] and not torch.equal(black, white):
                return x, Range(torch.minimum(black, white), torch.maximum(black, white))
        return x, _fitted(self._seen, x) if self._seen else Range(x, x)

    def doubt(self, labels: Tensor) -> Loss:
        """The odds against the labels. Its gradient is cross-entropy's, but never underflows."""

        def loss(x: Tensor) -> Tensor:
            return -log_odds(self.observer.observe(x, None, views=False)[0], labels[:, None])

        return loss

    def _finite(self, raw: Raw) -> Tensor:
        inputs, taint = self.observer.feeder(raw)
        x = self._floats(inputs)
        return x if taint is None else x[taint[:, 0].isfinite().to(x.device)]

    def _floats(self, inputs: Inputs) -> Tensor:
        if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
            raise ModelError(
                "gradient attacks need a model that takes one tensor of floats, "
                f"and {self.observer.model.name} takes tokens, integers or several inputs"
            )
        return inputs.to(self.observer.model.device)


def _fitted(span: Range, x: Tensor) -> Range:
    """An axis whose size varies holds no features, and then one range serves all values."""
    fits = span.low.shape[:1] == x.shape[1:2]
    return span if fits else Range(span.low.min(), span.high.max())


def _filled(raw: Raw, shade: int) -> Raw:
    """The first image, all black or all white."""
    first = take(raw, slice(1))
    if isinstance(first, Tensor):
        return torch.full_like(first, shade if first.is_floating_point() else 255 * shade)
    return [to_pil(first)[0].point(lambda _: 255 * shade)]
