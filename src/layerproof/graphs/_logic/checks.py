"""Checks on the names and the patterns in a property."""

import difflib
import re
from collections.abc import Sequence

from layerproof.graphs._logic.formula import SELF, Link
from layerproof.graphs._logic.text import KEYWORDS
from layerproof.verify import QueryError

MAX_PATTERN = 8


def find(name: str, names: Sequence[str], letter: str) -> int:
    """The place of a feature or an output. `x[2]` and `y[2]` work whatever it is called."""
    if name in names:
        return names.index(name)
    place = re.fullmatch(rf"{letter}(?:\[([0-9]{{1,9}})\])?", name)
    if place and (int(place[1]) < len(names) if place[1] else len(names) == 1):
        return int(place[1] or 0)
    close = difflib.get_close_matches(name, names, n=1)
    known = f"there {'are ' + ', '.join(names[:8]) if names else 'is none'}; a schema names them"
    what = "feature" if letter == "x" else "output"
    hint = f"did you mean {close[0]!r}?" if close else known
    raise QueryError(f"no {what} is called {name[:40]!r}; {hint}")


def check_pattern(links: list[Link], names: list[str], rooted: bool) -> None:
    every = [*names, *(link.name for link in links if link.name)]
    edges = [(link.source, link.target) for link in links]
    edges += [(link.target, link.source) for link in links if link.both]
    reached = {names[0]}
    for _ in names:
        reached |= {end for edge in edges if reached.intersection(edge) for end in edge}
    faults = {
        "of a node-level model must include self": rooted and SELF not in names,
        "must name its nodes and edges with distinct words of your own": len({*every}) < len(every)
        or any(not n.isidentifier() or (n in KEYWORDS and n != SELF) for n in every)
        or SELF in every[rooted:],
        "cannot have a self-loop, or the same edge twice": len({*edges}) < len(edges)
        or any(source == target for source, target in edges),
        "must be connected": len(reached) < len(names),
        f"has at most {MAX_PATTERN} nodes": len(names) > MAX_PATTERN,
    }
    for fault in (fault for fault, found in faults.items() if found):
        raise QueryError(f"a match {fault}")
