"""The tables of docs/paper.md, from the scores that `paper_measure.py` kept."""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import paper_figures as paper
from paper_subjects import NAMES
from scipy import stats
from scipy.special import expit
from subjects import CACHE

from layerproof.stats import auroc

RESAMPLES = 400
PEERS = {
    f"pytorch-ood {n}": f"pytorch-ood {n}" for n in ("MSP", "energy", "KNN", "Mahalanobis", "ViM")
}
RIVALS = {
    **{f"DISSECTOR, {kind}": f"dissector {kind} None None" for kind in ("linear", "log", "exp")},
    **{f"mMutant, {name.upper()}": f"mutants {name}" for name in ("gf", "nai", "ws", "ns")},
    "Mahalanobis": "mahalanobis",
    "Mahalanobis, perturbed": "mahalanobis, perturbed",
    **PEERS,
}
ATTACKS = {"fgsm": "FGSM", "l2": "FGSM, L2", "l2 norm": "FGSM, L2 norm of 0.016", "pgd": "PGD"}


class Subject:
    def __init__(self, path: Path) -> None:
        with np.load(path) as arrays:
            self.kept = dict(arrays)
        self.facts = json.loads(str(self.kept.pop("facts")))
        self.right = self.kept["test|label"] == self.kept["test|prediction"]

    def sides(self, key: str, against: str) -> tuple[np.ndarray, np.ndarray] | None:
        """The scores that should be high, and those that should be low. A peer's best setting."""
        names = [n[5:] for n in self.kept if n.startswith("test|") and n[5:].split("/")[0] == key]
        found = [self._sides(name, against) for name in names if f"{against}|{name}" in self.kept]
        return max(found, key=lambda sides: area(*sides), default=None)

    def _sides(self, name: str, against: str) -> tuple[np.ndarray, np.ndarray]:
        own = self.kept[f"test|{name}"]
        right = self.right[: len(own)]
        if against == "test":
            return own[right], own[~right]
        return own[right] if against in ATTACKS else own, self.kept[f"{against}|{name}"]


def area(high: np.ndarray, low: np.ndarray) -> float:
    return auroc(np.append(high, low), np.arange(len(high) + len(low)) < len(high))


