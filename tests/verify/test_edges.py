"""Where floating point, or sheer size, could give a wrong verdict or none."""

import numpy as np
import pytest
import torch
from torch import nn

import layerproof as lp


def mlp(*sizes, dtype=torch.float32):
    torch.manual_seed(0)
    layers = [nn.Linear(*sizes[at : at + 2], dtype=dtype) for at in range(len(sizes) - 1)]
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])


def imported(module):
    first = module[0].weight
    return lp.Network.from_torch(module, first.new_zeros(1, first.shape[1]))


def identity(dtype):
    module = mlp(1, 1, dtype=dtype)
    nn.init.ones_(module[0].weight)
    nn.init.zeros_(module[0].bias)
    return imported(module)


def test_one_float_past_a_headers_range_is_past_it(tmp_path):
    path = tmp_path / "clips.nnet"
    path.write_text("1,1,1,1\n1,1\n0\n0.1\n1\n0,0\n1,1\n1\n0\n")
    network = lp.Network.load(path)
    x, y = lp.inputs(network), lp.outputs(network)
    with pytest.raises(lp.LayerproofError, match="where the network clips"):
        lp.verify(network, x[0].between(np.nextafter(0.1, 0), 1) & (y[0] > x[0]))
    assert lp.verify(network, "0.1 <= x[0] <= 1 and y[0] > x[0] + 0.01").status == "unsat"


def test_integers_that_floats_skip_are_unknown():
    network, big = identity(torch.float64), 2**53
    x, y = lp.inputs(network), lp.outputs(network)
    query = x[0].between(big, big + 4) & (y[0] > big + 2) & (y[0] < big + 4)
    assert lp.verify(network, query.with_integers(x[0])).status == "unknown"


def test_a_rounded_input_is_one_value_to_the_model_and_to_the_query():
    assert lp.verify(identity(torch.float32), "x[0] = 0.1 and y[0] > x[0]").status == "unsat"


def near_the_top(network, lower, upper):
    """Just past the highest sampled outputs, so that the search has to split."""
    samples = np.random.default_rng(0).uniform(lower, upper, (300, len(lower)))
    values, y = network(samples), lp.outputs(network)
    top = values.max(0) + 0.02 * np.ptp(values, axis=0)
    return lp.inputs(network).between(lower, upper) & ((y[0] >= top[0]) | (y[1] >= top[1]))


def test_a_few_free_inputs_among_very_many():
    network, upper = imported(mlp(30_000, 12, 12, 2)), np.zeros(30_000)
    upper[:6] = 200
    result = lp.verify(network, near_the_top(network, -upper, upper), attack=False)
    assert result.status == "sat"


def test_narrow_inputs_beside_a_large_one_are_still_split():
    module = mlp(3, 25, 25, 25, 2, dtype=torch.float64)
    plain = imported(module)
    expected = lp.verify(plain, near_the_top(plain, np.array([0, -9, -9]), np.array([0, 9, 9])))
    module[0].weight.data *= torch.tensor([0, 2**30, 2**30])
    upper = np.array([2**30, 9 / 2**30, 9 / 2**30])
    network = imported(module)
    result = lp.verify(network, near_the_top(network, upper * [1, -1, -1], upper))
    assert result.status == expected.status
    assert result.stats.subproblems <= 2 * expected.stats.subproblems


@pytest.mark.parametrize("strategy", ["inputs", "neurons"])
def test_torchs_default_dtype_does_not_matter(strategy):
    network = imported(mlp(4, 20, 20, 2))
    query = lp.inputs(network).between(-9, 9) & (lp.outputs(network)[0] >= 3)
    expected = lp.verify(network, query, strategy=strategy)
    torch.set_default_dtype(torch.float64)
    try:
        assert lp.verify(network, query, strategy=strategy).status == expected.status == "unsat"
    finally:
        torch.set_default_dtype(torch.float32)
