import random

import numpy as np
import pytest
import torch
from torch import nn
from toys import blobs

import layerproof as lp

DEPENDS = "result depends on the others in its batch \\(its"
TRAIN, HELD_OUT = blobs(100, 0), blobs(200, 1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    random.seed(0)


def fit(model, calibration=HELD_OUT, train=TRAIN, **options):
    options.setdefault("method", None if "views" in options else "msp")
    return lp.Guard.fit(model, train, calibration, max_error=0.2, **options)


def centred(x):
    return x - x.mean(0)


def single_rows():
    return ((x[None], y[None]) for x, y in zip(*HELD_OUT, strict=True))


def starting_with(value):
    x, y = HELD_OUT
    return torch.cat([torch.full((8, 6), value), x]), torch.cat([y[:8], y])


SOURCES = {
    "batch_size=1": lambda: {"batch_size": 1},
    "a loader of single rows": lambda: {"calibration": single_rows()},
    "rows that are not finite": lambda: {"calibration": starting_with(torch.nan)},
    "equal rows": lambda: {"calibration": starting_with(0.0)},
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_rows_are_gathered_across_batches(model, source):
    assert fit(model, **source()).guarantee
    with pytest.raises(lp.CertificationError, match=DEPENDS):
        fit(model, transform=lambda x: x + 2 * centred(x), **source())


def test_a_first_batch_with_one_readable_row(model, tmp_path):
    lines = [",".join(map(str, [*x.tolist(), int(y)])) for x, y in zip(*HELD_OUT, strict=True)]
    path = tmp_path / "rows.csv"
    path.write_text("\n".join(["a,b,c,d,e,f,label", lines[0], *["1,,,,,,0"] * 3, *lines[1:]]))
    assert fit(model, path, batch_size=4).guarantee
    with pytest.raises(lp.CertificationError, match=DEPENDS):
        fit(model, path, batch_size=4, transform=lambda x: x + 2 * centred(x))


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x.flip(1) if len(x) == 1 else x,
        lambda x: x + 0.003 * x[:, :1].abs().sum() * torch.eye(6)[0],
        lambda x: centred(x) / x.std(0, correction=0),
    ],
    ids=["only alone", "only in large batches", "not finite alone"],
)
def test_dependence_at_any_size(model, transform):
    with pytest.raises(lp.CertificationError, match=DEPENDS):
        fit(model, transform=transform, batch_size=200)


def test_features_count_where_logits_agree(model):
    class Hidden(nn.Module):
        def __init__(self):
            super().__init__()
            self.model, self.inner = model, nn.Linear(6, 6, bias=False)
            nn.init.eye_(self.inner.weight)

        def forward(self, x):
            return self.model(self.inner(x + x.mean(0)) - x.mean(0))

    with pytest.raises(lp.CertificationError, match=DEPENDS):
        fit(Hidden(), method="dissector", layers="inner")


class Tokens(nn.Module):
    def __init__(self, model, fault):
        super().__init__()
        self.model, self.fault = model, fault

    def forward(self, tokens, attention_mask):
        mask = attention_mask[..., None].float()
        x = (tokens * mask).sum(1) / mask.sum(1)
        if self.fault == "padding":
            x = tokens.mean(1)
        return self.model(x + 2 * centred(x) if self.fault == "mixing" else x)


def ragged(data, size, length):
    batches = []
    for start in range(0, len(data[0]), size):
        x, y = (column[start : start + size] for column in data)
        lengths = torch.tensor([length(start + at) for at in range(len(x))])
        mask = torch.arange(lengths.max()) < lengths[:, None]
        batches.append({"tokens": x[:, None] * mask[..., None], "attention_mask": mask, "label": y})
    return batches


@pytest.mark.parametrize(
    ("size", "length"),
    [(1, lambda row: 7 + row % 5), (1, lambda row: 7 + row), (8, lambda row: 7 + row * 7 % 23)],
    ids=["single rows", "no two alike", "padded"],
)
def test_ragged_batches(model, size, length):
    data = ragged(HELD_OUT, size, length), ragged(TRAIN, size, length)
    assert fit(Tokens(model, None), *data).guarantee
    for fault in ("mixing", "padding"):
        with pytest.raises(lp.CertificationError, match=DEPENDS):
            fit(Tokens(model, fault), *data)


def jitter(x):
    return x + 0.5 * torch.randn_like(x)


def private_jitter(scale):
    generator = np.random.default_rng(0)
    return lambda x: x + scale * torch.from_numpy(generator.normal(size=x.shape)).float()


HARMLESS = {
    "torch": lambda: jitter,
    "python": lambda: lambda x: torch.stack([row * random.uniform(0.5, 1.5) for row in x]),
    "coins": lambda: lambda x: torch.where(torch.rand(len(x), 1) < 0.3, x / 2, x),
    "a private generator": lambda: private_jitter(0.3),
}


@pytest.mark.parametrize("role", ["views", "transform"])
@pytest.mark.parametrize("make", HARMLESS.values(), ids=HARMLESS)
def test_a_draw_for_each_input_is_harmless(model, make, role):
    assert fit(model, **{role: make()}).guarantee


HARMFUL = {
    "companions": (lambda x: jitter(centred(x)), DEPENDS),
    "mixup": (lambda x: 0.7 * x + 0.3 * x[torch.randperm(len(x))], DEPENDS),
    "size": (lambda x: jitter(x * (1 + (len(x) > 1))), DEPENDS),
    "noise by size": (lambda x: x + (len(x) > 1) * torch.randn_like(x), DEPENDS),
    "private": (lambda x, jitter=private_jitter(0.5): jitter(centred(x)), DEPENDS),  # noqa: B008
    "one draw": (lambda x: x + 0.5 * torch.randn(6), "one draw for a whole batch"),
    "partly one draw": (lambda x: jitter(x) + 0.7 * torch.randn(6), "one draw for a whole batch"),
}


@pytest.mark.parametrize("role", ["views", "transform"])
@pytest.mark.parametrize(("function", "message"), HARMFUL.values(), ids=HARMFUL)
def test_randomness_does_not_hide_dependence(model, function, message, role):
    with pytest.raises(lp.CertificationError, match=message):
        fit(model, **{role: function})


def test_one_draw_for_a_batch_of_one_row_is_harmless(model):
    assert fit(model, views=HARMFUL["one draw"][0], batch_size=1).guarantee


def test_strong_randomness_that_cannot_be_repeated_is_refused(model):
    with pytest.raises(lp.CertificationError, match="too random to tell"):
        fit(model, views=private_jitter(5))


def test_a_cap_on_misses_is_a_promise_too(model):
    with pytest.raises(lp.CertificationError, match=DEPENDS):
        lp.Guard.fit(model, TRAIN, HELD_OUT, max_miss={0: 0.3}, batch_size=1, views=centred)
