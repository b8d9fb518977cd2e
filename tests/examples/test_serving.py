import runpy
from pathlib import Path

import pytest
import torch
from fastapi.testclient import TestClient

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/serving/app.py"))


@pytest.fixture(scope="module")
def client():
    return TestClient(EXAMPLE["digits_app"]())


def test_the_larger_model_mends_what_the_guard_rejects(client):
    train, _, (x, y) = EXAMPLE["digits"]()
    answer = client.post("/predict", json={"images": x.tolist()}).json()
    digits = torch.tensor(answer["digits"])
    small, large = (EXAMPLE["trained"](width, *train)(x).argmax(1) for width in (8, 256))
    assert ((digits == small) | (digits == large)).all()
    assert 0 < (digits != small).sum() <= answer["fallbacks"] < len(y) / 2
    assert (digits == y).sum() > (small == y).sum()


@pytest.mark.parametrize("images", [[], [[0.5] * 63], [[16] * 64]])
def test_a_bad_request_is_refused(client, images):
    assert client.post("/predict", json={"images": images}).status_code == 422
