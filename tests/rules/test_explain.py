import numpy as np
import pytest
from small import TOY, least_lead, module_of, random_module, run, uniform

import layerproof as lp


def test_the_toy_networks_pattern_is_on_off():
    found = lp.explain(module_of(TOY), [1, -1], post="y[0] > y[1]")
    assert (found.status, found.minimal) == ("proved", True)
    assert found.pattern == ((1, 0, True), (1, 1, False))
    assert 0 < found.clearance < 0.01
    assert found.inequalities[0].tolist() == [[-1, 1], [1, 1]]
    assert "layer 1: on 0; off 1" in str(found)


@pytest.mark.parametrize("seed", range(12))
def test_patterns_are_valid_and_minimal_by_enumeration(seed):
    # Many inputs and a narrow first layer are searched by way of that layer's values.
    sizes = [14, 3, 3, 2] if seed % 3 == 0 else [2, 4, 3, 3]
    module, x = random_module(sizes, seed), uniform(1, sizes[0], seed)[0]
    found = lp.explain(module, x, region=(-1, 1), workers=1)
    lead = least_lead(module, found.conclusion, found.pattern)
    assert found.conclusion == run(module, x[None]).argmax()
    assert found.match(x[None]).all()
    assert (found.fallback, found.minimal) == (lead <= 0, lead > 0)
    for neuron in (n for n in found.pattern if n.layer == found.critical_layer and lead > 0):
        assert least_lead(module, found.conclusion, set(found.pattern) - {neuron}) <= 0
    points = uniform(5000, sizes[0], seed)
    matrix, ceiling = found.inequalities
    inside = (points @ matrix.T <= ceiling).all(1)
    assert found.fallback or (inside == found.match(points)).all()
    lower, upper = found.box.ends
    assert (lower <= x).all()
    assert (x <= upper).all()
    corners = np.where(points > 0, upper, lower)
    assert (run(module, corners).argmax(1) == found.conclusion).all()
    assert found.match(corners).all()


def test_the_box_has_about_the_most_volume():
    module = module_of([[[1, 1]], [[0], [1000]]], [[-1], [1e-2, 0]])
    found = lp.explain(module, [0.1, 0.1], region=(0, 1))
    assert found.pattern == ((1, 0, False),)
    assert 0.24 < np.ptp(found.box.ends, axis=0).prod() <= 0.25


def test_a_signature_that_does_not_imply_the_class_explains_nothing():
    found = lp.explain(module_of([[[1]], [[1], [0]]], [[2], [0, 2.5]]), [0.0], region=(-1, 1))
    assert (found.fallback, found.status, found.minimal) == (True, "refuted", False)
    assert 0.45 < found.box.upper[0] < 0.5


def test_where_a_query_times_out_the_neuron_stays(monkeypatch, module):
    x = uniform(5, 3)
    whole = next(e for e in (lp.explain(module, row, region=(-1, 1)) for row in x) if e.minimal)
    from layerproof.rules._explain.relax import Relaxer

    decide = Relaxer._decide

    def slow(self, kept, *rest):
        return decide(self, kept, *rest) if kept.sum() >= 19 else "unknown"

    monkeypatch.setattr(Relaxer, "_decide", slow)
    found = lp.explain(module, whole.x, region=(-1, 1))
    assert (found.status, found.minimal, len(found.pattern)) == ("proved", False, 19)
    assert "valid, but not known to be minimal" in str(found)


def test_without_time_it_is_unknown(module):
    found = lp.explain(module_of(TOY), [1, -1], timeout=0)
    assert (found.status, found.minimal) == ("unknown", False)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([0, 0], {}, "shape"),
        ([0, np.nan, 0], {}, "finite"),
        ([0, 2, 0], {"region": (-1, 1)}, "outside the region"),
        ([0, 0, 0], {"post": "y[0] > 1000"}, "does not hold"),
    ],
)
def test_bad_input_names_its_cause(module, x, options, message):
    with pytest.raises(lp.LayerproofError, match=message):
        lp.explain(lp.Network.from_torch(module, np.zeros((1, 3))), x, **options)
