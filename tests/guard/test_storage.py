import copy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from toys import blobs, mlp

import layerproof as lp

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "guard.safetensors"


def test_a_loaded_guard_is_the_same_guard(guard, model, path):
    guard.save(path)
    loaded, x = lp.Guard.load(path, copy.deepcopy(model)), blobs(200, 3)[0]
    assert loaded.summary == guard.summary
    assert torch.equal(loaded(x).score, guard(x).score)
    assert loaded(x).reason == guard(x).reason


@pytest.mark.parametrize("change", [torch.nn.Module.double, lambda m: m[0].bias.data.add_(1e-4)])
def test_other_weights_or_precision_are_refused(guard, model, path, change):
    guard.save(path)
    change(other := copy.deepcopy(model))
    with pytest.raises(lp.LayerproofError, match="other weights, or another precision"):
        lp.Guard.load(path, other)


def test_the_same_weights_in_other_code_are_refused(guard, model, path):
    guard.save(path)
    other = copy.deepcopy(model)
    other[1] = torch.nn.Tanh()
    with pytest.raises(lp.LayerproofError, match="the model gives other results"):
        lp.Guard.load(path, other)


def test_the_transform_must_be_given_again_and_be_the_same(model, path):
    x, y = blobs(200, 0)
    guard = lp.Guard.fit(model, (x * 10, y), transform=lambda x: x / 10)
    guard.save(path)
    with pytest.raises(lp.LayerproofError, match="give --transform"):
        lp.Guard.load(path, model)
    with pytest.raises(lp.LayerproofError, match="the transform gives other results"):
        lp.Guard.load(path, model, transform=lambda x: x / 11)
    loaded = lp.Guard.load(path, model, transform=lambda x: x / 10)
    assert torch.equal(loaded(x * 10).score, guard(x * 10).score)


def test_own_views_must_be_given_again_and_built_in_ones_need_not(digits_model, digits, path):
    def dim(x):
        return x * 0.9

    guard = lp.Guard.fit(digits_model, digits["train"], digits["calibration"], views=["shift", dim])
    guard.save(path)
    with pytest.raises(lp.LayerproofError, match="views of your own: dim"):
        lp.Guard.load(path, digits_model)
    with pytest.raises(lp.LayerproofError, match="view 2 gives other results"):
        lp.Guard.load(path, digits_model, views=lambda x: x * 0.5)
    x = digits["test"][0]
    assert torch.equal(lp.Guard.load(path, digits_model, views=dim)(x).score, guard(x).score)


def test_stored_preprocessing_is_applied_and_not_applied_twice(digits_model, digits, path):
    options, x = lp.Preprocessing(mean=(0.4,), std=(0.2,)), torch.tensor(digits["test"][0])
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), digits_model)
    torch.nn.init.constant_(model[0].weight, 0.2)
    torch.nn.init.constant_(model[0].bias, 0.4)
    lp.Guard.fit(model, digits["train"], preprocessing=options, method="msp").save(path)
    guard, expected = lp.Guard.load(path, model), digits_model(x[:, None] / 255)
    assert torch.allclose(guard(x).logits, expected, atol=1e-3)
    assert torch.allclose(guard(x[:, None] / 255).logits, expected, atol=1e-3)
    with pytest.raises(lp.LayerproofError, match=r"far outside \[0, 1\]"):
        guard((x[:, None] / 255 - 0.4) / 0.2)


def test_a_changed_transform_is_noticed_beside_one_large_feature(model, path):
    (x, y), mean = blobs(200, 0), torch.tensor([0, 0, 0, 0, 0, 2000])
    lp.Guard.fit(model, (x + mean, y), transform=lambda x: x - mean, method="msp").save(path)
    with pytest.raises(lp.LayerproofError, match="the transform gives other results"):
        lp.Guard.load(path, model, transform=lambda x: (x - mean)[:, [1, 0, 2, 3, 4, 5]])


def test_a_changed_transform_of_dict_batches_is_noticed(model, path):
    x, y = blobs(200, 0)
    lp.Guard.fit(model, ({"a": x}, y), transform=lambda batch: batch["a"], method="msp").save(path)
    assert lp.Guard.load(path, model, transform=lambda b: b["a"])({"a": x}).accepted.any()
    with pytest.raises(lp.LayerproofError, match="the transform gives other results"):
        lp.Guard.load(path, model, transform=lambda batch: -batch["a"])


def test_a_random_transform_is_known_by_its_name(model, path):
    def jitter(x):
        return x + 0.1 * torch.randn_like(x)

    lp.Guard.fit(model, blobs(200, 0), transform=jitter, method="msp").save(path)
    assert lp.Guard.load(path, model, transform=jitter).summary.method == "msp"
    with pytest.raises(lp.LayerproofError, match="transform jitter, not neg"):
        lp.Guard.load(path, model, transform=torch.neg)


@pytest.mark.parametrize("method", ["learned", "dissector", "msp"])
def test_files_of_format_version_1_open_and_score_as_they_did(method):
    """The fixtures were written by the first release. They must never be regenerated."""
    stored, model = load_file(FIXTURES / "v1-model-and-results.safetensors"), mlp()
    model.load_state_dict({name: stored[name] for name in model.state_dict()})
    guard = lp.Guard.load(FIXTURES / f"v1-{method}.safetensors", model)
    verdict = guard(stored["x"])
    assert torch.allclose(verdict.score, stored[f"{method}.score"], atol=1e-4)
    assert torch.equal(verdict.accepted, stored[f"{method}.accepted"])
    assert (guard.guarantee.max_error, guard.classes.names) == (0.03, ("a", "b", "c"))
