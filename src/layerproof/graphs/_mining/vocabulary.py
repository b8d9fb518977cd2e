"""What a premise can be about: an instance's own features, its matches, and their surroundings."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from string import ascii_lowercase

import numpy as np

from layerproof.graphs._domain import Domain, Table
from layerproof.graphs._graphs import Array, Graphs
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.formula import (
    EDGE,
    GRAPH,
    NEIGHBOUR,
    NODE,
    SELF,
    TRUE,
    Count,
    Formula,
    Link,
    Read,
    Sum,
    Total,
    both,
    compare,
    negate,
)
from layerproof.graphs._mining.conditions import Miner, Quantity, Rule, cost
from layerproof.graphs._mining.local import Sample, Tree
from layerproof.graphs._mining.substructures import Substructure
from layerproof.graphs._mining.tidy import conjunction, renamed

MAX_COLUMNS, MAX_BODIES, MAX_ROOTED, MAX_PATTERNS = 40, 12, 6, 110
MAX_COST = 4
"""Words in what a local rule says about one node."""


def telling_columns(table: Table, values: Array, owners: Array, classes: Array) -> list[int]:
    """Of many features, those that most mark out each class. `owners` has each row's instance."""
    varying = np.flatnonzero(table.lower < table.upper)
    if len(varying) <= MAX_COLUMNS or not len(owners):
        return list(varying[:MAX_COLUMNS].tolist())
    own, labels = values[:, varying], classes[owners]
    scores = [
        (own[labels == c].mean(0) - own.mean(0)) / (own.std(0) + 1e-9) for c in np.unique(labels)
    ]
    ranked = np.argsort(-np.abs(scores), 1, kind="stable").T.ravel()
    return list(dict.fromkeys(varying[ranked].tolist()))[:MAX_COLUMNS]


def basics(domain: Domain, nodes: Sequence[int], edges: Sequence[int]) -> Iterator[Quantity]:
    """Each feature at the target, and counted or totalled around it or over the graph."""
    at, inner = (SELF, NEIGHBOUR) if domain.head.task == "node" else (GRAPH, NODE)
    reads = [Read(inner, column) for column in nodes]
    if at == SELF:
        yield from (Sum.of(Read(SELF, column)) for column in nodes)
        reads += [Read(EDGE, column, True) for column in edges]
    yield _count(at, TRUE)
    for read in reads:
        if domain.table(read.edge).columns[read.column].binary:
            yield _count(at, compare(read, "=", 1))
            if len(nodes) <= 8:
                yield _count(at, compare(read, "!=", 1))
            elif at == SELF and not read.edge:
                yield _count(at, Count(inner, compare(read, "=", 1)))
        else:
            yield from (
                Sum.of(Total(kind, at, Sum.of(read))) for kind in ("max", "min", "mean", "sum")
            )
    for column in edges if at == GRAPH else ():
        yield Sum.of(Total("sum", at, Sum.of(Total("sum", NODE, Sum.of(Read(EDGE, column, True))))))


def patterns(domain: Domain, substructures: Sequence[Substructure]) -> Iterator[Quantity]:
    """Those with most cycles first, since of two that always occur together, that one says more."""
    rooted = domain.head.task == "node"
    chosen = [piece for piece in substructures if piece.cycles or not rooted]
    chosen = chosen[: MAX_ROOTED if rooted else MAX_PATTERNS]
    for piece in sorted(chosen, key=lambda piece: (-piece.cycles, len(piece.types))):
        names = [*[SELF] * rooted, *ascii_lowercase][: len(piece.types)]
        spokes = {(leaf, 0) for leaf in range(1, len(names))}
        if not rooted and {*piece.edges} == spokes | {
            e[::-1] for e in spokes if not domain.directed
        }:
            around = Counter(piece.types[1:]).items()
            leaves = [Count(NODE, _typed(NEIGHBOUR, kind), count) for kind, count in around]
            yield _count(GRAPH, both(_typed(NODE, piece.types[0]), *leaves))
            continue
        links = [
            Link(names[a], names[b], (b, a) in piece.edges)
            for a, b in piece.edges
            if a < b or (b, a) not in piece.edges
        ]
        yield logic.Match(tuple(links), both(*map(_typed, names, piece.types)))


def occurrences(found: Sequence[Quantity]) -> list[Formula]:
    """That each pattern occurs, the simplest first."""
    totals = (x.terms[0][0] if isinstance(x, Sum) else x for x in found)
    each = [Count(x.at, x.body) if isinstance(x, Total) else x for x in totals]  # type: ignore[arg-type]
    return sorted(each, key=lambda x: (isinstance(x, logic.Match), cost(x)))  # type: ignore[arg-type]


