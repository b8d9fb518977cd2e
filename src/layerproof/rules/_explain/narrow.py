"""A network whose first layer has few neurons, seen from that layer's values.

What holds for all of those values holds for all inputs. Values that fail may be ones that no input
gives. A linear program then finds the nearest that one does, and its multipliers a cut between.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import optimize, sparse

from layerproof.network import Affine, Network
from layerproof.rules._explain.geometry import Neuron
from layerproof.rules._prover import Prover
from layerproof.rules._rule import Array
from layerproof.verify import Query, inputs, neuron_bounds

MAX_WIDTH = 12
SCALES = 0.7 ** np.arange(16)
"""A ReLU network often fails all along a ray, of which only the start can be reached."""


@dataclass
class Narrow:
    network: Network
    tail: Network
    box: Array
    """(2, inputs), as the network takes them."""
    _cuts: list[tuple[frozenset[Neuron], Query]] = field(default_factory=list)
    """Each with the first-layer states under which it holds."""

    @staticmethod
    def of(prover: Prover) -> "Narrow | None":
        network = prover.bare
        if not network.layers or network.layers[0].name is None:
            return None
        narrow = network.layers[0].pre.size <= MAX_WIDTH < network.input_size
        tail = network.after(1) if narrow else None
        return None if tail is None else Narrow(network, tail, prover.box)

    def reachable(self, pattern: Sequence[Neuron]) -> Query:
        """Holds for the first-layer values of every input that has the pattern."""
        states, bounds = frozenset(pattern), neuron_bounds(self.network, *self.box)[1]
        cuts = (cut for needed, cut in self._cuts if needed <= states)
        return inputs(self.tail).between(*bounds) & Query.all(cuts)

    def lift(self, values: Array, pattern: Sequence[Neuron], x: Array) -> tuple[Array, bool]:
        """Inputs that are worth trying, and whether a new cut rules the values out."""
        pre, count = self.network.layers[0].pre, self.network.input_size
        weights = sparse.csr_array(pre.terms[0]).toarray()
        on, tiny = values > 0, 1e-7 * abs(weights).sum(1).max()
        # Go as far along the ray to the values as an input can. Inactive neurons stay below 0.
        rows = np.column_stack([weights, -values])
        found = optimize.linprog(
            np.append(np.zeros(count), -1),
            A_ub=rows[~on],
            b_ub=-pre.bias[~on] - tiny,
            A_eq=rows[on],
            b_eq=-pre.bias[on],
            bounds=np.vstack([self.box.T, [0, 1]]),
            options={"presolve": False},
        )
        if found.x is None:
            return x[None], False
        far = found.x[:count]
        starts = [x, np.clip(0, *self.box)]
        points = np.vstack([start + SCALES[:, None] * (far - start) for start in starts])
        if found.x[count] > 1 - 1e-6:
            return points, False
        slopes = np.zeros(len(values))
        slopes[on], slopes[~on] = found.eqlin.marginals, found.ineqlin.marginals
        return points, self._cut(-slopes if slopes @ values < 0 else slopes, values, pattern)

    def _cut(self, slopes: Array, values: Array, pattern: Sequence[Neuron]) -> bool:
        """Bound slopes @ values by a sum of pre-activations, whose largest value is certified.

        c * relu(z) is c * z for an active neuron, and at most that for any neuron if c <= 0.
        """
        states = {neuron.position: neuron for neuron in pattern if neuron.layer == 1}
        active = np.array([at in states and states[at].on for at in range(len(values))])
        slopes = np.where(active, slopes, slopes.clip(None, 0))
        needed = frozenset(states[at] for at in np.flatnonzero(slopes > 0).tolist())
        first = self.network.layers[0]
        summed = replace(first, pre=first.pre.mapped(slopes[None]), shape=(1,))
        alone = replace(
            self.network, layers=(summed,), output=Affine.source(1, 1), output_shape=(1,)
        )
        most = neuron_bounds(alone, *self.box)[1][1, 0]
        if not slopes @ values > most:
            return False
        self._cuts.append((needed, slopes @ inputs(self.tail) <= most))
        return True
