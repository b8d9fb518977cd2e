"""What users hold reaches the model in the form that it takes."""

import numpy as np
import pytest
import torch
from models import zoo
from models.zoo import fit, randn
from PIL import Image
from torch import nn
from torch.testing import assert_close

from layerproof.data import Preprocessing, to_pil
from layerproof.errors import DataError, LayerproofError

COLOUR = (randn(6, 3, 8, 8).sigmoid() * 255).byte()
GREY, TABLE = COLOUR[:, :1], randn(6, 5)


@pytest.fixture
def folder(tmp_path):
    for at, image in enumerate(to_pil(COLOUR)):
        image.save(tmp_path / f"{at}.png")
    return tmp_path


@pytest.mark.parametrize(
    ("build", "given", "wanted"),
    [
        (zoo.cnn, COLOUR, COLOUR),
        (zoo.cnn, COLOUR.permute(0, 2, 3, 1).numpy(), COLOUR),
        (zoo.cnn, GREY[:, 0], GREY.expand(-1, 3, -1, -1)),
        (lambda: zoo.cnn(1), GREY[:, 0], GREY),
        (lambda: zoo.cnn(1), GREY.expand(-1, 3, -1, -1), GREY),
        (lambda: zoo.mlp(64), GREY[:, 0], GREY.flatten(1)),
        (lambda: zoo.mlp(192), COLOUR, COLOUR.flatten(1)),
    ],
)
@pytest.mark.parametrize("floats", [False, True])
def test_images_are_arranged_for_the_model(build, given, wanted, floats):
    model, given = build().eval(), given / 255 if floats else given
    assert_close(fit(model, given)(given).logits, model(wanted / 255))


def test_normalisation_is_applied_to_bytes_and_floats_alike():
    model = zoo.cnn().eval()
    guard = fit(model, COLOUR, preprocessing=Preprocessing(mean=(0.5,), std=(0.1,)))
    normalised = (COLOUR / 255 - 0.5) / 0.1
    for given in (COLOUR, COLOUR / 255, to_pil(COLOUR)):
        assert_close(guard(given).logits, model(normalised))
    with pytest.raises(DataError, match=r"outside \[0, 1\]"):
        guard(normalised)


def test_fitted_on_unit_floats_and_scored_on_files(folder):
    guard = fit(zoo.cnn(), COLOUR / 255)
    scores = [row.score for row in guard.score(folder)]
    assert scores == pytest.approx(guard(COLOUR / 255).score.tolist(), abs=1e-5)


def test_fitted_on_normalised_floats_and_scored_on_files(folder):
    with pytest.raises(DataError, match="scaling is unknown"):
        list(fit(zoo.cnn(), COLOUR / 64 - 2).score(folder))


@pytest.mark.parametrize(
    "transform",
    [
        lambda image: torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1) / -255 + 1,
        lambda image: 1 - np.asarray(image.convert("RGB")).transpose(2, 0, 1) / 255,
        lambda image: image.point(lambda value: 255 - value),
        lambda batch: batch.neg_().add_(1),
        lambda batch: 1 - batch,
    ],
)
def test_transforms_of_an_image_or_a_batch(transform, folder):
    model = zoo.cnn().eval()
    guard = fit(model, folder, transform=transform)
    assert_close(guard(COLOUR).logits, model(1 - COLOUR / 255))


def test_a_transform_leaves_the_data_alone_and_its_failure_is_named():
    model, x = zoo.mlp(), TABLE.clone()
    assert_close(fit(model, x, transform=lambda x: x.mul_(2))(x).logits, model(2 * TABLE))
    assert_close(x, TABLE)
    with pytest.raises(DataError, match="transform failed with ZeroDivisionError"):
        fit(model, x, transform=lambda x: 1 / 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int32, np.uint8, bool])
def test_tables_of_any_type(dtype):
    model, x = zoo.mlp(), (TABLE.abs() * 2).numpy().astype(dtype)
    guard = fit(model, x)
    assert_close(guard(x).logits, model(torch.tensor(x).float()))
    assert_close(guard(TABLE).logits, model(TABLE))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.int16, torch.uint8])
def test_token_ids_of_any_type(dtype):
    model, ids = zoo.recurrent(), zoo.sentences()
    guard = fit(model, ids.to(dtype))
    assert_close(guard(ids.to(dtype)).logits, model(ids))
    with pytest.raises(DataError, match="fractions"):
        guard(ids + 0.5)


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = zoo.mlp(6)

    def forward(self, x, age):
        return self.body(torch.cat([x, age[:, None]], 1))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize(
    ("build", "x", "form"),
    [
        (zoo.mlp, TABLE, lambda x: x),
        (zoo.cnn, COLOUR / 255, lambda x: x),
        (zoo.recurrent, zoo.sentences().float(), lambda x: x),
        (Pair, TABLE, lambda x: {"x": TABLE, "age": x[:, 0]}),
    ],
)
def test_a_row_that_is_not_finite_is_rejected_alone(build, x, form, bad):
    guard, spoilt = fit(build(), form(x)), x.clone()
    spoilt[2, 0] = bad
    verdict, others = guard(form(spoilt)), [0, 1, 3, 4, 5]
    assert verdict.reason[2] == "not finite"
    assert_close(verdict.score[others], guard(form(x)).score[others])


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (TABLE[:, :4], {}, r"failed on float32 of shape \(\d, 4\)"),
        (TABLE[:, :4].long(), {}, "shapes cannot be multiplied"),
        (COLOUR, {}, "--resize"),
        (["some", "text"], {}, "this is text"),
        (TABLE, {"preprocessing": Preprocessing(resize=4)}, "apply to images"),
    ],
)
def test_data_that_does_not_suit_the_model(x, options, message):
    with pytest.raises(LayerproofError, match=message):
        fit(zoo.mlp(), x, **options)


def test_a_timm_model_brings_its_preprocessing():
    model = zoo.cnn().eval()
    model.pretrained_cfg = {
        "input_size": (3, 8, 8),
        "crop_pct": 0.8,
        "interpolation": "bicubic",
        "mean": (0.4, 0.5, 0.6),
        "std": (0.2, 0.2, 0.2),
    }
    pixels = (randn(2, 20, 40, 3).sigmoid() * 255).byte()
    crops = [i.resize((20, 10), Image.BICUBIC).crop((6, 1, 14, 9)) for i in to_pil(pixels)]
    wanted = (torch.tensor(np.array(crops)) / 255 - torch.tensor([0.4, 0.5, 0.6])) / 0.2
    assert_close(fit(model, pixels)(pixels).logits, model(wanted.permute(0, 3, 1, 2)))
    with pytest.raises(DataError, match="its own preprocessing"):
        fit(model, pixels, preprocessing=Preprocessing(resize=8))
