"""Prove a property for every graph, or find a graph on which it fails.

A model that only passes messages computes the same at a node as on the tree into which that node's
incoming edges unfold. So self-loops, duplicate edges and cycles need no cases of their own:

1. `dissect` checks, operator by operator, that the model is of that kind, and gives its `Program`.
2. `shapes` names the few nodes that a violation needs. Every violating graph fits some `Shape`.
3. `cells` bounds what the other neighbours can send, and `abstraction` leaves that free.
4. `decide` gives each abstraction to the verifier. Only `unsat` for all of them is a proof.

A counterexample counts only through `Attack.confirm`, which runs the model on it.
"""

from layerproof.graphs._proof.attack import Counterexample
from layerproof.graphs._proof.local import Structure
from layerproof.graphs._proof.prover import Prover, Verdict

__all__ = ["Counterexample", "Prover", "Structure", "Verdict"]
