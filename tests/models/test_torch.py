"""Tapping a user's module reads the right values and leaves it as it was."""

import contextlib
import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import zoo
from models.zoo import Net, fit, randn, reader, token_mean
from torch import nn
from torch.testing import assert_close

from layerproof.errors import ModelError
from layerproof.models import load_model

TABLE, IMAGES, IDS = randn(6, 5), randn(6, 3, 8, 8), zoo.sentences()


def test_a_layer_is_read_before_a_relu_overwrites_it():
    model = zoo.cnn().eval()
    _, (before, after) = reader(model, IMAGES, ["1", "2"])(IMAGES)
    assert_close(before, model[:2](IMAGES))
    assert_close(after, before.relu())


def test_each_call_of_a_module_is_a_layer():
    twice = nn.Linear(5, 5)
    model = nn.Sequential(twice, nn.Tanh(), twice, nn.Linear(5, 3))
    _, readings = reader(model, TABLE, ["0", "0#2", "0#2:input"])(TABLE)
    assert_close(readings, [model[:depth](TABLE) for depth in (1, 2, 3)])


def test_a_layer_that_returns_a_dict():
    inner = Net(lambda net, x: {"ids": x.long(), "features": net.fc(x)}, fc=nn.Linear(5, 4))
    model = Net(lambda net, x: net.fc(net.inner(x)["features"]), inner=inner, fc=nn.Linear(4, 3))
    assert_close(reader(model, TABLE, ["inner"])(TABLE)[1], [inner.fc(TABLE)])


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers(kind, batch_first, packed):
    model = zoo.recurrent(kind, batch_first, packed)
    _, (means,) = reader(model, IDS, ["rnn"], token_mean)(IDS)
    assert_close(means, torch.stack([model.rnn(model.embed(s[s != 0]))[0].mean(0) for s in IDS]))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("form", ["dict", "tuple", "padding_idx"])
@pytest.mark.parametrize("options", [{}, {"norm_first": True}, {"batch_first": False}])
def test_a_sentence_is_judged_apart_from_padding_and_neighbours(options, form, left):
    def batch(ids):
        if form == "padding_idx":
            return ids
        mask = (ids != 0).long()
        return (ids, mask) if form == "tuple" else {"input_ids": ids, "attention_mask": mask}

    model = zoo.Encoder(0 if form == "padding_idx" else None, **options).eval()
    ids = IDS.flip(1) if left else IDS
    layers = ["embed", "encoder.layers.0.self_attn", "encoder.layers.0.norm1", "encoder.layers.0"]
    for names in (None, [*layers, "encoder"]):
        read = reader(model, batch(ids), names, token_mean)
        logits, readings = read(batch(ids[1:]))
        alone = read(batch(ids[1][ids[1] != 0][None]))
        assert_close(alone, (logits[:1], [reading[:1] for reading in readings]))
        assert_close(logits, model(ids[1:]))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_guard_of_dict_batches():
    rows = [{"input_ids": s, "attention_mask": s != 0, "index": 0} for s in zoo.sentences(40)]
    loader = torch.utils.data.DataLoader(rows, batch_size=16)
    guard = fit(zoo.Encoder(), loader, method="dissector")
    batch = next(iter(loader))
    alone = {"input_ids": batch["input_ids"][1:2, :3], "attention_mask": torch.ones(1, 3)}
    assert_close(guard(alone).profile[0], guard(batch).profile[1], atol=1e-4, rtol=1e-3)


def snapshot(model):
    parts = [(m.training, [*m._forward_hooks], [*m._forward_pre_hooks]) for m in model.modules()]
    return parts, {name: value.tolist() for name, value in model.state_dict().items()}


def test_a_model_in_train_mode_is_left_as_it_was_even_if_it_raises():
    model = zoo.cnn()
    model[4].eval()
    model[0].register_forward_hook(lambda *_: None)
    before, expected = snapshot(model), copy.deepcopy(model).eval()(IMAGES)
    guard = fit(model, IMAGES, method="dissector")
    assert_close(guard(IMAGES).logits, expected)
    with pytest.raises(ModelError, match=r"failed on float32 of shape \(6, 3, 4, 4\)"):
        guard(IMAGES[..., :4, :4])
    with pytest.raises(ModelError, match="failed on"):
        fit(model, IMAGES[..., :4, :4])
    assert snapshot(model) == before
    assert all(parameter.grad is None for parameter in model.parameters())


def compile_in_place(model):
    model.compile(backend="eager")
    return model


def compile_a_part(model):
    model.b = torch.compile(model.b, backend="eager")
    return model


def compile_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: torch.compile(model, backend="eager"),
        lambda model: torch.compile(nn.DataParallel(model), backend="eager"),
        lambda model: nn.DataParallel(compile_forward(model)),
        compile_in_place,
        compile_a_part,
        compile_forward,
    ],
)
def test_wrapped_models_that_have_already_run(wrap):
    plain = zoo.functional_mlp().eval()
    model = wrap(copy.deepcopy(plain))
    with torch.no_grad():
        model(TABLE)
    assert zoo.stages(model, TABLE) == zoo.stages(plain, TABLE)
    names = ["a", "b", "c:input"]
    assert_close(reader(model, TABLE, names)(TABLE), reader(plain, TABLE, names)(TABLE))
    assert load_model(model).fingerprint() == load_model(plain).fingerprint()


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_torchscript_is_refused():
    with pytest.raises(ModelError, match="TorchScript"):
        fit(torch.jit.trace(zoo.mlp(), TABLE), TABLE)


def test_a_layer_that_did_not_run():
    def run(net, x):
        return net.b(net.a(x) if x.shape[0] < 5 else x)

    read = reader(Net(run, a=nn.Linear(5, 5), b=nn.Linear(5, 3)), TABLE)
    with pytest.raises(ModelError, match="'a' did not run"):
        read(TABLE)


@pytest.mark.parametrize("training", [False, True])
def test_threads_get_their_own_results(training):
    model = zoo.cnn().train(training)
    before, guard = snapshot(model), fit(model, IMAGES, method="dissector")
    batches = [IMAGES[:2], IMAGES[1:]]
    expected = [guard(x).profile for x in batches]
    meeting = threading.Barrier(2, timeout=10)

    def meet(*_):
        meeting.wait()

    with model[3].register_forward_hook(meet), ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda x: [guard(x).profile for _ in range(30)], batches))
    assert_close(results, [[profile] * 30 for profile in expected])
    assert snapshot(model) == before


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_precisions(dtype):
    model = zoo.cnn().to(dtype).eval()
    verdict = fit(model, IMAGES, method="dissector")(IMAGES)
    assert_close(verdict.logits, model(IMAGES.to(dtype)).float())
    assert verdict.score.isfinite().all()


def test_autocast_does_not_reach_the_model():
    model = zoo.mlp()
    read, expected = reader(model, TABLE), model(TABLE)
    with torch.autocast("cpu"):
        logits, _ = read(TABLE)
    assert_close(logits, expected)
    assert not logits.requires_grad


@pytest.mark.parametrize("wrap", [compile_in_place, compile_forward])
def test_a_model_compiled_after_fitting_never_gives_a_stale_reading(wrap):
    model = zoo.functional_mlp().eval()
    read = reader(model, TABLE)
    expected = read(TABLE)
    with torch.no_grad():
        wrap(model)(TABLE)
        for _ in range(3):
            with contextlib.suppress(ModelError):
                assert_close(read(TABLE), expected)
