"""Run an exported graph in onnxruntime, and compare it with Python."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from layerproof.data import Batch, Inputs, count_rows
from layerproof.errors import DataError, ModelError, describe
from layerproof.guard._export.boundary import Boundary, parts
from layerproof.guard._export.exported import Agreement
from layerproof.guard._export.tail import results
from layerproof.guard._verdict import Verdict

TOLERANCE = 1e-3
"""For a value v, times 1 + |v|."""
EXAMPLES = 5


class Runner:
    def __init__(self, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def __call__(self, inputs: Inputs) -> dict[str, Tensor]:
        ports, feed = self._session.get_inputs(), {}
        tensors = [inputs[p.name] for p in ports] if isinstance(inputs, dict) else parts(inputs)
        for port, tensor in zip(ports, tensors, strict=True):
            kind = getattr(onnx.TensorProto, port.type.removeprefix("tensor(")[:-1].upper())
            wanted = onnx.helper.tensor_dtype_to_np_dtype(kind)
            feed[port.name] = np.ascontiguousarray(tensor.numpy(force=True), wanted)
        found = map(torch.from_numpy, self._session.run(None, feed))
        return dict(zip((port.name for port in self._session.get_outputs()), found, strict=True))


def require_equal(runner: Runner, trials: Sequence[tuple[Inputs, Verdict]], bar: float) -> None:
    """Made-up inputs are mostly rejected, so the numbers behind each decision must agree too."""
    for inputs, verdict in trials:
        found, expected = runner(inputs), results(verdict)
        finite = verdict.log_odds.isfinite().cpu()
        batch = f"on a made-up batch of {count_rows(inputs)}"
        for name, theirs in found.items():
            ours = expected[name].cpu()
            if theirs.shape != ours.shape:
                raise ModelError(f"{batch}, onnxruntime gives {name} of shape {(*theirs.shape,)}")
            if ours.is_floating_point():
                # A tie for the top class may fall either way, and the score follows the class.
                rows = finite & (found["prediction"] == verdict.prediction.cpu())
                rows = finite if name == "logits" else rows
                if not torch.allclose(theirs[rows], ours[rows], TOLERANCE, TOLERANCE, True):
                    gap = (theirs[rows] - ours[rows]).abs().max()
                    raise ModelError(f"{batch}, onnxruntime's {name} differ by {gap:.2g}")
        if _differences(found, verdict, bar)[1].any():
            raise ModelError(f"{batch}, onnxruntime decides otherwise")


def agreement(
    runner: Runner, boundary: Boundary, judged: Iterable[tuple[Batch, Verdict]], bar: float
) -> Agreement:
    rows, borderline, largest, ids = 0, 0, 0.0, list[str]()
    disagreements = 0
    for batch, verdict in judged:
        if not len(verdict.accepted):
            continue
        inputs = boundary.outside(batch.inputs)
        try:
            found = runner(inputs)
        except Exception as error:
            cause = " ".join(str(error).split()) or describe(error)
            raise DataError(f"the exported file cannot take these rows: {cause}") from error
        near, far = _differences(found, verdict, bar)
        score = verdict.score.cpu()
        gaps = (found["score"] - score)[score.isfinite() & found["score"].isfinite()].abs()
        largest = max([largest, *gaps.tolist()])
        readable = [name for at, name in enumerate(batch.ids) if at not in batch.faults]
        ids = [*ids, *(readable[at] for at in far.nonzero()[:, 0].tolist())][:EXAMPLES]
        rows, borderline = rows + len(score), borderline + int(near.sum())
        disagreements += int(far.sum())
    if not rows:
        raise DataError("there is no readable row to check the file on")
    return Agreement(
        rows=rows,
        score_difference=largest,
        borderline=borderline,
        disagreements=disagreements,
        examples=tuple(ids),
    )


def _differences(found: dict[str, Tensor], verdict: Verdict, bar: float) -> tuple[Tensor, Tensor]:
    """The rows decided otherwise: those that rounding explains, and the others."""
    device = verdict.accepted.device
    prediction, accepted = (found[name].to(device) for name in ("prediction", "accepted"))
    finite = verdict.log_odds.isfinite()
    best, chosen = verdict.logits.amax(1), verdict.logits.gather(1, prediction[:, None])[:, 0]
    other_class = finite & (prediction != verdict.prediction)
    tie = best - chosen <= TOLERANCE * (1 + best.abs())
    # Above 0 passes. Rounding can flip a decision only if the narrowest pass or fail is near 0.
    margins = [(verdict.log_odds.double() - bar) / (1 + abs(bar))]
    margins += [
        ((cap - level) / (1 + cap.abs())).double() for level, cap in verdict._levels.values()
    ]
    edge = verdict.vouched & (torch.stack(margins).amin(0).abs() <= TOLERANCE)
    differs, excused = other_class | (accepted != verdict.accepted), other_class.where(tie, False)
    excused |= edge & ~other_class
    return (differs & excused).cpu(), (differs & ~excused).cpu()