def local_rules(
    found: Sample, domain: Domain, nodes: Sequence[int], edges: Sequence[int], seed: int
) -> list[Rule]:
    """Rules about the model on the substructure alone, the best supported first."""
    targets = domain.head.classify(found.outputs).clip(min=0)
    if domain.head.regression or not np.ptp(targets):
        targets = quartiles(
            found.outputs[:, -1] - (found.outputs[:, 0] if len(domain.head.names) > 1 else 0)
        )
    quantities = [
        *map(Sum.of, found.features(nodes, edges)),
        *found.differences(domain, nodes, edges),
    ]
    rules = Miner(found.run, found.rows, domain, quantities).rules(targets, [64], 3, False, seed)
    return sorted((rule for rule in rules if rule.merit > 0.7), key=lambda rule: -rule.hits)


def quartiles(values: Array) -> Array:
    return np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)


def surroundings(domain: Domain, mined: Sequence[tuple[Tree, list[Rule]]]) -> list[Quantity]:
    """Count the neighbours that meet a local rule's conditions, also by what is around them.

    A rule that is true of a substructure alone can be undone by more edges. The conditions that
    other rules put on deeper nodes say which edges those are.
    """
    root = SELF if domain.head.task == "node" else NODE
    levels: list[Counter[Formula]] = [Counter(), Counter(), Counter()]
    whole: Counter[Formula] = Counter()
    for tree, rules in mined:
        for rule in rules:
            own = _by_node(tree, rule, root)
            for node in range(tree.size):
                if (depth := tree.depth(node)) < len(levels):
                    levels[depth][own[node] if depth < 2 else _below(tree, own, node, root)] += (
                        rule.hits
                    )
            whole[_below(tree, own, 0, root)] += rule.hits
    tops, near, far = (
        [body for body, _ in level.most_common() if 0 < cost(body) <= MAX_COST][:MAX_BODIES]
        for level in levels
    )
    if root == NODE:
        bodies = [
            *tops,
            *(body for body, _ in whole.most_common(2 * MAX_BODIES) if cost(body) <= MAX_COST),
        ]
        return [_count(GRAPH, body) for body in sorted(bodies, key=cost)]
    far = list(dict.fromkeys([*far, *(negate(body) for body in far if cost(body) == 1)]))
    deeper = [
        side for body in far for side in (Count(NEIGHBOUR, body), negate(Count(NEIGHBOUR, body)))
    ]
    bodies = [
        *near,
        *map(negate, near),
        *itertools.starmap(both, itertools.product([TRUE, *near], deeper)),
    ]
    related = [top for top in tops if len(logic.conjuncts(top)) == 1 and cost(top) > 1]
    return [*related, *(_count(SELF, body) for body in sorted(bodies, key=cost))]


def _by_node(tree: Tree, rule: Rule, root: str) -> list[Formula]:
    """Each node's conditions, as the quantifier that binds it would state them."""
    found: list[list[Formula]] = [[] for _ in range(tree.size)]
    for condition in rule.conditions:
        node = max(int(name[1:]) + (name[0] == "e") for name in logic.free(condition))
        found[node].append(
            renamed(condition, {f"n{node}": NEIGHBOUR, f"e{node - 1}": EDGE, "n0": root})
        )
    return [conjunction(own) for own in found]


def _below(tree: Tree, own: list[Formula], node: int, root: str) -> Formula:
    children = [
        _below(tree, own, at, root) for at, parent in enumerate(tree.parents, 1) if parent == node
    ]
    return both(
        own[node], *(Count(NEIGHBOUR if node else root, body) for body in children if body != TRUE)
    )


def _count(at: str, body: Formula) -> Sum:
    return Sum.of(Total("count", at, body))


def _typed(name: str, column: int) -> Formula:
    return TRUE if column < 0 else compare(Read(name, column), "=", 1)


def column_owners(
    graphs: Graphs, instances: Array, rooted: bool, edge: bool
) -> tuple[Array, Array]:
    """The feature rows that belong to these instances, and the place of each one's instance."""
    nodes = graphs.edge_index[1] if edge else np.arange(len(graphs.x))
    places = np.full(len(graphs.x) if rooted else len(graphs), -1)
    places[instances] = np.arange(len(instances))
    owners = places[nodes if rooted else graphs.batch[nodes]]
    return (graphs.edge_attr if edge else graphs.x)[owners >= 0], owners[owners >= 0]
