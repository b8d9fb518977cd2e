"""Rules as VNN-LIB 2.0 queries, with the network that they are about, for another solver."""

import os
from collections.abc import Iterable, Mapping
from decimal import Context, Decimal
from fractions import Fraction
from pathlib import Path

from layerproof.data import Feature
from layerproof.errors import QueryError, StoreError
from layerproof.network import Network
from layerproof.rules._file import Record
from layerproof.rules._prover import Prover
from layerproof.rules._region import whole_inputs
from layerproof.rules._rule import Array, Rule, shortest
from layerproof.rules._subject import Subject
from layerproof.store import atomic_write, csv_rows

SECONDS = 300
DIGITS = Context(prec=20)


def write_queries(
    subject: Subject, record: Record, folder: str | os.PathLike[str], tail: bool
) -> None:
    """rules.onnx, a rule_N.vnnlib for each rule, and rules.csv, which lists them as instances."""
    network = _network(subject, tail)
    assert record.region is not None
    ends = Prover(subject, record.region, 0).reach if tail else record.region.ends
    files = {
        f"rule_{at}.vnnlib": _query(subject, ends, rule, tail)
        for at, rule in enumerate(record.rules)
    }
    contents = {
        "rules.onnx": network.to_onnx(),
        **{name: text.encode() for name, text in files.items()},
    }
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"{folder}: cannot be made a folder ({error.strerror})") from error
    for name, content in contents.items():
        with atomic_write(Path(folder, name)) as file:
            file.write(content)
    with csv_rows(Path(folder, "rules.csv")) as write:
        for name in files:
            write(["rules.onnx", name, SECONDS])


def _network(subject: Subject, tail: bool) -> Network:
    network = subject.network.after(subject.depth) if tail else subject.network
    if network is None or (tail and not subject.depth):
        raise QueryError("--tail needs rules on a hidden layer that nothing bypasses")
    if whole_inputs(subject.schema) and not tail:
        raise QueryError("VNN-LIB 2.0 over the reals has no whole inputs, and the schema has some")
    return network


def _query(subject: Subject, ends: Array, rule: Rule, tail: bool) -> str:
    """unsat means that the rule holds. The numbers are the network's own."""
    setup, depth = subject.setup, subject.depth
    plain, hidden = [Feature("")] * setup.width, bool(depth and not tail)
    features = (not tail and subject.schema.inputs) or [Feature("")] * ends.shape[1]
    lines = [
        "(vnnlib-version <2.0>)",
        "(declare-network N",
        f"    (declare-input X real [1, {ends.shape[1]}])",
    ]
    lines += [f'    (declare-hidden H real [1, {setup.width}] "source{depth}")'] * hidden
    lines += [f"    (declare-output Y real [1, {setup.outputs}]))", "", "; The region"]
    for at, feature in enumerate(features):
        for relation, end in zip((">=", "<="), ends[:, at], strict=True):
            bound = (_exact(end) - feature.mean) / feature.std
            lines.append(f"(assert {_atom('X', {at: Fraction(1)}, relation, bound)})")
    lines += ["", "; The conditions"]
    for condition in rule.conditions:
        own = [(plain if depth else features)[at] for at in condition.neurons]
        weights = list(map(_exact, condition.weights))
        bound = _exact(condition.bound) - sum(w * f.mean for w, f in zip(weights, own, strict=True))
        terms = {at: w * f.std for at, w, f in zip(condition.neurons, weights, own, strict=True)}
        lines.append(f"(assert {_atom('H' if hidden else 'X', terms, condition.relation, bound)})")
    cases = (
        _joined(
            "and",
            (
                _atom(
                    "Y",
                    {v.position: w for v, w in atom.coefficients.items()},
                    "<" if atom.strict else "<=",
                    atom.bound,
                )
                for atom in case
            ),
        )
        for case in subject.outputs.goal(rule.conclusion, None).cases
    )
    return "\n".join([*lines, "", "; The conclusion fails", f"(assert {_joined('or', cases)})", ""])


def _joined(word: str, parts: Iterable[str]) -> str:
    items = list(parts) or ["(<= 0.0 1.0)" if word == "and" else "(<= 1.0 0.0)"]
    return f"({word} {' '.join(items)})" if len(items) > 1 else items[0]


def _atom(tensor: str, terms: Mapping[int, Fraction], relation: str, bound: Fraction) -> str:
    products = (
        f"{tensor}[0, {at}]" if w == 1 else f"(* {_number(w)} {tensor}[0, {at}])"
        for at, w in terms.items()
    )
    return f"({relation} {_joined('+', products)} {_number(bound)})"


def _exact(number: float) -> Fraction:
    return Fraction(shortest(number))


def _number(value: Fraction) -> str:
    text = f"{DIGITS.divide(Decimal(value.numerator), Decimal(value.denominator)):f}"
    return text if "." in text else f"{text}.0"
