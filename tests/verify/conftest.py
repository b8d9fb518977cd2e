import numpy as np
import pytest
from verify.nets import TOY, dense


@pytest.fixture(scope="session")
def toy_network(tmp_path_factory):
    return dense(tmp_path_factory.mktemp("toy"), TOY)


@pytest.fixture(scope="session")
def identity(tmp_path_factory):
    """y = x for three inputs, in float32, by way of relu(x) - relu(-x)."""
    split = np.vstack([np.eye(3), -np.eye(3)])
    return dense(tmp_path_factory.mktemp("identity"), [split, split.T])
