import json
from pathlib import Path

import numpy as np
import pytest
from toys import blobs

SOURCE = """
import torch
from toys import blob_model as model

def two_faced(x):
    return torch.where(x > 3, -x, x) if torch.compiler.is_exporting() else x
"""
EXPORT = "guard export net.py:model --guard guard -o guarded.onnx"


@pytest.fixture
def fit(run):
    Path("net.py").write_text(SOURCE)
    x, y = blobs(200, 0)
    np.savez("data.npz", x=x, y=y)
    return lambda options="": run(f"guard fit net.py:model --train data.npz -o guard {options}")


def test_export_with_a_check(run, fit):
    fit("--method msp")
    said = run(f"{EXPORT} --check data.npz").out
    assert "Input input: float32 (batch, 6)" in said
    assert "The same decisions as Python on 200 rows." in said
    assert json.loads(run(f"{EXPORT} --json").out)["size"] == Path("guarded.onnx").stat().st_size
    assert "one of the inputs" in run(f"{EXPORT} -o data.npz --check data.npz", 2).err
    assert "missing.npz" in run(f"{EXPORT} --check missing.npz", 2).err


def test_a_disagreement_fails_and_writes_nothing(run, fit):
    fit("--method msp --transform net.py:two_faced")
    result = run(f"{EXPORT} --transform net.py:two_faced --check data.npz --json", 1)
    assert json.loads(result.out)["agreement"]["disagreements"] > 10
    assert "nothing was written" in result.err
    assert not Path("guarded.onnx").exists()
