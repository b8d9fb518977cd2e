import copy

import pytest
import torch
from models import zoo
from torch import nn
from torch.testing import assert_close

import layerproof as lp
from layerproof.errors import LayerproofError, ModelError
from layerproof.models import load_model

X = zoo.randn(6, 3, 8, 8)


def train(model, **options):
    model.eval()(X).sum().backward()
    torch.optim.Adam(model.parameters(), **options).step()


CHANGES = {
    "trained": train,
    "trained by a fused optimiser": lambda model: train(model, fused=True),
    "statistics": lambda model: model.train()(X),
    "loaded": lambda model: model.load_state_dict(zoo.cnn().state_dict()),
    "assigned": lambda model: model.load_state_dict(zoo.cnn().state_dict(), assign=True),
    "new parameter": lambda model: setattr(model[8], "bias", nn.Parameter(torch.ones(3))),
    "new head": lambda model: setattr(model, "8", nn.Linear(5, 3)),
    "float64": nn.Module.double,
    "bfloat16": nn.Module.bfloat16,
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_weights_are_refused(change, tmp_path):
    model = zoo.cnn()
    guard = zoo.fit(model, X)
    guard.save(tmp_path / "guard")
    CHANGES[change](model)
    for _ in range(2):
        with pytest.raises(ModelError, match="have changed"):
            guard(X)
    with pytest.raises(LayerproofError, match="weights"):
        lp.Guard.load(tmp_path / "guard", model)


@pytest.mark.parametrize("assign", [False, True])
def test_equal_weights_are_accepted_and_still_watched(assign):
    model = zoo.cnn()
    twin, guard = copy.deepcopy(model), zoo.fit(model, X)
    assert load_model(twin).fingerprint() == load_model(model).fingerprint()
    expected = guard(X).score
    model.load_state_dict(twin.state_dict(), assign=assign)
    assert_close(guard(X).score, expected)
    train(model)
    with pytest.raises(ModelError, match="have changed"):
        guard(X)


def test_a_model_built_in_inference_mode():
    with torch.inference_mode():
        model = zoo.cnn().eval()
        assert_close(zoo.fit(model, X)(X).logits, model(X))
