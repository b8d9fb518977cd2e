import numpy as np
import pytest
from graphs import zoo

from layerproof.errors import DataError
from layerproof.graphs import GraphProperty
from layerproof.graphs._domain import Column, Domain, Head, Table
from layerproof.graphs._logic import evaluate, matching
from layerproof.graphs._logic.formula import negate
from layerproof.graphs._logic.language import parse
from layerproof.graphs._logic.text import write
from layerproof.verify import QueryError

NODES = Table((Column("on", 0, 1, True), Column("size", -1, 2)))
DOMAINS = {
    task: Domain(NODES, Table((Column("heavy", 0, 1, True),)), Head(task, ("low", "high")))
    for task in ("node", "graph")
}


def stated(text, task="node", status="likely"):
    return GraphProperty(*parse(text, DOMAINS[task]), status, DOMAINS[task])


@pytest.mark.parametrize(("task", "small"), [("node", 48), ("node", 0), ("graph", 48)])
def test_formulas_mean_what_their_definitions_say_and_survive_printing(task, small, monkeypatch):
    monkeypatch.setattr(matching, "SMALL", small)
    random, domain = np.random.default_rng(0), DOMAINS[task]
    graphs, seen = [zoo.tangle(random, mixed=True) for _ in range(6)], set()
    for _ in range(40):
        text = zoo.condition(random, True, *(("self",) if task == "node" else ("graph", 2, ())))
        premise = parse(f"{text} => true", domain)[0]
        places = [(g, {"self": n}) for g in graphs for n in range(g.num_nodes)]
        expected = [
            zoo.truth(premise, *at)
            for at in (places if task == "node" else [(g, {}) for g in graphs])
        ]
        seen.update(expected)
        for formula, sign in ((premise, True), (negate(premise), False)):
            mask = stated(f"{write(formula, domain)} => true", task).match(graphs)
            if task == "graph":
                mask = [
                    part.any()
                    for part in np.split(mask, np.cumsum([g.num_nodes for g in graphs])[:-1])
                ]
            assert list(mask) == [value == sign for value in expected], text
    assert seen == {False, True}


GRAPH = zoo.graph(
    [[1, 2], [0, 1], [1, 0.5], [0, 0]], [(1, 0), (2, 0), (2, 0), (0, 1)], [0, 0, 1, 1]
)


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("self.on", [0, 2]),
        ("not self.on and degree = 1", [1]),
        ("all(neighbor.on = 1)", [1, 2, 3]),
        ("count(neighbour.on) > 1.5", [0]),
        ("sum(neighbour.size) = 2", [0, 1]),
        ("mean(neighbour.size + edge.heavy) = 1 and min(neighbour.size) = 0.5", [0]),
        ("max(neighbour.x[1]) = 0", [2, 3]),
        ("0.5 < self.size <= 2 * 0.5", [1]),
        ("self.size = 0.75 +- 0.25", [1, 2]),
        ("any(neighbour.on => edge.heavy)", [0, 1]),
        ("match(a -> self as e: e.heavy and a.size < self.size)", [0]),
        ("match(self -- a: a.degree = 3)", [1]),
    ],
)
def test_each_form(text, nodes):
    found = stated(f"{text} => class = high")
    assert found.conclusion == 1
    for each in (found, stated(str(found))):
        assert each.match(GRAPH).nonzero()[0].tolist() == nodes


def test_a_graph_level_match_marks_the_pattern():
    assert stated("match(a -- b) => class = 0", "graph").match(GRAPH).tolist() == [1, 1, 0, 0]
    assert stated("nodes = 4 => class = 0", "graph").match(GRAPH).all()
    assert not stated("match(a -- b) and nodes > 4 => class = 0", "graph").match(GRAPH).any()


def test_a_proved_property_matches_nothing_outside_its_domain():
    beyond, broken = (zoo.graph([[1, 0], [1, size]], [(1, 0)], [0]) for size in (3, np.nan))
    text = "self.on = 1 => class = 1"
    assert stated(text, status="proved").match([GRAPH, beyond]).tolist() == [1, 0, 1, 0, 0, 0]
    assert stated(text).match([beyond, broken]).tolist() == [1, 1, 0, 0]


def test_a_search_that_is_cut_short_gives_no_answer(monkeypatch):
    monkeypatch.setattr(evaluate, "ROUNDS", (1,))
    with pytest.raises(DataError, match="matches at one place"):
        stated("match(a -> self: a.size > self.size) => class = 0").match(GRAPH)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("self.sise > 0 => class = 0", "column 6: .*did you mean 'size'"),
        ("size > 0 => class = 0", "as in self.size"),
        ("neighbour.on = 1 => class = 0", "only inside any"),
        ("class = 0 => self.on = 1", "outputs belong after"),
        ("true => class = 2", "classes are 0 to 1"),
        ("self.size => class = 0", "expected a comparison"),
        ("self.size * self.on > 0", "not linear"),
        ("any(neighbour.on = 1 => class = 0", r"expected '\)'"),
        ("match(a -> b) => class = 0", "must include self"),
        ("match(a -> self, b -> c) => class = 0", "must be connected"),
        ("self.size > 1e999", "too large"),
        ("(" * 99, "nest more than"),
        ("- " * 5000, "expected a number"),
        ("", "not the end"),
    ],
    ids=lambda text: text[:30],
)
def test_faults_are_named(text, message):
    with pytest.raises(QueryError, match=message):
        stated(text)
