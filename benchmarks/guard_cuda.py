"""The guard on a GPU: how far its scores are from the CPU's, and its cost beside the bare model."""

import copy
import warnings
from collections.abc import Callable

import torch
from guard_speed import ratio
from subjects import CACHE, RESNET50, cifar, cifar_tensors, parser

import layerproof as lp
from layerproof.data import open_data
from layerproof.devices import exact_float32


def waits(job: Callable[[], object]) -> int:
    """How often the host waits for the GPU."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        job()
        torch.cuda.set_sync_debug_mode("default")
    return sum("synchronizing CUDA" in str(warning.message) for warning in caught)


def calls(name: str, guard: lp.Guard, model: torch.nn.Module, x: torch.Tensor) -> None:
    def ours() -> None:
        guard(x)
        torch.cuda.synchronize()

    def bare() -> None:
        with torch.inference_mode():
            model(x)
        torch.cuda.synchronize()

    def exact() -> None:
        with exact_float32():
            bare()

    title = f"{name}, batch {len(x)}"
    ratio(f"{title}, bare without TF32", ours, exact, 60)
    ratio(f"{title}, bare as torch runs it", ours, bare, 60)
    print(f"| {title} | {waits(lambda: guard(x))} waits |")


def main() -> None:
    data = parser(__doc__).parse_args().data
    subject = cifar(data, "cifar10")
    small, large = copy.deepcopy(subject.model).cuda(), lp.load_model(RESNET50)
    guard = lp.Guard.fit(small, subject.train, subject.calibration, max_error=0.02)
    guard.save(CACHE / "guard.safetensors")
    x = cifar_tensors(subject.test)[0]
    other = lp.Guard.load(CACHE / "guard.safetensors", subject.model)
    pairs = [(guard(rows), other(rows)) for rows in x.split(500)]
    gap = max(float((a.score.cpu() - b.score).abs().max()) for a, b in pairs)
    differing = sum(int((a.accepted.cpu() != b.accepted).sum()) for a, b in pairs)
    print(
        f"| ResNet-20, against the CPU | scores within {gap:.1e} | {differing} decisions differ |"
    )
    for size in (1, 64, 1024):
        calls("ResNet-20", guard, small, x[:size].cuda())
    folders = data / "photos/train", data / "photos/validation"
    x = large.processor(next(open_data(folders[1]).batches(64)).inputs).cuda()
    guard = lp.Guard.fit(large.module.cuda(), *folders, max_error=0.05)
    for size in (1, 64):
        calls("ResNet-50", guard, large.module, x[:size])


if __name__ == "__main__":
    main()
