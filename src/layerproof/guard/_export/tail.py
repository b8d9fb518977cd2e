"""Trace a guard's own code into an ONNX graph."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from layerproof.data import Inputs, count_rows
from layerproof.errors import ModelError
from layerproof.guard._export.boundary import assembled, parts
from layerproof.guard._export.trim import trim
from layerproof.guard._judge import Judge
from layerproof.guard._observer import Observer
from layerproof.guard._verdict import Verdict
from layerproof.models import Feeder

OUTPUTS = ("logits", "prediction", "score", "accepted")
OPSET = 18
BATCH, LENGTH = "batch", "length"
LARGE = 4096
"""A limit on a size from here up comes from a kernel, and not from a branch in a model's code."""


def results(verdict: Verdict) -> dict[str, Tensor]:
    """The file's outputs, and then what its decision rests on, by which it is checked."""
    alarms = {f"alarm:{reason}": alarm for reason, alarm in verdict.alarms.items()}
    return {**{name: getattr(verdict, name) for name in OUTPUTS}, **alarms}


class Tail(nn.Module):
    """From the file's inputs to `results`: preprocessing, views, pooling and the judge."""

    def __init__(self, feeder: Feeder, observer: Observer, judge: Judge, like: Inputs) -> None:
        super().__init__()
        self._feeder, self._observer, self._judge, self._like = feeder, observer, judge, like
        self.outputs = list(results(judge.nothing()))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = assembled(tensors, self._like)
        logits, features = self._observer.observe(*self._feeder(inputs))
        return tuple(results(self._judge(logits, features, count_rows(inputs))).values())


@dataclass(frozen=True)
class Traced:
    proto: onnx.ModelProto
    lengths: tuple[int, int] | None
    """The least and greatest that the trace holds for. None where the length is fixed."""


def trace(
    tail: Tail, example: Inputs, names: Sequence[str], sequences: Sequence[bool], opset: int
) -> Traced:
    """A batch of one row stays fixed. `sequences` marks the inputs whose axis 1 should be free."""
    tensors = tuple(part.contiguous() for part in parts(example))
    batch = {0: torch.export.Dim.DYNAMIC} if count_rows(example) > 1 else {}
    free = tuple({**batch, **({1: torch.export.Dim.AUTO} if s else {})} for s in sequences)
    with _quietly():
        # torch.onnx would fall back on ways of tracing that take a branch's outcome for granted.
        program = torch.export.export(tail, tensors, dynamic_shapes=(free,), strict=False)
        given = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
        given = given[-len(tensors) :]
        if batch and not any(_range(program, x.shape[0])[0] <= 2 for x in given):
            raise ModelError("its code treats small batches in another way")
        if batch and _range(program, given[0].shape[0])[1] < LARGE:
            raise ModelError("its code treats large batches in another way")
        exported = torch.onnx.export(
            program,
            input_names=names,
            output_names=tail.outputs,
            opset_version=opset,
            custom_translation_table=_translations(),
            verbose=False,
        )
    assert exported is not None
    proto = exported.model_proto
    trim(proto.graph)
    for value in (*proto.graph.input, *proto.graph.output):
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            if size.dim_param:
                size.dim_param = LENGTH if axis else BATCH
    del proto.graph.value_info[:]
    ranges = [_range(program, x.shape[1]) for x, s in zip(given, sequences, strict=True) if s]
    return Traced(proto, next((r for r in ranges if r[0] < r[1]), None))


def _range(program: torch.export.ExportedProgram, size: Any) -> tuple[int, int]:
    if isinstance(size, int) or size.node.expr.is_number:
        return int(size), int(size)
    bounds = program.range_constraints[size.node.expr]
    return int(bounds.lower), int(min(bounds.upper, LARGE))


def _translations() -> dict[Any, Any]:
    from onnxscript import opset18

    op: Any = opset18

    def log_sigmoid(x: Any) -> Any:
        """The stock translation, log(sigmoid(x)), is infinite for a confident prediction."""
        zero, one = op.CastLike(0.0, x), op.CastLike(1.0, x)
        return op.Sub(op.Min(x, zero), op.Log(op.Add(one, op.Exp(op.Neg(op.Abs(x))))))

    return {torch.ops.aten.log_sigmoid.default: log_sigmoid}


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own internals, and prints the whole graph when it fails."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
