"""`explain` on 20 inputs of each network, beside Algorithm 1 with Marabou deciding its queries."""

from collections import Counter

import numpy as np
from rules_check import marabou
from rules_coverage import ACAS, MNIST, fresh_inputs
from subjects import parser

import layerproof as lp

INPUTS, PATIENCE = 20, 12
"""Marabou is stopped at so many times our median, so a ratio with time-outs is a lower bound."""


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=(ACAS, MNIST), default=(ACAS, MNIST))
    arguments = options.parse_args()
    data = arguments.data
    print(
        "| network | minimal | valid | fallback | unknown | median | Marabou | ratio of medians |"
    )
    for file in arguments.only:
        network, argmin = lp.Network.load(data / file), file == ACAS
        x = fresh_inputs(data, network, INPUTS, seed=7)
        found = [lp.explain(network, row, argmin=argmin) for row in x]
        kinds = Counter(
            "fallback" if e.fallback else "minimal" if e.minimal else e.status for e in found
        )
        explained = [e for e in found if not e.fallback]
        median = np.median([e.seconds for e in explained])
        job = {"task": "explain", "network": str(data / file), "sign": -1 if argmin else 1}
        job["limit"] = PATIENCE * median
        theirs = marabou([{**job, "x": e.x.tolist(), "winner": e.conclusion} for e in explained])
        counts = " | ".join(str(kinds[k]) for k in ("minimal", "proved", "fallback", "unknown"))
        ratio = np.median([seconds for _, seconds in theirs]) / median
        verdicts = dict(Counter(verdict for verdict, _ in theirs))
        print(f"| {file} | {counts} | {median:.2f} s | {verdicts} | {ratio:.1f} |", flush=True)
        print("Seconds:", *(f"{e.seconds:.1f}" for e in found), flush=True)


if __name__ == "__main__":
    main()
