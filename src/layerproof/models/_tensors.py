"""Find the tensor that matters in whatever a torch module takes or returns."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from layerproof.errors import ModelError


def tensors_in(thing: Any) -> Iterator[Tensor]:
    """Every tensor in nested tuples, lists and mappings."""
    if isinstance(thing, Tensor):
        yield thing
    elif isinstance(thing, tuple | list | Mapping):
        for part in thing.values() if isinstance(thing, Mapping) else thing:
            yield from tensors_in(part)


def main_part(thing: Any) -> Tensor | PackedSequence | None:
    """The first floating-point tensor, such as the sequence that an LSTM returns."""
    if isinstance(thing, Tensor):
        return thing if thing.is_floating_point() else None
    if isinstance(thing, PackedSequence):
        return thing
    if isinstance(thing, tuple | list | Mapping):
        for part in thing.values() if isinstance(thing, Mapping) else thing:
            if (found := main_part(part)) is not None:
                return found
    return None


def padded(part: Tensor | PackedSequence) -> tuple[Tensor, Tensor | None]:
    """A dense tensor and, where `part` was ragged, a mask (N, T) of its real tokens."""
    if isinstance(part, PackedSequence):
        dense, lengths = pad_packed_sequence(part, batch_first=True)
    elif part.is_nested:
        dense, lengths = part.to_padded_tensor(0.0), torch.tensor([len(r) for r in part.unbind()])
    else:
        return part, None
    return dense, (torch.arange(dense.shape[1]) < lengths[:, None]).to(dense.device)


def class_scores(output: Any) -> Tensor:
    """A model's class scores: its output, the part called `logits`, or the first of floats."""
    if isinstance(output, Tensor):
        return output
    logits = (
        output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    )
    scores = main_part(output) if logits is None else logits
    if not isinstance(scores, Tensor):
        raise ModelError(f"the model returns {type(output).__name__}, which holds no class scores")
    return scores
