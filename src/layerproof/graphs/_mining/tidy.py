"""Rewrite mined formulas: shorter with the same meaning, on other names, or slightly narrower."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fractions import Fraction

from layerproof.graphs._domain import Domain
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.formula import Compare, Count, Formula, Junction, Read, Sum


def conjunction(conditions: Iterable[Formula]) -> Formula:
    """In a fixed order."""
    return logic.both(*sorted(conditions, key=_order))


def by_type(conditions: Iterable[Formula], domain: Domain) -> list[list[Formula]]:
    """Conjunctions that together mean the same. Each names the member of a one-hot group that is
    1, where that takes fewer words than listing those that are not."""
    flags = {part: _flag(part, domain) for part in conditions}
    plain: list[Formula] = []
    groups: dict[tuple[Read, ...], list[Formula]] = defaultdict(list)
    for part, read in flags.items():
        if read and (group := domain.table(read.edge).group_of(read.column)):
            groups[tuple(replace(read, column=column) for column in group)].append(part)
        else:
            plain.append(part)
    choices: list[list[list[Formula]]] = []
    for members, parts in groups.items():
        named: list[Formula] = [logic.compare(member, "=", 1) for member in members]
        left = [x for x in named if x in parts] or [
            x for x in named if logic.negate(x) not in parts
        ]
        choices.append([[one] for one in left] if len(left) <= min(len(parts), 3) else [parts])
    return [[*itertools.chain(plain, *chosen)] for chosen in itertools.product(*choices)]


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
