"""The failing inputs that are known, and quick ways to find more that have a pattern."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from layerproof.rules._explain.geometry import Neuron, inequalities
from layerproof.rules._explain.narrow import Narrow
from layerproof.rules._prover import Prover
from layerproof.rules._region import sample, snapped
from layerproof.rules._rule import Array, Conclusion
from layerproof.rules._search.cover import as_bits
from layerproof.rules._search.vertices import Polytope
from layerproof.rules._surface import Surface

Kept: TypeAlias = NDArray[np.bool_]
"""For each of the model's own neurons, layer by layer, whether the pattern constrains it."""

SAMPLE_WORK = 3e8
"""Multiplications for the first sample. Each attack gets a part of that."""
FEW_INPUTS = 32
NEAR, FAILING = 0.15, 20
"""As a share of a neuron's spread, and the weight of a failing input there."""
CORNERS, ROUNDS, ELITE, MOST = 48, 6, 24, 200
"""Of one attack: the vertices that it mixes, its rounds, the best that each keeps, its finds."""


class Known:
    def __init__(
        self, prover: Prover, conclusion: Conclusion, x: Array, random: np.random.Generator
    ) -> None:
        self._prover, self._conclusion, self._x, self._random = prover, conclusion, x, random
        network, self._schema = prover.bare, prover.subject.schema
        self._surface = Surface(network, prover.goal(conclusion), np.float32)
        self._own = [k for k, layer in enumerate(network.layers, 1) if layer.name is not None]
        sizes = [network.layers[k - 1].pre.size for k in self._own]
        self.layers = np.repeat(np.arange(1, len(sizes) + 1), sizes)
        self._states = self._states_of(self._schema.to_network(x[None]))[0]
        places = ((layer, at) for layer, size in enumerate(sizes, 1) for at in range(size))
        self.neurons = [Neuron(*p, bool(on)) for p, on in zip(places, self._states, strict=True)]
        self.differs = np.zeros((0, len(self._states)), bool)
        """For each known failing input, the neurons whose state is not the same as for x."""
        self._inside = x[None]
        """Points that have the pattern that was last attacked."""
        self.narrow = Narrow.of(prover)
        terms = (term for layer in network.layers for term in layer.pre.terms.values())
        cost = sum(term.size for term in terms) + 300 * network.input_size
        self._count = int(np.clip(SAMPLE_WORK / cost, 100, 20_000))
        points = sample(prover.region.ends, self._schema, self._count, random, 0.3)
        run = self._surface.run(self._schema.to_network(points))
        z = np.hstack([run[0][:, :0], *(run[k] for k in self._own)])
        near = ((z > 0) == self._states) | (abs(z) < NEAR * z[:500].std(0))
        failing = self._surface.by_case(run).min(1) < 0
        self._near, self._failing = list(map(as_bits, near.T)), as_bits(failing)
        self._learn(points[failing])

    def refutes(self, kept: Kept) -> bool:
        return not self.differs[:, kept].any(1).all()

    def effort(self, kept: Kept) -> float:
        """The share of the region that is near the pattern, where failing inputs count most."""
        rows = (1 << self._count) - 1
        for at in np.flatnonzero(kept):
            rows &= self._near[at]
        return (rows.bit_count() + FAILING * (rows & self._failing).bit_count()) / self._count

    def add_witness(self, x: Array) -> None:
        """As the network takes it. Its surroundings are searched too."""
        self.differs = np.vstack([self.differs, self._states_of(x[None]) != self._states])
        ends, count = self._prover.region.ends, self._count // 10
        scales = 10 ** self._random.uniform(-3.5, -0.5, (count, 1)) * (ends[1] - ends[0])
        centre = self._schema.from_network("input", x)
        self._learn(centre + scales * self._random.uniform(-1, 1, scales.shape))

    def attack(self, pattern: Sequence[Neuron]) -> None:
        """A pattern's inputs are a polytope. Mix its vertices, and then those of the best mixes."""
        if len(self._x) > FEW_INPUTS:
            return
        if (system := inequalities(self._prover, self._x, pattern, 0, None)) is None:
            return
        ends, random, count = self._prover.region.ends, self._random, self._count // 16
        polytope, widths = Polytope(self._surface, random), np.ptp(ends, axis=0).clip(1e-300)
        polytope.set(system[0], np.concatenate([ends[1], -ends[0], system[1]]))
        corners = polytope.lowest(random.normal(size=(CORNERS, len(widths))) / widths)[0]
        corners = np.unique(corners + 1e-5 * (corners.mean(0) - corners), axis=0)
        x = random.dirichlet(np.full(len(corners), 2 / len(corners)), 3 * count) @ corners
        self._inside = x
        for step in range(ROUNDS):
            excess = self._surface.excess(self._schema.to_network(x))
            if excess.min() < -self._prover.margin:
                break
            best = x[excess.argsort()[:ELITE]]
            starts, others = (
                random.choice(best, count),
                random.choice(np.vstack([corners, x[:99]]), count),
            )
            x = np.vstack(
                [best, starts + (others - starts) * random.random((count, 1)) ** (2 + step)]
            )
        else:
            return
        self._learn(x[excess < -self._prover.margin][:MOST])

    def pieces(self, count: int) -> list[Array]:
        """Boxes that cover the region, and share the last pattern's inputs about evenly."""
        ends = self._prover.region.ends
        parts, widths = [(ends, self._inside)], np.ptp(ends, axis=0).clip(1e-300)
        while len(parts) < count and len(parts[0][1]) > 1:
            box, x = parts.pop(0)
            at = (x.std(0) / widths).argmax()
            below, above, x = box.copy(), box.copy(), x[x[:, at].argsort()]
            below[1, at] = above[0, at] = np.clip(x[len(x) // 2, at], *box[:, at])
            parts += [(below, x[: len(x) // 2]), (above, x[len(x) // 2 :])]
        return [box for box, _ in parts]

    def follow(self, values: Array, pattern: Sequence[Neuron]) -> bool:
        """Seek inputs that fail as these first-layer values do. True if they were ruled out."""
        assert self.narrow is not None
        x, ruled_out = self.narrow.lift(values, pattern, self._schema.to_network(self._x))
        self._learn(self._schema.from_network("input", x))
        return ruled_out

    def _learn(self, x: Array) -> None:
        x = self._schema.to_network(snapped(x, self._prover.region.ends, self._schema))
        failing = x[self._surface.excess(x) < -self._prover.margin]
        if (network := self._prover.subject.network).ending:
            # The goal also takes in the ties that rounding might make, which refute nothing.
            holding = self._prover.subject.outputs.have(self._conclusion, network(failing))
            failing = failing[~holding]
        self.differs = np.vstack([self.differs, self._states_of(failing) != self._states])

    def _states_of(self, x: Array) -> NDArray[np.bool_]:
        sources = self._prover.bare.sources(x)
        return np.hstack([sources[0][:, :0] > 0, *(sources[k] > 0 for k in self._own)])
