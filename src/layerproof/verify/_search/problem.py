"""A network and the constraints of some cases, as one stack of layers.

Layer 0 is the input. Each further layer's variables are an affine function of the earlier layers'
values: the input's own, and the ReLU of every other's. The last layer holds the constraints, each
of which is satisfied where its variable is at most 0.

Rounding. Every certified computation is in float64, and is a sum of products a * w * h over one
layer's weights w and bounded values h. Its error is then at most |a| * gamma * (|W| max|h| + |b|),
with gamma the unit roundoff times the length of the sum (Higham 2002, section 3.1). A layer's
`slop` is that bracket with a generous gamma, plus the error of folding its weights and a floor for
underflow. Whoever passes a coefficient a through a layer gives up |a| * slop.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from layerproof.verify._search.maps import Map

UNDERFLOW = 1e-200
"""Covers every product that underflows, given that no value exceeds `LARGEST`."""
LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Layer:
    terms: Mapping[int, Map]
    bias: Tensor
    slop: Tensor

    def __call__(self, values: Sequence[Tensor]) -> Tensor:
        total = self.bias.to(values[0].dtype).expand(*values[0].shape[:-1], -1)
        for source, matrix in self.terms.items():
            total = total + matrix.forward(values[source])
        return total


@dataclass(frozen=True, eq=False)
class Problem:
    layers: Sequence[Layer]
    """The first is a placeholder of the input's size."""
    rows: Tensor
    """(cases, R): each case's constraints, the last repeated to fill."""
    integers: Tensor
    """(inputs,), bool."""
    origins: Tensor | None = None
    """Where neurons were taken out: each variable's place among the network's own."""

    @property
    def last(self) -> int:
        return len(self.layers) - 1

    @cached_property
    def spans(self) -> list[slice]:
        """Where each layer but the last lies in a vector of all variables."""
        ends = itertools.accumulate((len(layer.bias) for layer in self.layers[:-1]), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    @property
    def size(self) -> int:
        return int(self.spans[-1].stop)

    @property
    def inputs(self) -> slice:
        return self.spans[0]

    @property
    def neurons(self) -> slice:
        return slice(self.inputs.stop, self.size)

    @cached_property
    def cost(self) -> int:
        """Of one pass for one row, in dense multiplications. Each variable's handling counts."""
        products = sum(matrix.cost for layer in self.layers for matrix in layer.terms.values())
        return products + 100 * self.size

    def variables(self, x: Tensor) -> list[Tensor]:
        """Every layer's variables at these inputs."""
        variables, values = [x], [x]
        for layer in self.layers[1:]:
            variables.append(layer(values))
            values.append(variables[-1].relu())
        return variables

    def violation(self, x: Tensor, cases: Tensor) -> Tensor:
        """(N,): at most 0 where an input satisfies its case."""
        return self.variables(x)[-1].gather(1, self.rows[cases]).amax(1)


def accumulate(
    totals: dict[int, Tensor],
    layer: Layer,
    coefficients: Tensor,
    *,
    inputs_by_columns: bool = False,
) -> None:
    """Pass coefficients on a layer's variables down to the values that it reads."""
    for source, matrix in layer.terms.items():
        part = matrix.backward(coefficients, by_columns=inputs_by_columns and not source)
        totals[source] = part.add_(totals[source]) if source in totals else part


def minimum(coefficients: Tensor, constant: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The least value of linear functions (B, R, inputs) over boxes (B, inputs)."""
    terms = (coefficients * lower.unsqueeze(1)).clamp_(max=coefficients * upper.unsqueeze(1))
    least = terms.sum(2).add_(constant).sub_(UNDERFLOW)
    return least.nan_to_num_(-torch.inf, -torch.inf, -torch.inf)
