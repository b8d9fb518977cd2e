"""Does `max_error` hold, and at what coverage? Simulated calibrations with a known true error.

The population is CIFAR's 10,000 held-out images. Each trial draws its calibration rows from it
independently, calibrates as `Guard.fit` does, and counts the error over the whole population.
With --splits the rows are drawn from the calibration split alone, and the test split is counted.
"""

import statistics

import numpy as np
import torch
from subjects import cifar, cifar_tensors, parser

import layerproof as lp
from layerproof.data import Classes
from layerproof.guard._calibrate import Calibration
from layerproof.guard._certify import Request
from layerproof.guard._recording import Observations

TRIALS, CALIBRATION_ROWS = 200, 3000


class Draw:
    """Stands in for the recording of a calibration set, so that the model runs only once."""

    name, passes = "draw", 1

    def __init__(self, population: Observations, rows: np.ndarray, classes: Classes) -> None:
        self.classes = classes
        self._population, self._rows, self.rows = population, rows, len(rows)

    def read(self, indices: list[int] | slice) -> Observations:
        whole, rows = self._population, self._rows[indices]
        return Observations(whole.logits[rows], whole.features[:, rows], whole.labels[rows])

    def read_all(self) -> list[Observations]:
        return [self.read(slice(None))]


def simulate(guard: lp.Guard, population: Observations, rows: int, rate: float, pool: int) -> str:
    """A row of the table. A refusal counts as coverage 0."""
    size, count = len(population.labels), guard.classes.count
    coverages, exceeded, refused = [], 0, 0
    for seed in range(TRIALS):
        random = np.random.default_rng(seed)
        draw = Draw(population, random.choice(pool or size, rows, replace=not pool), guard.classes)
        fresh, shares = np.zeros(rows, bool), np.full(count, 1 / count)
        calibration = Calibration(guard._state.judge, draw, fresh, shares, seed, 0)
        calibration = calibration.screened(guard._state.record.false_alarms)
        try:
            result = calibration._attempt(Request(rate, {}))
        except lp.CertificationError:
            refused += 1
            coverages.append(0)
            continue
        verdict = result.judge(population.logits, population.features, size)
        accepted = verdict.accepted
        accepted[:pool] = False
        exceeded += int((verdict.prediction != population.labels)[accepted].double().mean() > rate)
        coverages.append(float(accepted[pool:].double().mean()))
    return f"{exceeded / TRIALS:.1%} | {refused / TRIALS:.1%} | {statistics.median(coverages):.1%}"


@torch.no_grad()
def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--splits", action="store_true", help="keep the data's own splits")
    given = arguments.parse_args()
    data, pool = given.data, CALIBRATION_ROWS if given.splits else 0
    print("| data | max_error | rows | method | exceeded | refused | median coverage |")
    for name, rates in (("cifar10", (0.02, 0.05)), ("cifar100", (0.05,))):
        subject = cifar(data, name)
        x, y = map(
            torch.cat, zip(*map(cifar_tensors, (subject.calibration, subject.test)), strict=True)
        )
        for method in ("learned", "msp"):
            # Too few calibration rows to learn from, so every trial starts from the fixed score.
            guard = lp.Guard.fit(subject.model, subject.train, (x[:300], y[:300]), method=method)
            logits, features = zip(
                *(guard._state.observer.observe(b, None) for b in x.split(64)), strict=True
            )
            population = Observations(torch.cat(logits), torch.cat(features, 1), y)
            for rate in rates:
                for rows in (300, 800) if pool else (300, 800, 3000):
                    result = simulate(guard, population, rows, rate, pool)
                    print(f"| {name} | {rate} | {rows} | {method} | {result} |", flush=True)


if __name__ == "__main__":
    main()
