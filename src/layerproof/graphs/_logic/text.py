"""Write a formula so that the parser reads the same one back."""

import re
from decimal import Context, Decimal, Inexact
from fractions import Fraction

from layerproof.graphs._domain import Domain
from layerproof.graphs._logic.formula import (
    GRAPH,
    MIRRORED,
    SELF,
    TRUE,
    Class,
    Compare,
    Count,
    Formula,
    Junction,
    Link,
    Match,
    Output,
    Read,
    Sum,
    Term,
    bound_by,
    negate,
)

KEYWORDS = (
    "all", "and", "any", "as", "class", "count", "degree", "edge", "false", "graph", "match", "max",
    "mean", "min", "neighbor", "neighbour", "node", "nodes", "not", "or", "self", "sum", "true",
)  # fmt: skip


def write(formula: Formula, domain: Domain, centre: str | None = None) -> str:
    """`centre` is what a quantifier ranges around unless it says otherwise."""
    centre = centre or (SELF if domain.head.task == "node" else GRAPH)
    match formula:
        case Class():
            return f"class {'!=' if formula.negated else '='} {formula.index}"
        case Compare():
            return _comparison(formula, domain, centre)
        case Count():
            return _count(formula, domain, centre)
        case Match():
            body = "" if formula.body == TRUE else f": {write(formula.body, domain)}"
            return f"{'not ' * formula.negated}match({', '.join(map(_link, formula.links))}{body})"
    if not formula.parts:
        return "true" if formula.every else "false"
    texts = ((write(part, domain, centre), isinstance(part, Junction)) for part in formula.parts)
    word = " and " if formula.every else " or "
    return word.join(f"({text})" if nested else text for text, nested in texts)


def number(value: Fraction) -> str:
    try:
        exact = Context(prec=2000, traps=[Inexact]).divide(value.numerator, value.denominator)
    except Inexact:
        return f"{value.numerator} / {value.denominator}"
    return f"{exact:f}" if Decimal("1e-7") < abs(exact) or not exact else f"{exact:e}"


def quoted(name: str) -> str:
    if re.fullmatch(r"[^\W\d]\w*(\[(0|[1-9][0-9]*)\])?", name) and name not in KEYWORDS:
        return name
    return f"'{name}'" if '"' in name else f'"{name}"'


def _link(link: Link) -> str:
    return f"{link.source} {'--' if link.both else '->'} {link.target}" + f" as {link.name}" * bool(
        link.name
    )


def _size(at: str, prefix: str, domain: Domain) -> str:
    """Where a feature is called degree, `a.degree` means that."""
    if at == GRAPH:
        return f"{prefix}nodes"
    taken = prefix and any(column.name == "degree" for column in domain.nodes.columns)
    return prefix + ("count(true)" if taken else "degree")


def _count(count: Count, domain: Domain, centre: str) -> str:
    prefix, inner = "" if count.at == centre else f"{count.at}.", bound_by(count.at)[0]
    if count.body == TRUE:
        return f"{_size(count.at, prefix, domain)} {'<=' if count.most else '>='} {count.bound}"
    body = write(count.body, domain, inner)
    if count.most and not count.bound:
        if isinstance(count.body, Junction) and count.body.every:
            return f"not {prefix}any({body})"
        return f"{prefix}all({write(negate(count.body), domain, inner)})"
    if not count.most and count.bound == 1:
        return f"{prefix}any({body})"
    return f"{prefix}count({body}) {'<=' if count.most else '>='} {count.bound}"


def _comparison(compare: Compare, domain: Domain, centre: str) -> str:
    """Outputs go on the left if there are any, and else the terms with positive weights."""
    total, operator = compare.sum, compare.operator
    outputs = [pair for pair in total.terms if isinstance(pair[0], Output)]
    if total.terms and (outputs or total.terms)[0][1] < 0:
        total, operator = total * -1, MIRRORED[operator]
    left = Sum(tuple(p for p in total.terms if (isinstance(p[0], Output) if outputs else p[1] > 0)))
    right = left - total
    match left.terms:
        case [(Read(_, column, edge), 1)] if operator == "!=" and not (
            right.terms or compare.tolerance
        ):
            if domain.table(edge).columns[column].binary and right.constant in (0, 1):
                operator, right = "=", Sum.of(1) - right
    tolerance = f" +- {number(compare.tolerance)}" if compare.tolerance else ""
    return f"{_sum(left, domain, centre)} {operator} {_sum(right, domain, centre)}{tolerance}"


def _sum(total: Sum, domain: Domain, centre: str) -> str:
    items = [
        (weight, f"{number(abs(weight))} * " * (abs(weight) != 1) + _term(term, domain, centre))
        for term, weight in total.terms
    ]
    if total.constant or not items:
        items.append((total.constant, number(abs(total.constant))))
    text = " ".join(f"{'-' if weight < 0 else '+'} {item}" for weight, item in items)
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def _term(term: Term, domain: Domain, centre: str) -> str:
    if isinstance(term, Output):
        return quoted(domain.head.names[term.column])
    if isinstance(term, Read):
        return f"{term.owner}.{quoted(domain.table(term.edge).columns[term.column].name)}"
    prefix, inner = "" if term.at == centre else f"{term.at}.", bound_by(term.at)[0]
    if term.body == TRUE:
        return _size(term.at, prefix, domain)
    if isinstance(term.body, Sum):
        return f"{prefix}{term.kind}({_sum(term.body, domain, inner)})"
    return f"{prefix}count({write(term.body, domain, inner)})"
