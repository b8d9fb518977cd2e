import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from graphs import zoo
from report.pages import HOSTILE, Page

import layerproof as lp
from layerproof.graphs import Evidence, Structure
from layerproof.report import graphs_page
from layerproof.report._diagram import MAX_NODES, RADIUS, diagram


@pytest.fixture(scope="module")
def proved():
    text = "any(neighbour.visited = 1) => class = 1"
    return lp.prove_graph_property(zoo.spreading(), text, max_degree=8)


@pytest.fixture(scope="module")
def refuted():
    return lp.prove_graph_property(zoo.spreading(), "self.visited = 0 => class = 0")


def test_a_proof_states_its_domain_first(proved):
    page = Page(graphs_page(proved, "BFS"))
    assert "proved for all" in page.conclusion
    assert "degree at most 8" in page.conclusion
    assert str(proved) in page.conclusion
    assert "visited = 1" in page.drawn


def test_a_counterexample_is_drawn(refuted):
    page = Page(graphs_page(refuted, "BFS"))
    assert "is false" in page.conclusion
    assert f"at node {refuted.counterexample.node}" in page.text
    assert page.find("circle", "halo")


def test_weaker_statuses_are_not_called_proved(proved):
    seen = Evidence(100_000, 50_000, 49_999, 40, 0.89999)
    likely = replace(proved, status="likely", evidence=seen)
    local = replace(likely, status="proved-locally", substructure=Structure(2, ((1, 0),)))
    page = Page(graphs_page([local, likely], "BFS"))
    assert "None is proved for every graph" in page.conclusion
    assert "1 property is proved on a substructure only" in page.conclusion
    assert not page.find("span", "proved")
    assert "at least 89.9%" in page.text
    assert "100%" not in page.text


@pytest.mark.parametrize("status", ["likely", "proved-locally", "empty", "unknown"])
def test_every_status_alone(proved, status):
    assert "for all" not in Page(graphs_page(replace(proved, status=status), "")).conclusion


def test_no_properties(proved):
    for nothing in ([], lp.GraphProperties((), proved.domain, "model", "")):
        assert "No property was found" in Page(graphs_page(nothing, "BFS")).conclusion


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text(refuted, name):
    domain = refuted.domain
    nodes = replace(domain.nodes, columns=(replace(domain.nodes.columns[0], name=name),))
    domain = replace(domain, nodes=nodes, head=replace(domain.head, names=(name, "other")))
    page = Page(graphs_page(replace(refuted, domain=domain, reason=name, notes=(name,)), name))
    assert page.text.count(name) >= 6
    assert not page.find("img")


def test_a_large_star_is_drawn_as_three_nodes():
    star = diagram([0, 1, *[0] * 1023], [(leaf, 0) for leaf in range(1, 1025)], 0)
    assert [node.copies for node in star.nodes] == [1, 1, 1023]
    assert all(link.one_way for link in star.links)


@pytest.mark.parametrize("count", [1, 2, 7, 30, 200])
def test_every_node_is_drawn_apart_or_counted(count):
    edges = np.random.default_rng(count).integers(count, size=(count, 2)).tolist()
    drawn = diagram(range(count), list(map(tuple, edges)), count - 1)
    assert len(drawn.nodes) == min(count, MAX_NODES) == count - drawn.hidden
    points = np.array([[node.x, node.y] for node in drawn.nodes])
    gaps = np.linalg.norm(points[:, None] - points, axis=2) + 100 * np.eye(len(points))
    assert gaps.min() > 2 * RADIUS


def test_the_package_imports_without_the_graphs_extra():
    code = (
        "import sys; sys.modules.update(torch_geometric=None, rustworkx=None); "
        "import layerproof.report; "
        "assert not {'layerproof.graphs', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
