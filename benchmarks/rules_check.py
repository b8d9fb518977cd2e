"""Try to contradict the rules that rules_coverage.py proved on ACAS Xu, and time their matching."""

import json
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from nnet import read_nnet
from rules_coverage import ACAS, RUNS, fresh_inputs
from subjects import CACHE, parser
from threadpoolctl import threadpool_limits
from verify_peers import interpreter

import layerproof as lp
from layerproof.rules._prover import Prover
from layerproof.rules._rule import Inequalities

MILLIONS, STARTS, STEPS, BY_MARABOU = 10, 20_000, 60, 50


def marabou(jobs: list[dict]) -> list[list]:
    """On two processes."""
    line = [interpreter("marabou"), Path(__file__).with_name("rules_marabou.py")]

    def run(part):
        done = subprocess.run(
            line, input=json.dumps(part), capture_output=True, text=True, check=True
        )
        return json.loads(done.stdout)

    found = [None] * len(jobs)
    found[::2], found[1::2] = ThreadPoolExecutor(2).map(run, (jobs[::2], jobs[1::2]))
    return found


def in_float32(path: Path):
    layers, scaling, _ = read_nnet(path)
    layers = [[torch.tensor(part).float() for part in layer] for layer in layers]
    mean, scale = torch.tensor(scaling).float()

    def forward(x):
        x = (x - mean) / scale
        for at, (weights, bias) in enumerate(layers):
            x = torch.addmm(bias, x.relu() if at else x, weights.T)
        return x

    return forward


def contradictions(rules: lp.Rules, x: np.ndarray, advisories: np.ndarray) -> np.ndarray:
    """How many inputs match, and how many of those get another advisory."""
    found = rules.match(x)
    wrong = np.array([rule.conclusion for rule in rules])[found] != advisories
    return np.array([(found >= 0).sum(), (wrong & (found >= 0)).sum()])


def attack(rules: lp.Rules, x: np.ndarray, forward) -> np.ndarray:
    """Descend on the advisory's lead from inside the rules, halving a step that leaves its rule."""
    found = rules.match(x)
    order = np.random.default_rng(0).permutation(np.flatnonzero(found >= 0))
    rank = np.zeros(len(order), int)
    for rule in range(len(rules)):  # The same number of starts for each rule.
        own = np.flatnonzero(found[order] == rule)
        rank[own] = np.arange(len(own))
    x = x[order[rank.argsort(kind="stable")[:STARTS]]]
    conclusions, (lower, upper) = np.array([rule.conclusion for rule in rules]), rules.region.ends
    own, rates = conclusions[rules.match(x)], np.full((len(x), 1), 0.02)
    counts, mask = np.zeros(2, int), torch.eye(5)[own]
    for _ in range(STEPS):
        point = torch.tensor(x, dtype=torch.float32, requires_grad=True)
        y = forward(point)
        ((y + 1e9 * mask).amin(1) - (y * mask).sum(1)).sum().backward()
        moved = (x - rates * (upper - lower) * point.grad.sign().numpy()).clip(lower, upper)
        counts += contradictions(
            rules, moved, forward(torch.tensor(moved).float()).argmin(1).numpy()
        )
        after = rules.match(moved)
        inside = ((after >= 0) & (conclusions[after] == own))[:, None]
        x, rates = np.where(inside, moved, x), np.where(inside, rates, rates / 2)
    return counts


def fastest(function, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def time_matching(network: lp.Network, forward, sets: dict[str, lp.Rules], x: np.ndarray) -> None:
    """Beside a float64 pass of the Network, and a float32 pass in torch. All on one thread."""
    single, repeats = torch.tensor(x).float(), 5 if len(x) > 1000 else 100
    with threadpool_limits(1):
        passes = np.array(
            [fastest(partial(*run), repeats) for run in ((network, x), (forward, single))]
        )
        for name, rules in sets.items():
            ratios = fastest(partial(rules.match, x), repeats) / passes
            print(f"| {name} | matching {len(x)} | {ratios[0]:.1f} | {ratios[1]:.1f} |", flush=True)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--speed-only", action="store_true")
    arguments = options.parse_args()
    data = arguments.data
    network, forward = lp.Network.load(data / ACAS), in_float32(data / ACAS)
    names = [name for name, (file, *_) in RUNS.items() if file == ACAS]
    sets = {name: lp.Rules.load(CACHE / f"{name}.json", network).only("proved") for name in names}
    for rows in (1, 1000, 100_000):
        time_matching(network, forward, sets, fresh_inputs(data, network, rows))
    if arguments.speed_only:
        return
    totals = dict.fromkeys(sets, 0)
    for seed in range(MILLIONS):
        x = fresh_inputs(data, network, seed=100 + seed)
        parts = torch.tensor(x).float().split(4096)
        advisories = torch.cat([forward(part).argmin(1) for part in parts]).numpy()
        totals = {name: totals[name] + contradictions(sets[name], x, advisories) for name in sets}
    for name, rules in sets.items():
        for kind, (matched, wrong) in (
            ("fresh", totals[name]),
            ("attack", attack(rules, x, forward)),
        ):
            print(f"| {name} | {kind} | {matched:,} matched | {wrong} contradict |", flush=True)
    rules, jobs = sets["acas-5-1000"], []
    ends = Prover(rules.subject, rules.region, 0).reach.tolist()
    for at in np.linspace(0, len(rules) - 1, BY_MARABOU).astype(int):
        _, matrix, ceiling = Inequalities.of(rules[at].conditions, range(50))
        rows = [
            (row.nonzero()[0].tolist(), row[row != 0].tolist(), top)
            for row, top in zip(matrix, ceiling.tolist(), strict=True)
        ]
        job = {"task": "rule", "network": str(data / ACAS), "layer": 5, "sign": -1, "limit": 5}
        jobs.append({**job, "ends": ends, "rows": rows, "winner": rules[at].conclusion})
    print("| Marabou |", dict(Counter(verdict for verdict, _ in marabou(jobs))), "|")


if __name__ == "__main__":
    main()