def resampled(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Always with the same draws, so that two methods' results can be subtracted."""
    random = np.random.default_rng(0)
    return np.array(
        [area(*(random.choice(x, len(x)) for x in (high, low))) for _ in range(RESAMPLES)]
    )


def short(value: float, digits: int = 3) -> str:
    return f"{value:.{digits}f}".replace("0.", ".", 1) if abs(value) < 1 else f"{value:.{digits}f}"


def interval(value: float, samples: np.ndarray, digits: int = 3) -> str:
    low, high = np.quantile(samples, [0.025, 0.975])
    return f"{short(value, digits)} ({short(low, digits)} to {short(high, digits)})"


def cell(sides: tuple[np.ndarray, np.ndarray] | None, theirs: float | None = None) -> str:
    ours = "" if sides is None else interval(area(*sides), resampled(*sides))
    return ours + (f" *{short(theirs)}*" if theirs else "")


def lead(subject: Subject, key: str, rivals: dict[str, str], against: str) -> str:
    """Over the best of the rivals, with a paired interval."""
    if (ours := subject.sides(key, against)) is None:
        return ""
    others = {name: s for name, rival in rivals.items() if (s := subject.sides(rival, against))}
    # Against a rival that saw only the first rows, a difference could not be paired.
    others = {name: sides for name, sides in others.items() if len(sides[0]) == len(ours[0])}
    name, best = max(others.items(), key=lambda item: area(*item[1]))
    gap = interval(area(*ours) - area(*best), resampled(*ours) - resampled(*best), 4)
    return f"{gap} over {name.removeprefix('pytorch-ood ')}"


def table(
    title: str, rows: Iterable[Sequence[str]], header: Iterable[str] = NAMES.values()
) -> None:
    header = ["", *header]
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


def areas(
    subjects: list[Subject], methods: dict[str, str], against: str, theirs: dict[str, tuple]
) -> list[list[str]]:
    return [
        [name, *map(cell, (s.sides(key, against) for s in subjects), theirs.get(name, [None] * 4))]
        for name, key in methods.items()
    ]


def table_3(subjects: list[Subject]) -> None:
    columns = []
    for at, subject in enumerate(subjects):
        right, wrong = map(expit, subject.sides(RIVALS["DISSECTOR, linear"], "test"))
        test = stats.ttest_ind(right.astype(float), wrong.astype(float), equal_var=False)
        theirs = {name: values[at] for name, values in paper.TABLE_3.items()}
        spread = [
            f"{len(x)}: {x.mean():.2f} ± {x.std():.2f}, {np.median(x):.2f} *{theirs[name]:.2f}*"
            for name, x in (("wrong", wrong), ("right", right))
        ]
        accuracy = f"{subject.right.mean():.1%} *{theirs['accuracy']:.1%}*"
        columns.append(
            [accuracy, *spread, f"{test.statistic:.1f} *{theirs['t']:.1f}*", f"{test.pvalue:.0e}"]
        )
    names = ["accuracy", "wrong: rows, mean ± deviation, median", "right", "Welch's t", "p"]
    table("Table 3", zip(names, *columns, strict=True))


def figure_4(folder: Path) -> None:
    names = list(NAMES)[:3]  # As in the paper's figure.
    costs = [json.loads((folder / f"paper-{name}-cost.json").read_text()) for name in names]
    rows = []
    for part, what in enumerate(("fitting", "one input")):
        for method in ("default", *paper.FIGURE_4):
            row = [f"{what}: {method}"]
            for at, cost in enumerate(costs):
                row.append(f"{cost[method][part] / cost['dissector'][part]:.1f}")
                theirs = paper.FIGURE_4.get(method, [[None] * 4] * 2)[part][at]
                if method == "dissector":
                    row[-1] = f"1 = {cost[method][part] / cost['bare'][part]:.1f} bare"
                elif theirs:
                    row[-1] += f" *{theirs / paper.FIGURE_4['dissector'][part][at]:.1f}*"
            rows.append(row)
    table("Figure 4", rows, map(NAMES.get, names))


def table_5(mnist: Subject) -> None:
    def sides(analysed: str, applied: str) -> tuple[np.ndarray, np.ndarray]:
        scores, right = mnist.kept[f"{analysed}|score"], mnist.kept[f"{applied}|right"] > 0
        return scores[right], scores[~right]

    rows = [
        [name, *map(cell, (sides(name, other) for other in paper.TABLE_5), theirs)]
        for name, theirs in paper.TABLE_5.items()
    ]
    table("Table 5", rows, paper.TABLE_5)


def table_6(subjects: list[Subject]) -> None:
    def span(subject: Subject, kind: str, theirs: tuple[float, float]) -> str:
        keys = [key[5:] for key in subject.kept if key.startswith(f"test|dissector {kind}")]
        found = [area(*subject.sides(key, "test")) for key in keys]
        return f"{short(min(found))} to {short(max(found))} *{' to '.join(map(short, theirs))}*"

    rows = [[k, *map(span, subjects, [k] * 4, theirs)] for k, theirs in paper.TABLE_6.items()]
    table("Table 6", rows)


def figure_5(subjects: list[Subject]) -> None:
    def in_use(subject: Subject, kind: str, threshold: float) -> str:
        taken = expit(subject.kept[f"test|{RIVALS[f'DISSECTOR, {kind}']}"]) >= threshold
        msp = subject.right[np.argsort(-subject.kept["test|msp"])[: taken.sum()]]
        return f"{subject.right[taken].mean():.1%}, {1 - taken.mean():.0%}, {msp.mean():.1%}"

    rows = [
        [f"{kind}, {threshold}", *(in_use(subject, kind, threshold) for subject in subjects)]
        for kind in ("linear", "log", "exp")
        for threshold in (0.4, 0.6, 0.8)
    ]
    table("Figure 5", rows)


def rejected(subjects: list[Subject], kind: str, name: str) -> list[str]:
    found = (subject.kept.get(f"{kind}|accepted") for subject in subjects)
    return [name, *("" if x is None else f"{1 - x.mean():.1%} of {len(x)}" for x in found)]


def attacks(subjects: list[Subject]) -> None:
    rows, methods = [], {"the check": "check attacked", "the score": "default", "MSP": "msp"}
    for kind, name in ATTACKS.items():
        rows += areas(subjects, {f"{name}: {n}": key for n, key in methods.items()}, kind, {})
        rows.append(rejected(subjects, kind, f"{name}: rejected"))
    adaptive = [subject.facts["adaptive"] for subject in subjects]
    rows.append(
        ["Adaptive: rejected", *(f"{t['rejected'] or 0:.1%} of {t['rows']}" for t in adaptive)]
    )
    rows.append(["Correct inputs attacked", *(str(t["tried"]) for t in adaptive)])
    table("Attacks", rows)


def agreement(subjects: list[Subject]) -> None:
    def correlation(subject: Subject, *keys: str) -> str:
        return f"{stats.spearmanr(*(subject.kept[f'test|{key}'] for key in keys)).statistic:.5f}"

    pairs = {"MSP": "msp", "Mahalanobis": "mahalanobis, last layer"}
    rows = [
        [n, *(correlation(s, key, f"pytorch-ood {n}") for s in subjects)]
        for n, key in pairs.items()
    ]
    table("Agreement with pytorch-ood", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=CACHE)
    folder = parser.parse_args().folder
    subjects = [Subject(folder / f"paper-{name}.npz") for name in NAMES]
    table_3(subjects)
    rows = areas(subjects, {"default": "default", **RIVALS}, "test", paper.TABLE_4)
    table("Table 4", [*rows, ["lead", *(lead(s, "default", RIVALS, "test") for s in subjects)]])
    figure_4(folder)
    table_5(subjects[0])
    table_6(subjects)
    table(
        "Table 7",
        areas(subjects, {"attack check": "check attacked", **RIVALS}, "l2", paper.TABLE_7),
    )
    figure_5(subjects)
    attacks(subjects)
    rows = areas(subjects, {"the check": "check unfamiliar", **PEERS}, "other", {})
    rows.append(["lead", *(lead(s, "check unfamiliar", PEERS, "other") for s in subjects)])
    rows += [
        rejected(subjects, kind, f"{kind}: rejected")
        for kind in ("other", "noise", "blank", "test")
    ]
    table("Unfamiliar inputs", rows)
    agreement(subjects)
    for subject in subjects:
        print(subject.facts)


if __name__ == "__main__":
    main()
