import os

import numpy as np
import pytest
import torch
from hypothesis import settings
from local_ray import ENVIRONMENT, local_ray
from sklearn.datasets import load_digits
from toys import train

from layerproof.demo.network import network

os.environ.update(ENVIRONMENT)  # Before any test imports Ray.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def ray_address():
    with local_ray() as address:
        yield address


@pytest.fixture(params=["local", "ray"])
def elsewhere(request):
    """The keywords for two workers."""
    address = request.getfixturevalue("ray_address") if request.param == "ray" else None
    return {"workers": 2, "ray": address}


@pytest.fixture(scope="session")
def digits():
    """8-bit digits, split three ways."""
    data = load_digits()
    x, y = (data.images * 15.9).astype(np.uint8), data.target
    parts = np.split(np.random.default_rng(0).permutation(len(y)), [300, 1300])
    return {n: (x[p], y[p]) for n, p in zip(("train", "calibration", "test"), parts, strict=True)}


@pytest.fixture(scope="session")
def digits_model(digits):
    x, y = digits["train"]
    torch.manual_seed(0)
    return train(network(), torch.tensor(x[:, None]) / 255, torch.tensor(y))
