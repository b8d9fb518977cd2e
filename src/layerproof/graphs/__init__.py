"""Properties of graph neural networks: inferred as in GNN-Infer, and proved for every graph."""

from importlib.util import find_spec

from layerproof.errors import LayerproofError

if not all(map(find_spec, ("torch_geometric", "rustworkx"))):
    raise LayerproofError(
        "graph models need torch-geometric and rustworkx: pip install '.[graphs]'"
    )

from layerproof.graphs._domain import Domain
from layerproof.graphs._edges import spell_edges
from layerproof.graphs._infer import infer_graph_properties
from layerproof.graphs._proof import Counterexample, Structure
from layerproof.graphs._properties import Agreement, GraphProperties
from layerproof.graphs._property import Evidence, GraphProperty
from layerproof.graphs._prove import prove_graph_property
from layerproof.graphs._unroll import unroll

__all__ = [
    "Agreement",
    "Counterexample",
    "Domain",
    "Evidence",
    "GraphProperties",
    "GraphProperty",
    "Structure",
    "infer_graph_properties",
    "prove_graph_property",
    "spell_edges",
    "unroll",
]
