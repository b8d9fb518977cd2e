"""One graph may be given without `batch`, so a proof needs the model to compute the same then."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from layerproof.errors import ModelError
from layerproof.graphs._graphs import Graphs
from layerproof.graphs._model import GraphModel
from layerproof.network import Affine, Network

DIFFERS = "it computes something else when batch is None"


def check_unbatched(
    model: GraphModel, graph: Graphs, is_the_same: Callable[[GraphModel], bool]
) -> None:
    """A model that fails without `batch` has no outputs then, and so breaks no property."""
    try:
        alone = model.unbatched(graph)
        same = alone is None or (alone.ending == model.ending and is_the_same(alone))
    except ModelError as error:
        raise ModelError(f"when batch is None, {error}") from error
    if not same:
        raise ModelError(DIFFERS)


def same_networks(ours: Sequence[Network], theirs: Sequence[Network]) -> bool:
    """Whether they have the same coefficients."""
    first, second = (
        [part for n in networks for part in (*(layer.pre for layer in n.layers), n.output)]
        for networks in (ours, theirs)
    )
    return len(first) == len(second) and all(map(_same, first, second))


def _same(ours: Affine, theirs: Affine) -> bool:
    if ours.terms.keys() != theirs.terms.keys() or not np.array_equal(ours.bias, theirs.bias):
        return False
    pairs = (map(sparse.csr_array, (term, theirs.terms[k])) for k, term in ours.terms.items())
    return all(a.shape == b.shape and not (a != b).nnz for a, b in pairs)
