"""Find inputs at which a conclusion fails, or comes too close to failing to be proved."""

import numpy as np

from layerproof.rules._prover import Prover
from layerproof.rules._region import sample, snapped
from layerproof.rules._rule import Array, Conclusion
from layerproof.rules._surface import Surface

SAMPLES, DESCENTS, STEPS = 6000, 256, 20
ROUNDS, CHILDREN, DIRECTIONS = 10, 1000, 60


class Hunter:
    """Inputs are in the user's units."""

    def __init__(self, prover: Prover, conclusion: Conclusion, random: np.random.Generator) -> None:
        self._surface = Surface(prover.bare, prover.goal(conclusion), np.float32)
        self._schema, self._ends, self._random = prover.subject.schema, prover.region.ends, random
        self._need = 2 * prover.margin

    def excess(self, x: Array) -> Array:
        return self._surface.excess(self._schema.to_network(x)) - self._need

    def find(self, box: Array) -> Array:
        """By sampling a box, and then by descent from the lowest samples and from others."""
        schema, box = self._schema, box.clip(*self._ends)
        x = sample(box, schema, SAMPLES, self._random, 0.4)
        if (excess := self.excess(x)).min() >= 0:
            starts = np.vstack([x[excess.argsort()[: DESCENTS // 2]], x[: DESCENTS // 2]])
            ends = self._surface.descend(
                schema.to_network(starts), schema.to_network(box), STEPS, self._random
            )
            excess = self.excess(x := snapped(schema.from_network("input", ends), box, schema))
        return x.compress(excess < 0, 0)[:DIRECTIONS]

    def spread(self, failing: Array) -> Array:
        """These, and the far ends of the failing set that they lie in.

        That is often a thin sheet, along which the differences between its points lead.
        """
        random, widths = self._random, np.ptp(self._ends, axis=0)
        found, front = [failing], failing
        directions = (
            random.normal(size=(len(widths), DIRECTIONS)) ** 3 / widths.clip(1e-300)[:, None]
        )
        for _ in range(ROUNDS):
            parents, first, second = (random.choice(front, CHILDREN) for _ in range(3))
            noise = (
                random.normal(size=parents.shape) * widths * (random.random(parents.shape) < 0.5)
            )
            steps = (first - second) * random.random((CHILDREN, 1)) ** 2
            x = parents + steps + noise * 10 ** random.uniform(-3, -1.2, (CHILDREN, 1))
            x = snapped(x, self._ends, self._schema)
            front = np.vstack([front, x[self.excess(x) < 0]])
            found.append(front := front[np.unique((front @ directions).argmax(0))])
        return np.unique(np.vstack(found), axis=0)
