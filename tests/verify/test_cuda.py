import numpy as np
import pytest
import torch
from verify.reference import answer, atom, least_worst, network_of, random_layers

from layerproof.verify._search import Settings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def tf32():
    matmul = torch.backends.cuda.matmul
    usual, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    yield
    matmul.fp32_precision = usual


@pytest.mark.usefixtures("tf32")
@pytest.mark.parametrize("strategy", ["inputs", "neurons"])
@pytest.mark.parametrize("seed", range(4))
def test_verdicts_are_right_within_a_gap_that_tf32_cannot_resolve(seed, strategy):
    random = np.random.default_rng(seed)
    layers, rows = random_layers(random, [3, 4, 4, 3]), random.normal(size=(2, 3))
    network, lower, upper = network_of(*layers), [-2] * 3, [2] * 3
    optimum = least_worst(layers, lower, upper, rows)
    for gap, expected in [(-1e-6, "unsat"), (1e-6, "sat")]:
        atoms = [atom(row, optimum + gap) for row in rows]
        result = answer(
            network, lower, upper, atoms, strategy=strategy, attack=False, device="cuda"
        )
        assert result.status == expected


def test_only_a_large_network_goes_to_the_gpu_by_default():
    random = np.random.default_rng(0)
    small, large = (network_of(*random_layers(random, [3, width, 2])) for width in (50, 5000))
    assert (Settings().place(small).type, Settings().place(large).type) == ("cpu", "cuda")
    assert Settings(device="cpu").place(large).type == "cpu"
