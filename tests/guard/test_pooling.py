import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from layerproof.guard._pooling import MAX_WIDTH, Pool
from layerproof.models import Layer


def pool_of(*shape, tokens=False):
    return Pool.of(Layer(name="layer", kind="", shape=shape, tokens=tokens))


@given(st.integers(1, 200), st.integers(1, 20), st.integers(1, 20))
def test_a_grid_is_adaptive_average_pooling(channels, height, width):
    pool, x = pool_of(channels, height, width), torch.rand(2, channels, height, width)
    expected = functional.adaptive_avg_pool2d(x, pool.grid).flatten(1)
    for stored in (x, x.contiguous(memory_format=torch.channels_last)):
        assert torch.allclose(pool.reduce(pool.width, stored, None), expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(2048, 7, 7), (5000,), (3, 3000), (8, 5, 6, 7)])
def test_width_is_capped_and_every_activation_counts(shape):
    pool, x = pool_of(*shape), torch.ones(1, *shape, requires_grad=True)
    features = pool.reduce(pool.width, x, None)
    features.sum().backward()
    assert features.shape[1] <= MAX_WIDTH
    assert (x.grad > 0).all()


def test_padding_is_left_out_of_a_mean_over_tokens():
    x = torch.tensor([[[1.0, 3.0, torch.nan]]])
    mask = torch.tensor([[True, True, False]])
    assert pool_of(1, 3, tokens=True).reduce(2, x, mask).tolist() == [[2, 0]]
