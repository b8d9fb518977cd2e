import os
import sys

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

from layerproof.errors import LayerproofError, ModelError
from layerproof.models import load_model

SOURCE = """
from torch import nn
def build(): return nn.Sequential(nn.Linear(5, 3))
def lazy(): return nn.Sequential(nn.LazyLinear(3))
def sized(width): return nn.Linear(width, 3)
def nothing(): pass
built = build()
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_package").mkdir()
    for name in ("net.py", "own_package/net.py"):
        (tmp_path / name).write_text(SOURCE)


@pytest.fixture
def trained():
    return nn.Sequential(nn.Linear(5, 3))


@pytest.mark.parametrize(
    "reference", ["net.py:build", "net.py:built", "net.py:lazy", "own_package.net:build"]
)
def test_factories(reference, trained):
    safetensors.torch.save_file(trained.state_dict(), "w.safetensors")
    assert load_model(reference, "w.safetensors").fingerprint() == load_model(trained).fingerprint()


@pytest.mark.parametrize(
    "saved",
    [
        lambda model: model.state_dict(),
        lambda model: {"epoch": 3, "state_dict": model.state_dict()},
        lambda model: {"model_state_dict": nn.DataParallel(model).state_dict()},
        lambda model: {"net": model.state_dict(), "optimizer": {"state": {}}, "accuracy": 0.9},
        lambda model: {f"_orig_mod.module.{k}": v for k, v in model.state_dict().items()},
        lambda model: {"state_dict": {f"model.{k}": v for k, v in model.state_dict().items()}},
    ],
)
def test_checkpoints(saved, trained):
    torch.save(saved(trained), "w.pt")
    assert_close(load_model("net.py:build", "w.pt").module.state_dict(), trained.state_dict())


class Marker:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda model, path: torch.save(model, path), "not a file of plain weights"),
        (lambda model, path: torch.save({"model": Marker()}, path), "not a file of plain weights"),
        (lambda model, path: torch.jit.trace(model, torch.ones(5)).save(path), "TorchScript"),
        (lambda model, path: path.write_bytes(b"garbage"), "not a file of plain weights"),
        (lambda model, path: torch.save(torch.ones(2), path), "holds a Tensor"),
        (lambda model, path: torch.save({"0.bias": torch.ones(3)}, path), r"do not fit.*0\.weight"),
        (lambda model, path: torch.save({"0.bias": torch.ones(4)}, path), "size mismatch"),
        (lambda model, path: None, "no such file"),
    ],
)
def test_bad_weights(write, message, trained, tmp_path):
    write(trained, tmp_path / "w.pt")
    with pytest.raises(ModelError, match=rf"w\.pt: .*{message}"):
        load_model("net.py:build", "w.pt")
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("net.pt2", r"can run code.*torch\.onnx\.export"),
        ("net.pkl", "can run code"),
        ("net.PTH", "--weights"),
        ("net.keras", "convert it to ONNX"),
        ("net.py", r"file\.py:factory"),
        ("resnet50", "a model is"),
        ("net.onnx", "no such file"),
        ("net.py:absent", "no function or class called 'absent'"),
        ("net.py:sized", "calling it failed.*width"),
        ("net.py:nothing", "NoneType, not a torch module"),
        ("net.py:lazy", "no weights yet"),
        ("hf:timm/resnet18.a1_in1k", r"timm\.create_model"),
        (r"C:\nets\net.py:build", r"C:\\nets\\net\.py: no such file"),
        (r"C:\nets\net.onnx", r"net\.onnx: no such file"),
        (r"C:\nets\net.pt", "--weights"),
        (r"C:\nets\saved_model", "a model is"),
    ],
)
def test_bad_references(reference, message):
    with pytest.raises(LayerproofError, match=message):
        load_model(reference)


@pytest.mark.skipif(os.name == "nt", reason="stands in for a drive letter")
def test_a_colon_in_the_path(tmp_path):
    (tmp_path / "C:").mkdir()
    (tmp_path / "C:/net.py").write_text(SOURCE)
    assert load_model("C:/net.py:build").module[0].in_features == 5


def test_weights_need_a_factory(trained):
    with pytest.raises(ModelError, match="--weights goes with"):
        load_model(trained, "w.pt")
