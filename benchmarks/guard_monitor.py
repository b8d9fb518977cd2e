"""How often does the monitor raise a false alarm, and how soon a true one?

The model runs once. Each trial draws its stream from those results, with replacement, and gives
it to a real monitor. "Own reference" trials draw 3,000 calibration rows from the stream's
population too. The others keep the guard's, from the calibration split, and stream the test split.
"""

import copy
import logging
import time
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from subjects import cifar, cifar_tensors, parser

import layerproof as lp
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._reference import Reference

TRIALS, LONG, LATE_STRETCHES, HORIZON, DRIFTED_ROWS = 200, 100_000, 20, 5000, 3000
BLURS = (1.0, 0.6, 0.5, 0.4)
"""The Gaussian's standard deviation, in pixels."""


def outcomes(guard: lp.Guard, x: torch.Tensor, y: torch.Tensor) -> Outcomes:
    return Outcomes.of(zip(map(guard, x.split(64)), y.split(64), strict=True))


def draw(rows: Outcomes, count: int, random: np.random.Generator) -> Outcomes:
    return rows[random.integers(len(rows.label), size=count)]


def fed(monitor: lp.Monitor, rows: Outcomes) -> lp.Monitor:
    monitor._take(rows, np.ones(len(rows.label), bool))
    return monitor


def fork(monitor: lp.Monitor) -> lp.Monitor:
    twin = copy.copy(monitor)
    twin._bets, twin._parts = copy.deepcopy(monitor._bets), list(monitor._parts)
    return twin


def own_reference(guard: lp.Guard, population: Outcomes, random: np.random.Generator) -> lp.Monitor:
    rows = draw(population, guard.summary.calibration_rows, random)
    reference = Reference.of(rows, guard._judge.bar, 0)
    return lp.Monitor(lp.Guard(replace(guard._state, reference=reference)), window=2000)


def false_alarms(guard: lp.Guard, clean: Outcomes) -> None:
    def tied(values: np.ndarray) -> np.ndarray:
        return (values / 2).round() * 2

    coarse = replace(clean, msp=tied(clean.msp), alarms=tied(clean.alarms))
    print(f"| clean streams of {LONG} | false alarms |")
    for name, population, own, trials in (
        ("own reference", clean, True, TRIALS),
        ("own reference, values rounded to even numbers", coarse, True, TRIALS // 4),
        ("calibration split against test split", clean, False, TRIALS // 4),
    ):
        alarms = 0
        for random in map(np.random.default_rng, range(trials)):
            monitor = own_reference(guard, population, random) if own else lp.Monitor(guard)
            alarms += fed(monitor, draw(population, LONG, random)).drift
        print(f"| {name} | {alarms} of {trials} |", flush=True)


def delays(
    name: str, starts: list[lp.Monitor], clean: Outcomes, drifted: Outcomes, share: float
) -> None:
    both, sizes, found = Outcomes.joined([clean, drifted]), (clean.label, drifted.label), []
    for seed in range(TRIALS):
        random, monitor = np.random.default_rng([1, seed]), fork(starts[seed % len(starts)])
        before = monitor.rows
        while not monitor.drift and monitor.rows < before + HORIZON:
            old, new = (random.integers(len(labels), size=500) for labels in sizes)
            fed(monitor, both[np.where(random.random(500) < share, len(clean.label) + new, old)])
        found.append(monitor.alarm_at - before if monitor.drift else np.inf)
    points = np.quantile(found, [0.05, 0.5, 0.95, 1], method="higher")
    cells = [f"{point:.0f}" if point <= HORIZON else f"over {HORIZON}" for point in points]
    within = np.mean(np.array(found) <= 500)
    print(f"| {name} | {' | '.join(cells)} | {within:.1%} |", flush=True)


def cost(guard: lp.Guard, x: torch.Tensor) -> None:
    for size in (1, 64):
        monitor, spent = lp.Monitor(guard), np.zeros(2)
        for batch in x[: 1000 if size == 1 else 2048].split(size):
            start = time.process_time()
            verdict = guard(batch)
            middle = time.process_time()
            monitor.update(verdict)
            spent += middle - start, time.process_time() - middle
        each = 1e6 * spent[1] / monitor.rows
        print(f"Batch {size}: {each:.0f} us an input, {spent[1] / spent[0]:.1%} of the guard's.")


def main() -> None:
    data = parser(__doc__).parse_args().data
    logging.getLogger("layerproof").setLevel(logging.ERROR)
    subject = cifar(data, "cifar10")
    guard = lp.Guard.fit(subject.model, subject.train, subject.calibration, max_error=0.02)
    x, y = cifar_tensors(subject.test)
    clean, some, labels = outcomes(guard, x, y), x[:DRIFTED_ROWS], y[:DRIFTED_ROWS]
    other = outcomes(guard, cifar_tensors(data / "cifar100/test.parquet")[0][:DRIFTED_ROWS], labels)
    changes = {f"{share:.0%} CIFAR-100": (other, share) for share in (0.3, 0.1)}
    for blur in BLURS:
        blurred = torch.from_numpy(gaussian_filter(some.numpy(), (0, 0, blur, blur)))
        rows = outcomes(guard, blurred, labels)
        changes[f"blur {blur} (accuracy {rows.right.mean():.1%})"] = rows, 1.0

    monitor = fed(lp.Monitor(guard, window=len(y) + 1), clean)
    print(f"The test split, with accuracy {clean.right.mean():.4f}: {monitor.flush()[0]}")
    cost(guard, x)
    false_alarms(guard, clean)
    randoms = [np.random.default_rng([2, seed]) for seed in range(TRIALS)]
    late = [fed(lp.Monitor(guard), draw(clean, LONG, r)) for r in randoms[:LATE_STRETCHES]]
    print("| change | begins | inputs to the alarm: 5% | median | 95% | most | within 500 |")
    for name, change in changes.items():
        delays(f"{name} | at once", [lp.Monitor(guard)], clean, *change)
        delays(f"{name} | after {LONG}", late, clean, *change)
    own = [fed(own_reference(guard, clean, r), draw(clean, LONG, r)) for r in randoms[:50]]
    delays(f"30% CIFAR-100, own references | after {LONG}", own, clean, other, 0.3)


if __name__ == "__main__":
    main()
