"""Rewrite mined formulas: shorter with the same meaning, on other names, or slightly narrower."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from fractions import Fraction

from layerproof.graphs._domain import Domain
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.formula import Compare, Count, Formula, Junction, Read, Sum


def conjunction(conditions: Iterable[Formula], domain: Domain) -> Formula:
    """In a fixed order, naming the one member of a one-hot group that is left, and only that."""
    found = dict.fromkeys(conditions)
    flags = {part: read for part in found if (read := _flag(part, domain))}
    for read in {read for read in flags.values()}:
        group = [
            replace(read, column=column) for column in domain.table(read.edge).group_of(read.column)
        ]
        own = {part: other for part, other in flags.items() if other in group}
        off = {
            other
            for part, other in own.items()
            if isinstance(part, Compare) and part.operator == "!="
        }
        left = [other for other in own.values() if other not in off] or [
            x for x in group if x not in off
        ]
        if len(left) == 1:
            found = {part: None for part in found if part not in own}
            found[logic.compare(left[0], "=", 1)] = None
    return logic.both(*sorted(found, key=_order))


def _flag(formula: Formula, domain: Domain) -> Read | None:
    if isinstance(formula, Compare) and formula.operator in ("=", "!="):
        match formula.sum:
            case Sum([(Read() as read, 1)], -1) if (
                domain.table(read.edge).columns[read.column].binary
            ):
                return read
    return None


def _order(formula: Formula) -> tuple[int, bool, int, str]:
    """Features before quantifiers, and what is there before what is not."""
    absent = getattr(formula, "most", False) or getattr(formula, "negated", False)
    reads = [part for part in logic.walk(formula) if isinstance(part, Read)]
    return (
        not isinstance(formula, Compare),
        absent,
        len(reads) + any(read.edge for read in reads),
        repr(formula),
    )


def renamed(compare: Formula, names: Mapping[str, str]) -> Formula:
    assert isinstance(compare, Compare)
    terms = tuple(
        (replace(t, owner=names[t.owner]) if isinstance(t, Read) else t, w)
        for t, w in compare.sum.terms
    )
    return replace(compare, sum=Sum(terms, compare.sum.constant))


def narrower(formula: Formula, domain: Domain, share: Fraction) -> Formula:
    """With each threshold on real features moved inwards by about this share of their range."""
    match formula:
        case Junction(every, parts):
            return logic.join(every, [narrower(part, domain, share) for part in parts])
        case Count(_, body, _, most):
            return replace(formula, body=narrower(body, domain, -share if most else share))
        case Compare(total, operator) if operator not in ("=", "!="):
            columns = [
                (domain.table(t.edge).columns[t.column], w)
                for t, w in total.terms
                if isinstance(t, Read)
            ]
            if spans := [abs(w) * (c.upper - c.lower) for c, w in columns if not c.whole]:
                step = Fraction(f"{max(spans) * share:.0e}") * (1 if operator[0] == "<" else -1)
                return replace(formula, sum=total + Sum.of(step))
    return formula
