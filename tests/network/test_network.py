import weakref
from pathlib import Path

import numpy as np
import pytest

from layerproof.errors import ModelError
from layerproof.network import Affine, Network, Relu
from layerproof.network._compare import compared

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


@pytest.fixture
def network():
    added, own = Relu(Affine.source(0, 2), None, (2,)), Relu(-Affine.source(0, 2), "own", (2,))
    return Network("net", (2,), 2, (2,), (added, own), Affine.source(1, 2) + Affine.source(2, 2))


def test_values(network):
    assert [s.tolist() for s in network.sources([[1, -2]])] == [[[1, -2]], [[1, 0]], [[0, 2]]]
    assert network.replay([1, -2]).tolist() == [1, 2]
    assert weakref.ref(network)() is network
    with pytest.raises(ModelError, match="2 numbers each"):
        network.replay([1, 2, 3])


def test_only_the_models_own_layers_are_counted(network):
    assert network.source_of(1) == 2
    for layer in (0, 2):
        with pytest.raises(ModelError, match="layers are 1 to 1"):
            network.source_of(layer)


@pytest.mark.parametrize(
    "original",
    [lambda x: abs(x) * 1.001, lambda x: x, lambda x: abs(x)[:, :1], lambda x: x * np.nan],
)
def test_an_import_that_differs_from_its_model_is_refused(network, original):
    compared(network, abs, np.float32)
    with pytest.raises(ModelError):
        compared(network, original, np.float32)


@pytest.mark.parametrize("name", ["a.onnx", "a.onnx.gz", "a.nnet", "a.pt"])
@pytest.mark.parametrize("content", [None, b"", b"\xff\x00garbage"])
def test_unreadable_files(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=name):
        Network.load(tmp_path / name)


@pytest.mark.skipif(not DATA.is_dir(), reason="the real networks are not in ../shared/data")
def test_real_networks_import():
    paths = [*DATA.glob("nets/*.onnx"), *DATA.glob("nets/*.nnet")]
    for folder in DATA.glob("vnncomp/*/onnx"):
        paths += sorted(folder.rglob("*.onnx"))[:5]
    for path in paths:
        network = Network.load(path)
        exact = network.output.exact and all(layer.pre.exact for layer in network.layers)
        assert exact or path.name == "acasxu_1_1.nnet", path
