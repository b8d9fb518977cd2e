"""Run every method of the DISSECTOR paper on one subject, and keep each input's scores.

`paper_tables.py` turns what this keeps into the tables of docs/paper.md. Without a GPU, give
`--rows`: PGD, the mutants and the perturbed Mahalanobis detector then take only so many inputs.
"""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from paper_peers import fit_peers
from paper_subjects import FASHION, NAMES, Prepared, prepare
from subjects import CACHE, MNIST_MODELS, lenet, parser
from torch import Tensor

import layerproof as lp
from layerproof.devices import exact_float32, pick_device
from layerproof.guard._scorers import Growth, log_odds
from layerproof.guard._scorers.dissector import Dissector

MAX_ERROR = {"lenet": 0.005, "cifar10": 0.02, "cifar100": 0.05, "resnet50": 0.05}
LAST_STAGE = {"lenet": "10", "cifar10": "layer3", "cifar100": "layer3", "resnet50": "classifier.0"}
"""The layer whose channel means are the input of the last linear layer."""
SIZES = (1, 10, 100)
GROWTHS = [
    *(Growth("linear", alpha) for alpha in (None, *SIZES)),
    *(Growth("log", alpha) for alpha in (None, *SIZES)),
    *(Growth("log", alpha, beta) for alpha in SIZES for beta in SIZES),
    Growth("exp"),
    *(Growth("exp", alpha, beta) for alpha in (None, *SIZES) for beta in SIZES),
]


def methods(name: str, mutants: int) -> dict[str, dict[str, object]]:
    rate = 0.05 if name == "lenet" else 0.005
    return {
        "default": {"max_error": MAX_ERROR[name], "attack_check": True, "allow_unseen": True},
        "dissector": {"method": "dissector"},
        "mahalanobis": {"method": "mahalanobis"},
        "mahalanobis, perturbed": {"method": "mahalanobis", "perturbation": 0.001},
        "mahalanobis, last layer": {"method": "mahalanobis", "layers": [LAST_STAGE[name]]},
        **{
            f"mutants {operator}": {
                "method": "mutants",
                "operator": operator,
                "mutants": mutants,
                "mutation_rate": rate,
            }
            for operator in ("gf", "nai", "ws", "ns")
            if mutants
        },
    }


def attacked(subject: Prepared, batch: int, rows: int | None) -> dict[str, Tensor]:
    """The successful attacks: those that a guard which accepts everything lets through."""
    options = {"method": "msp", "threshold": -1e9, "allow_unseen": True}
    guard = lp.Guard.fit(subject.model, subject.pixels("train", 64), **options)
    # The second L2 step has a norm of 0.016, where the first has that root mean square.
    small = f"fgsm-l2:{0.016 / subject.test[0][0].numel() ** 0.5}"
    kinds = {"fgsm": ("fgsm", None), "l2": ("fgsm-l2", None), "pgd": ("pgd", rows)}
    found = {}
    for kind, (attack, count) in {**kinds, "l2 norm": (small, rows and 4 * rows)}.items():
        study = guard.study(subject.pixels("test", count), attacks=attack, batch_size=batch)
        if study.evasions:
            found[kind] = torch.stack([evasion.input for evasion in study.evasions])
    return found


def columns(method: str, verdict: lp.Verdict) -> dict[str, Tensor]:
    found = {method: verdict.log_odds}
    if method == "default":
        found |= {f"check {name}": -alarm for name, alarm in verdict.alarms.items()}
        found |= {"accepted": verdict.accepted, "prediction": verdict.prediction}
        found["msp"] = log_odds(verdict.logits, verdict.prediction[:, None])
    if method == "dissector":  # The probes are the same under every growth.
        for growth in GROWTHS:
            weights = growth.log_weights(len(verdict.layers)).to(verdict.logits.device)
            odds = Dissector(log_weights=weights).log_odds(
                verdict._snapshots, verdict.prediction[:, None]
            )
            found[f"dissector {growth.kind} {growth.alpha} {growth.beta}"] = odds
    return found


def fitted(
    subject: Prepared, method: str, options: dict[str, object], batch: int, rows: int | None
) -> lp.Guard:
    train, calibration = subject.train, subject.calibration
    if method == "default":  # On pixels, since its attack check measures steps in them.
        train = subject.pixels("train")
    elif method.startswith("mutants"):
        count = rows and rows // 4
        train, calibration = (train[0][:count], train[1][:count]), None
    elif "perturbed" in method:
        calibration = calibration[0][:rows], calibration[1][:rows]
    elif "last" in method:
        calibration = None
    return lp.Guard.fit(subject.model, train, calibration, batch_size=batch, **options)


