"""From the region that a query states to the finite boxes that the search is given."""

import math
import time
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from layerproof.errors import QueryError
from layerproof.verify._domain import Domain
from layerproof.verify._formula import Atom, Box
from layerproof.verify._implied import implied_bounds
from layerproof.verify._logic import MAX_CASES, Bounds, conjuncts
from layerproof.verify._region import Region

if TYPE_CHECKING:
    from layerproof.data import Schema
    from layerproof.network import Network

MAX_NUMBERS = 20_000_000
"""In the bounds of all regions together."""


class Boxes:
    """Makes one query's boxes, equal ones as one object, and notes where it changes a range."""

    def __init__(
        self, network: "Network", schema: "Schema | None", domain: Domain, deadline: float
    ) -> None:
        self.network, self.schema, self.domain = network, schema, domain
        self.notes: dict[str, None] = {}
        self.made: list[tuple[Region, Box]] = []
        self.known: dict[bytes, list[Box]] = {}
        self.numbers, self.deadline = 0, deadline
        ranges: Any = conjuncts(domain.ranges)
        self.declared = self.region(ranges) if ranges else None

    def region(self, bounds: Sequence[Atom | Bounds]) -> Region:
        self.spend(self.network.input_size)
        return Region.of(bounds, self.network.input_size, self.domain.whole)

    def spend(self, numbers: int = 0) -> None:
        """Account for memory, and raise TimeoutError if the time is up."""
        if time.monotonic() > self.deadline:
            raise TimeoutError
        self.numbers += numbers
        if self.numbers > MAX_NUMBERS:
            raise QueryError("the query's cases are too large to hold; ask it in parts")

    def of(self, region: Region, links: Sequence[Atom]) -> list[Box]:
        """Boxes that cover the region. `links` are the case's other atoms that hold an input."""
        self.spend()
        if self.declared is not None:
            ends = self.declared.outer
            cut = ((region.outer > ends) | (-region.outer > ends[::-1])) & np.isfinite(region.outer)
            self.note(cut, "The query reaches past the declared range of {}, and was cut to it.")
            region &= self.declared
        if region.is_empty():
            return []
        region = self.bounded(region, links)
        pieces = [piece for piece in self.steps(region) if not piece.is_empty()]
        self.spend(self.network.input_size * len(pieces))
        boxes = [self.box(piece, links) for piece in pieces]
        self.made += zip(pieces, boxes, strict=True)
        return boxes

    def bounded(self, region: Region, links: Sequence[Atom]) -> Region:
        missing = np.isinf(region.outer)
        if not missing.any():
            return region
        if (header := self.header()) is not None:
            # Where the stated side lies beyond the range, leave room for a witness there.
            usable = np.where(header < -region.inner[::-1], -region.inner[::-1], header)
            fill = np.where(missing & np.isfinite(header), usable, np.inf)
            self.note(np.isfinite(fill), "Bounds on {} are those of the network's header.")
            region &= Region(fill, fill, {})
        if np.isinf(region.outer).any():
            region &= self.region(implied_bounds(region, links, self.spend))
        if (missing := np.isinf(region.outer)).any():
            side = "upper" if missing[1].any() else "lower"
            raise QueryError(
                f"there is no {side} bound on {self.names(missing[int(side == 'upper')])}; "
                "bound every input, in the query or by a range in the schema"
            )
        return region

    def steps(self, region: Region) -> Iterator[Region]:
        """One region for each combination of the scaled whole inputs, since the search has none."""
        if not self.domain.stepped:
            yield region
            return
        choices = []
        for position, x in self.domain.stepped.items():
            (std,) = x.terms.values()
            lower, upper = (Fraction(end) * std for end in region.outer[:, position].tolist())
            choices.append((math.ceil(x.constant - lower), math.floor(x.constant + upper) + 1))
        if math.prod(max(stop - start, 0) for start, stop in choices) > MAX_CASES:
            raise QueryError(
                f"the scaled integer and binary inputs have over {MAX_CASES:,} combinations; "
                "narrow their ranges, or move the scaling into the model"
            )
        for values in product(*(range(*choice) for choice in choices)):
            pairs = zip(self.domain.stepped.values(), values, strict=True)
            fixed: Any = [atom for x, value in pairs for atom in conjuncts((x == value).formula)]
            yield region & self.region(fixed)

    def header(self) -> NDArray[np.float64] | None:
        """The range to which the network clips, in a region's layout."""
        if self.network.input_range is None:
            return None
        lower, upper = self.network.input_range
        return np.stack([-lower, upper]).astype(np.float64)

    def box(self, region: Region, links: Sequence[Atom]) -> Box:
        outer, limits = region.outer, region.limits
        if (header := self.header()) is not None:
            outer = self.clipped(region, header, links)
            inside = (region.outer <= header) & (-region.inner < header[::-1])
            limits = {key: limit for key, limit in limits.items() if inside[key]}
        atoms = tuple(limit.atom for limit in limits.values() if limit.atom is not None)
        alike = self.known.setdefault(outer.tobytes(), [])
        for box in alike:
            if set(map(atom_key, box.atoms)) == set(map(atom_key, atoms)):
                return box
        alike.append(Box(0.0 - outer[0], outer[1], atoms))
        return alike[-1]

    def clipped(
        self, region: Region, header: NDArray[np.float64], links: Sequence[Atom]
    ) -> NDArray[np.float64]:
        """What the network makes of the box: never empty, even if the box is outside its range."""
        # By the floats within the box, since the header's own decimal may lie between two floats.
        outer, past = region.outer, region.inner > header
        if past.any():
            # Clipping changes nothing for the neurons, but it would for these.
            tied = np.zeros(outer.shape[1], dtype=bool)
            tied[list(self.domain.whole)] = True
            tied &= (header != header.round()).any(0)
            tied[[v.position for a in links for v in a.coefficients if v.kind == "input"]] = True
            if (past & tied).any():
                raise QueryError(
                    f"the query reaches past the range of {self.names(past & tied)}, where the "
                    "network clips, and also ties it to other variables or to whole values; "
                    "keep it within the header's range"
                )
            self.note(
                past,
                "The query reaches past the header's range for {}. The network clips its "
                "inputs, so the search was confined to that range.",
            )
        return np.where(past, header, np.maximum(outer, -header[::-1]))

    def note(self, where: NDArray[np.bool_], text: str) -> None:
        if where.any():
            self.notes[text.format(self.names(where))] = None

    def names(self, where: NDArray[np.bool_]) -> str:
        positions = np.flatnonzero(np.atleast_2d(where).any(0)).tolist()
        features = self.schema.inputs if self.schema else ()
        shown = ", ".join(features[p].name if features else f"x[{p}]" for p in positions[:5])
        return shown + (f" and {len(positions) - 5} more" if len(positions) > 5 else "")


def atom_key(atom: Atom) -> tuple[Any, ...]:
    """Equal for equal atoms. Pairs of integers hash much faster than fractions."""
    terms = frozenset((v, weight.as_integer_ratio()) for v, weight in atom.coefficients.items())
    return terms, atom.bound.as_integer_ratio(), atom.strict
