import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import zoo
from torch import nn
from torch.testing import assert_close
from toys import blobs

import layerproof as lp

X = blobs(200, 3)[0]
X[2, 1], X[5, 0] = torch.nan, torch.inf


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def own(model):
    """A model in train mode that a test may change, and its guard."""
    model = nn.Sequential(*copy.deepcopy(model), nn.Dropout(0.5)).train()
    return model, lp.Guard.fit(model, blobs(200, 0), threshold=0.8)


def compiled(module, **options):
    return torch.compile(module, **{"backend": "aot_eager", "fullgraph": True, **options})


def assert_same(found, expected):
    assert isinstance(found, lp.Verdict)
    assert_close(found.score, expected.score, atol=1e-4, rtol=1e-4)
    assert_close(found.profile, expected.profile, equal_nan=True)
    assert (found.reason, found.layers) == (expected.reason, expected.layers)


def condition(model):
    return [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()]


def test_every_method_compiles(guard):
    run = compiled(guard, fullgraph=guard._traceable)
    assert_same(run(X[:20]), guard(X[:20]))


def test_every_method_is_exported_or_refused(guard):
    if not guard._traceable:
        with pytest.raises(lp.LayerproofError, match="cannot trace"):
            torch.export.export(guard, (X,))
        return
    program = torch.export.export(guard, (X[:4],), dynamic_shapes=({0: torch.export.Dim("n")},))
    torch.export.save(program, stored := io.BytesIO())
    run, expected = torch.export.load(stored).module(), guard(X)
    assert_same(run(X), expected)
    with torch.autocast("cpu"):
        assert_same(run(X), expected)


def test_autocast_changes_nothing(guard):
    expected = guard(X)
    with torch.autocast("cpu"):
        found = guard(X)
    assert torch.equal(found.score, expected.score)
    assert found.reason == expected.reason


def test_autocast_does_not_reach_a_fit(model):
    with torch.autocast("cpu"):
        guard = lp.Guard.fit(model, blobs(200, 0), blobs(300, 1))
    assert torch.equal(guard(X).score, lp.Guard.fit(model, blobs(200, 0), blobs(300, 1))(X).score)


def test_compiled_code_takes_other_batches_threads_and_autocast(own):
    model, guard = own
    before, run, batches = condition(model), compiled(guard, dynamic=True), [X[:7], X[3:], X[:40]]
    run(X[:7])
    with ThreadPoolExecutor(2) as pool:
        for found, x in zip(pool.map(run, batches * 3), batches * 3, strict=True):
            assert_same(found, guard(x))
    expected = guard(X)
    with torch.autocast("cpu"):
        assert_same(run(X), expected)
    assert condition(model) == before


def test_changed_weights_are_refused_when_compiled_or_exported(own):
    model, guard = own
    run = compiled(guard)
    run(X)
    with torch.no_grad():
        model[0].weight.mul_(2)
    for call in (lambda: run(X), lambda: torch.export.export(guard, (X,))):
        with pytest.raises(lp.LayerproofError, match="have changed"):
            call()


def test_a_guard_inside_another_module(own):
    model, guard = own

    class Service(nn.Module):
        def __init__(self):
            super().__init__()
            self.guard = guard

        def forward(self, x):
            verdict = self.guard(x)
            return torch.where(verdict.accepted, verdict.prediction, -1)

    before, service = condition(model), Service().eval().to("cpu").float().requires_grad_(False)
    expected = service(X)
    assert expected.unique().tolist() == [-1, 0, 1, 2]
    exported = torch.export.export(service, (X,)).module()
    for run in (compiled(service), copy.deepcopy(service), exported):
        assert torch.equal(run(X), expected)
    assert condition(model) == before
    assert all(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize(
    "cast",
    [nn.Module.half, nn.Module.double, lambda g: nn.Sequential(g).to("cpu", torch.bfloat16)],
)
def test_a_cast_is_refused_and_changes_nothing(own, cast):
    _, guard = own
    expected = guard(X)
    with pytest.raises(lp.LayerproofError, match="cannot be cast"):
        cast(guard)
    assert_same(guard(X), expected)


def test_a_move_takes_the_model_and_the_probes_along(own):
    model, guard = own
    assert guard.to("meta") is guard
    assert model[0].weight.is_meta
    assert guard(X).accepted.is_meta


def test_a_model_that_branches_on_values_compiles_in_parts(model):
    def run(net, x):
        return net.head(net.body(x) if x.sum() < 1e9 else net.body(-x))

    guard = lp.Guard.fit(zoo.Net(run, body=model[:3], head=model[3:]), blobs(200, 0))
    in_parts = compiled(guard, fullgraph=False, backend="eager")
    for x in (X[10:20], X[20:30], X[10:20].numpy()):
        assert_same(in_parts(x), guard(x))


def test_images_with_stored_scaling_and_a_view(digits, digits_model):
    options = {"preprocessing": lp.Preprocessing(std=(0.9,)), "views": "shift"}
    guard = lp.Guard.fit(digits_model, digits["train"], digits["calibration"], **options)
    x = torch.tensor(digits["test"][0][:9])
    assert_same(compiled(guard)(x), guard(x))
    assert_same(torch.export.export(guard, (x / 255,)).module()(x / 255), guard(x))