def quality(
    name: str, subject: Prepared, batch: int, rows: int | None, mutants: int, only: list[str]
) -> tuple[dict[str, Tensor], dict[str, object]]:
    sets = {"test": subject.test[0], **attacked(subject, batch, rows), **subject.unfamiliar}
    kept, facts = {"test|label": subject.test[1]}, {"rows": rows, "mutants": mutants}
    for method, options in methods(name, mutants).items():
        if only and method not in only:
            continue
        start, costly = time.perf_counter(), "perturbed" in method or "mutants" in method
        try:
            guard = fitted(subject, method, options, batch, rows)
        except lp.LayerproofError as error:
            facts[f"refused {method}"] = str(error)
            continue
        for kind in sets if method == "default" else ["test", "l2"][: 2 - ("last" in method)]:
            x = sets[kind][: rows and rows // (1 + 2 * (kind == "l2"))] if costly else sets[kind]
            parts = [columns(method, guard(part)) for part in x.split(batch)]
            kept |= {f"{kind}|{key}": torch.cat([p[key] for p in parts]) for key in parts[0]}
        if method == "default":
            data = subject.pixels("test", rows and rows // 4)
            (threat,) = guard.evaluate(data, attacks="adaptive", batch_size=batch).threats
            facts["adaptive"] = threat.model_dump()
        print(f"{name}, {method}: {time.perf_counter() - start:.0f} s", flush=True)
    with exact_float32():
        peers = fit_peers(subject.model, *subject.train)
        for kind in sets.keys() & {"test", "l2", "other"}:
            kept |= {f"{kind}|{key}": values for key, values in peers(sets[kind]).items()}
    return kept, facts


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def cost(
    name: str, subject: Prepared, batch: int, rows: int | None, mutants: int
) -> dict[str, object]:
    """Fitting on some training rows, and judging one input at a time, beside the bare model."""
    device, train = next(subject.model.parameters()).device, tuple(x[:rows] for x in subject.train)

    def bare(batches: tuple[Tensor, ...]) -> None:
        with torch.inference_mode(), exact_float32():
            for x in batches:
                subject.model(x.to(device))

    def each(job: Callable[[Tensor], object]) -> float:
        job(singles[0])
        return statistics.mean(seconds(partial(job, x)) for x in singles)

    singles, chosen = subject.test[0][:10].split(1), methods(name, mutants)
    bare(train[0].split(batch))
    found = {"bare": (seconds(lambda: bare(train[0].split(batch))), each(lambda x: bare((x,))))}
    for method in ("default", "dissector", "mahalanobis, perturbed", "mutants nai"):
        options = {"method": "learned"} if method == "default" else chosen[method]
        start = time.perf_counter()
        guard = lp.Guard.fit(subject.model, train, batch_size=batch, **options)
        found[method] = time.perf_counter() - start, each(guard)
    return found


def across_models(data: Path, device: torch.device) -> dict[str, Tensor]:
    """For Table 5: each MNIST model's mistakes, and its own guard's scores."""
    kept = {}
    for name in MNIST_MODELS:
        subject = lenet(data, architecture=name)
        guard = lp.Guard.fit(subject.model.to(device), subject.train, growth="exp", batch_size=1000)
        with np.load(data / "mnist.npz") as arrays:
            verdict, labels = guard(arrays["x_test"]), torch.tensor(arrays["y_test"])
        kept |= {
            f"{name}|score": verdict.log_odds,
            f"{name}|right": verdict.prediction.cpu() == labels,
        }
    return kept


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("subject", choices=NAMES)
    arguments.add_argument("--part", choices=["quality", "cost"], default="quality")
    arguments.add_argument("--rows", type=int, help="for the costly methods and attacks")
    arguments.add_argument("--mutants", type=int, default=100)
    arguments.add_argument("--only", nargs="+", help="methods to run again; the others are kept")
    arguments.add_argument("--fashion", type=Path, default=FASHION)
    arguments.add_argument("--output", type=Path, default=CACHE)
    given, device = arguments.parse_args(), pick_device(None)
    name, stem = given.subject, given.output / f"paper-{given.subject}"
    subject = prepare(name, given.data, given.fashion, device)
    batch = 50 if name == "resnet50" else 1000 if name == "lenet" or device.type != "cpu" else 64
    if given.part == "cost":
        Path(f"{stem}-cost.json").write_text(
            json.dumps(cost(name, subject, batch, given.rows, given.mutants))
        )
        return
    kept, facts = quality(name, subject, batch, given.rows, given.mutants, given.only)
    if name == "lenet" and not given.only:
        kept |= across_models(given.data, device)
    arrays = {key: values.double().numpy(force=True) for key, values in kept.items()}
    if given.only:
        with np.load(f"{stem}.npz") as earlier:
            arrays, facts = {**earlier, **arrays}, json.loads(str(earlier["facts"])) | facts
    np.savez_compressed(f"{stem}.npz", **{**arrays, "facts": json.dumps(facts)})


if __name__ == "__main__":
    main()
