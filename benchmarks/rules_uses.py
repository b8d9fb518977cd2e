"""Mining, bands, right and wrong rules, distilling, attacking and decomposing, on real models."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from rules_coverage import ACAS, MNIST, fresh_inputs
from subjects import CACHE, parser
from verify_small import PROPERTIES

import layerproof as lp

AIRFOIL = {
    "frequency": "Hz",
    "angle": "deg",
    "chord": "m",
    "velocity": "m/s",
    "thickness": "m",
    "noise": "dB",
}


def command(*words: object) -> dict:
    line = [sys.executable, "-m", "layerproof", "rules", *map(str, words), "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def mining(data: Path) -> None:
    network = lp.Network.load(data / ACAS)
    x = fresh_inputs(data, network, 384_000)
    for attempt in ("first call", "second call"):
        start = time.perf_counter()
        rules = lp.infer_rules(network, x, layer=5, argmin=True, prove=False)
        seconds = time.perf_counter() - start
        print(f"| mining, {attempt} | {seconds:.1f} s | {rules!r} | {rules.record.coverage:.1%} |")


def bands(data: Path) -> None:
    table = np.loadtxt(data / "nets/airfoil.csv", delimiter=",")
    lines = [
        f'{{ name = "{name}", unit = "{unit}", mean = {column.mean()}, std = {column.std()} }},'
        for (name, unit), column in zip(AIRFOIL.items(), table.T, strict=True)
    ]
    schema = "\n".join(["inputs = [", *lines[:5], "]", "outputs = [", lines[5], "]"])
    (CACHE / "airfoil.toml").write_text(schema)
    found = command(
        *("infer", data / "nets/airfoil.onnx", "--data", data / "nets/airfoil.csv"),
        *("--label", "column6", "--schema", CACHE / "airfoil.toml", "-o", CACHE / "airfoil.json"),
    )
    proved = [rule for rule in found["rules"] if rule["status"] == "proved"]
    print(f"| airfoil | {len(proved)} proved | {found['proved_coverage']:.1%} of held-out rows |")
    for rule in proved[:3]:
        print(f"    {rule['precondition']} => {rule['conclusion']}")


def judged(data: Path) -> None:
    model, rows = f"{data}/cifar_resnet.py:cifar10", data / "cifar10/test.parquet"
    found = command("infer", model, "--data", rows, "--post", "correct", "-o", CACHE / "right.json")
    for conclusion in ("right", "wrong"):
        own = [
            r for r in found["rules"] if (r["conclusion"], r["status"]) == (conclusion, "likely")
        ]
        print(f"| ResNet-20 at {found['layer']} | {len(own)} likely {conclusion} |")
        for rule in own[:1]:
            print("   ", {name: rule[name] for name in ("support", "precision", "precision_bound")})


def distilling(data: Path) -> None:
    model, saved = data / "nets/mnist_cnn_keras.onnx", CACHE / "keras.json"
    options = "--layer", 1, "--no-prove", "--max-rules", 100
    command("infer", model, "--data", data / "mnist.npz:train", *options, "-o", saved)
    for _ in range(3):
        found = command("distill", model, data / "mnist.npz:test", "--rules", saved, "--likely")
        print(
            f"| distilled | {found['rules']} rules | {found['early']:.1%} early | accuracy "
            f"{found['accuracy']:.2%} of {found['original_accuracy']:.2%} | time "
            f"{found['seconds'] / found['original_seconds']:.2f} of the original's |"
        )


def attacking(data: Path) -> None:
    options = "--rules", CACHE / "mnist-5-100.json", "--epsilon", 0.02
    found = command("attack", data / MNIST, data / "mnist.npz:test", *options)["examples"]
    edges = sum(example["source"] == "edge" for example in found)
    print(f"| attack on 1,000 images | {len(found)} examples | {edges} beyond an edge |")


def decomposing(data: Path) -> None:
    network = lp.Network.load(data / ACAS)
    for name in "12":
        direct = lp.verify(network, f"{PROPERTIES[name]} and argmin != 0")
        found = command(
            "decompose", data / ACAS, "--region", PROPERTIES[name], "--post", 0, "--argmin"
        )
        print(
            f"| property {name} | {found['status']} in {found['seconds']:.1f} s, "
            f"{found['by_rules']:.0%} by rules | directly {direct.stats.seconds:.2f} s |"
        )


def main() -> None:
    parts = {f.__name__: f for f in (mining, bands, judged, distilling, attacking, decomposing)}
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = options.parse_args()
    for name in arguments.only:
        parts[name](arguments.data)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
