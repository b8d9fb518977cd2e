"""Run every method of the DISSECTOR paper on one subject, and keep each input's scores.

`paper_tables.py` turns what this keeps into the tables of docs/paper.md. The mutants make this a
job for a GPU: on two cores, only `lenet` takes minutes rather than hours.
"""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from paper_peers import fit_peers
from paper_subjects import FASHION, NAMES, Prepared, prepare
from subjects import CACHE, MNIST_MODELS, lenet, parser
from torch import Tensor

import layerproof as lp
from layerproof.devices import exact_float32, pick_device
from layerproof.guard._scorers import Growth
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


def methods(name: str) -> dict[str, dict[str, object]]:
    rate = 0.05 if name == "lenet" else 0.005
    return {
        "default": {"max_error": MAX_ERROR[name], "attack_check": True, "allow_unseen": True},
        "dissector": {"method": "dissector"},
        "msp": {"method": "msp"},
        "mahalanobis": {"method": "mahalanobis"},
        "mahalanobis, perturbed": {"method": "mahalanobis", "perturbation": 0.001},
        "mahalanobis, last layer": {"method": "mahalanobis", "layers": [LAST_STAGE[name]]},
        **{
            f"mutants {operator}": {
                "method": "mutants",
                "operator": operator,
                "mutation_rate": rate,
            }
            for operator in ("gf", "nai", "ws", "ns")
        },
    }


def attacked(subject: Prepared, batch: int) -> dict[str, Tensor]:
    """The successful attacks: those that a guard which accepts everything lets through."""
    train, test = subject.raw
    options = {"method": "msp", "threshold": -1e9, "allow_unseen": True, "batch_size": batch}
    guard = lp.Guard.fit(subject.model, train, **options)
    # The second L2 step has a norm of 0.016, where the first has that root mean square.
    kinds = {"fgsm": "fgsm", "l2": "fgsm-l2", "pgd": "pgd"}
    kinds["l2 norm"] = f"fgsm-l2:{0.016 / subject.test[0][0].numel() ** 0.5}"
    found = {k: guard.study(test, attacks=a, batch_size=batch).evasions for k, a in kinds.items()}
    return {kind: torch.stack([e.input for e in rows]) for kind, rows in found.items() if rows}


def columns(method: str, verdict: lp.Verdict) -> dict[str, Tensor]:
    found = {method: verdict.log_odds}
    if method == "default":
        found |= {f"check {name}": -alarm for name, alarm in verdict.alarms.items()}
        found |= {"accepted": verdict.accepted, "prediction": verdict.prediction}
    if method == "dissector":  # The probes are the same under every growth.
        for growth in GROWTHS:
            weights = growth.log_weights(len(verdict.layers)).to(verdict.logits.device)
            odds = Dissector(log_weights=weights).log_odds(
                verdict._snapshots, verdict.prediction[:, None]
            )
            found[f"dissector {growth.kind} {growth.alpha} {growth.beta}"] = odds
    return found


def quality(
    name: str, subject: Prepared, batch: int
) -> tuple[dict[str, Tensor], dict[str, object]]:
    sets = {"test": subject.test[0], **attacked(subject, batch), **subject.unfamiliar}
    kept, facts = {"test|label": subject.test[1]}, {}
    for method, options in methods(name).items():
        start = time.perf_counter()
        # The default is fitted on pixels, since its attack check measures steps in them.
        train = subject.raw[0] if method == "default" else subject.train
        calibration = None if "last" in method else subject.calibration
        try:
            guard = lp.Guard.fit(subject.model, train, calibration, batch_size=batch, **options)
        except lp.LayerproofError as error:
            facts[f"refused {method}"] = str(error)
            continue
        for kind, x in sets.items():
            if kind in ("test", "l2") or not method.startswith("mutants"):
                parts = [columns(method, guard(rows)) for rows in x.split(batch)]
                kept |= {f"{kind}|{key}": torch.cat([p[key] for p in parts]) for key in parts[0]}
        if method == "default":
            result = guard.evaluate(subject.raw[1], attacks="adaptive", batch_size=batch)
            facts["evaluation"] = result.model_dump(include={"guard", "threats", "reasons"})
        print(f"{name}, {method}: {time.perf_counter() - start:.0f} s", flush=True)
    with exact_float32():
        peers = fit_peers(subject.model, *subject.train)
        for kind, x in sets.items():
            kept |= {f"{kind}|{key}": values for key, values in peers(x).items()}
    return kept, facts


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def cost(name: str, subject: Prepared, batch: int, device: torch.device) -> dict[str, object]:
    """Fitting, and judging one input at a time, each beside the bare model on the same inputs."""

    def bare(batches: list[Tensor]) -> None:
        with torch.inference_mode(), exact_float32():
            for x in batches:
                subject.model(x.to(device))

    data = [*subject.train[0].split(batch), *subject.calibration[0].split(batch)]
    singles, found = subject.test[0][:30].split(1), {}
    bare([*singles, *data])
    found["bare"] = seconds(lambda: bare(data)), seconds(lambda: bare(singles)) / len(singles)
    chosen = {**methods(name), "default": {}}
    for method in ("default", "dissector", "mahalanobis, perturbed", "mutants nai"):
        start = time.perf_counter()
        guard = lp.Guard.fit(
            subject.model, subject.train, subject.calibration, batch_size=batch, **chosen[method]
        )
        fitting = time.perf_counter() - start
        guard(singles[0])
        found[method] = fitting, statistics.mean(seconds(lambda: guard(x)) for x in singles)  # noqa: B023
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
    arguments.add_argument("--fashion", type=Path, default=FASHION)
    arguments.add_argument("--output", type=Path, default=CACHE)
    given, device = arguments.parse_args(), pick_device(None)
    name, stem = given.subject, given.output / f"paper-{given.subject}"
    subject = prepare(name, given.data, given.fashion, device)
    batch = 64 if device.type == "cpu" else 125 if name == "resnet50" else 1000
    if given.part == "cost":
        Path(f"{stem}-cost.json").write_text(json.dumps(cost(name, subject, batch, device)))
        return
    kept, facts = quality(name, subject, batch)
    if name == "lenet":
        kept |= across_models(given.data, device)
    arrays = {key: values.float().numpy(force=True) for key, values in kept.items()}
    np.savez_compressed(f"{stem}.npz", facts=json.dumps(facts), **arrays)


if __name__ == "__main__":
    main()
