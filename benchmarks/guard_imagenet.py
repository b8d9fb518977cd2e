"""What an ImageNet-sized fit needs: the rate of a real pass, and a fit with 1,000 classes.

The second runs on synthetic inputs, and on a stand-in whose three tapped layers are as wide as a
guard ever keeps. So all but the model's own pass costs what it would for ResNet-50.
"""

import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch
from subjects import RESNET50, parser
from torch import Tensor, nn

import layerproof as lp
from layerproof.devices import pick_device
from layerproof.models import load_on

CLASSES, INPUTS, WIDTH, BATCH = 1000, 32, 1024, 256


class Stages:
    """A progress callback that notes how long each stage took."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._stage, self._since = "Starting", time.perf_counter()

    def __call__(self, stage: str, done: int = 0, total: int | None = None) -> None:
        now = time.perf_counter()
        self.seconds[self._stage] += now - self._since
        self._stage, self._since = stage, now


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def real_pass(data: Path) -> None:
    stages, model = Stages(), load_on(None, RESNET50)
    guard = lp.Guard.fit(model, data / "photos/train", method="learned", progress=stages)
    rate = guard.summary.training_rows / stages.seconds["Training data"]
    print(
        f"| ResNet-50 on {model.device} | {rate:.1f} images a second | {peak_megabytes():.0f} MB |"
    )


def synthetic(rows: int) -> None:
    torch.manual_seed(0)
    centres = torch.randn(CLASSES, INPUTS)
    body = nn.Sequential(nn.Linear(INPUTS, WIDTH), nn.ReLU())
    for _ in range(2):  # Grouped, so that the stand-in itself costs little.
        mixing = nn.Unflatten(1, (WIDTH, 1)), nn.Conv1d(WIDTH, WIDTH, 1, groups=64), nn.Flatten()
        body.extend([*mixing, nn.ReLU()])
    head = nn.Linear(WIDTH, CLASSES)
    with torch.no_grad():  # The nearest class mean.
        means = body(centres)
        head.weight.copy_(20 * means)
        head.bias.copy_(-10 * means.square().sum(1))
    model = nn.Sequential(*body, head).to(pick_device(None))

    def batches(count: int) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, count, BATCH):
            labels = torch.randint(CLASSES, (min(BATCH, count - start),))
            yield centres[labels] + 0.7 * torch.randn(len(labels), INPUTS), labels

    stages, before = Stages(), peak_megabytes()
    options = {"max_error": 0.05, "layers": ["1", "5", "9"], "progress": stages}
    summary = lp.Guard.fit(model, batches(rows), batches(50_000), **options).summary
    stages("Done")
    times = ", ".join(f"{stage} {seconds:.0f} s" for stage, seconds in stages.seconds.items())
    print(
        f"| {rows} rows, accuracy {summary.evaluation.accuracy:.0%} | {times} "
        f"| {peak_megabytes():.0f} MB, from {before:.0f} MB |"
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, help="of the synthetic fit, which then runs instead")
    given = arguments.parse_args()
    synthetic(given.rows) if given.rows else real_pass(given.data)


if __name__ == "__main__":
    main()
