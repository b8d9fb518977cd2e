import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from toys import blobs, mlp

import layerproof as lp
from layerproof.guard._sketch import Sketch


def test_calibrating_again_is_as_fitting_with_those_rows(guard, model, tmp_path):
    guard.save(tmp_path / "g")
    harder = lp.Guard.load(tmp_path / "g", model).calibrate(blobs(3000, 2, distance=2.3))
    again, x = harder.calibrate(blobs(3000, 1)), blobs(500, 3)[0]
    assert harder.guarantee.max_error == guard.guarantee.max_error
    assert harder.threshold != guard.threshold
    assert again.summary == guard.summary
    assert torch.equal(again(x).accepted, guard(x).accepted)
    assert torch.equal(harder(x).profile, guard(x).profile)


def test_a_promise_is_kept_on_the_data_that_it_was_made_again_for(model):
    guard = lp.Guard.fit(model, blobs(600, 0), blobs(3000, 1), max_error=0.04)
    drifted = blobs(20_000, 5, distance=1.8)
    assert guard.evaluate(drifted, batch_size=5000).guard.error > 0.04
    renewed = guard.calibrate(blobs(3000, 2, distance=1.8))
    assert renewed.evaluate(drifted, batch_size=5000).guard.error < 0.04


def test_a_cap_stays_with_its_class_among_numbered_names(model):
    def named(x, y):
        return x, [str(3 - at) for at in y.tolist()]

    options = {"classes": ["3", "2", "1"], "max_miss": {"1": 0.05}}
    guard = lp.Guard.fit(model, named(*blobs(300, 0)), named(*blobs(900, 1)), **options)
    assert guard.calibrate(named(*blobs(900, 2))).guarantee.max_miss == {2: 0.05}


def test_training_rows_are_recognised_long_after_the_fit(model):
    (x, y), (fresh, labels) = blobs(2000, 0), blobs(800, 1)
    guard = lp.Guard.fit(model, (x, y))
    with pytest.raises(lp.CertificationError, match="are training rows"):
        guard.calibrate((torch.cat([fresh, x[:200]]), torch.cat([labels, y[:200]])), max_error=0.05)
    assert guard.calibrate((fresh, labels), max_error=0.05).guarantee.max_error == 0.05


@pytest.mark.parametrize("rows", [1, 100, 100_000])
def test_the_sketch_cannot_tell_that_one_row_was_a_training_row(rows):
    digests = np.random.default_rng(0).integers(0, 2**64, rows + 5000, np.uint64)
    (sketch := Sketch()).add(digests[:rows])
    stored = Sketch(sketch.packed())
    assert stored.overlap(digests[:1]) == stored.overlap(digests[rows:]) == 0
    assert stored.overlap(digests[:rows]) > 0.8 or rows == 1


def test_a_guard_of_format_1_can_be_calibrated_and_says_what_it_cannot_check(request):
    fixtures = request.path.parent / "fixtures"
    stored, model = load_file(fixtures / "v1-model-and-results.safetensors"), mlp()
    model.load_state_dict({name: stored[name] for name in model.state_dict()})
    guard = lp.Guard.load(fixtures / "v1-learned.safetensors", model)
    assert guard.suitability(stored["x"]).estimated_accuracy is None
    renewed = guard.calibrate(blobs(1500, 7))
    assert "no trace of its training rows" in renewed.summary.notes[-1]
    assert renewed.suitability(stored["x"]).estimated_accuracy > 0.8


def test_allowing_repeats_does_not_admit_the_training_set(model):
    guard = lp.Guard.fit(model, blobs(2000, 0))
    with pytest.raises(lp.CertificationError, match="are training rows"):
        guard.calibrate(blobs(2000, 0), max_error=0.05, allow_repeats=True)


def test_rows_that_equal_training_rows_by_chance_can_calibrate_again(model):
    train, held_out = (((x > 1.25) * 2.5, y) for x, y in (blobs(2000, 0), blobs(2000, 1)))
    guard = lp.Guard.fit(model, train)
    assert guard.calibrate(held_out, max_error=0.1, allow_repeats=True).guarantee


def as_files(x, y, folder):
    for at, (image, label) in enumerate(zip(x, y, strict=True)):
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{at}.png")
    return folder


def as_floats(x, y, _):
    return torch.as_tensor(x)[:, None] / 255, y


@pytest.mark.parametrize(
    ("other_form", "options"),
    [
        (as_files, {}),
        (as_floats, {}),
        (as_files, {"transform": lambda image: image.copy()}),
        (as_files, {"transform": lambda x: x.clamp(0, 1)}),
        (as_floats, {"transform": lambda x: x.clamp(0, 1)}),
        (as_floats, {"preprocessing": lp.Preprocessing(resize=9, crop=8)}),
    ],
)
def test_training_images_are_recognised_in_another_form(
    digits_model, digits, tmp_path, other_form, options
):
    x, y = (part[:300] for part in digits["train"])
    again = other_form(x, y, tmp_path)
    guard = lp.Guard.fit(digits_model, (x, y), method="msp", **options)
    with pytest.raises(lp.CertificationError, match="training rows"):
        guard.calibrate(again, max_error=0.2)
    with pytest.raises(lp.CertificationError, match="training rows"):
        lp.Guard.fit(digits_model, (x, y), again, method="msp", max_error=0.2, **options)


def test_training_integers_are_recognised_as_floats_ahead_of_a_transform(model):
    x, y = blobs(600, 0)
    x = (100 * x).long()
    guard = lp.Guard.fit(model, (x, y), method="msp", transform=lambda x: x / 100)
    with pytest.raises(lp.CertificationError, match="training rows"):
        guard.calibrate((x.float(), y), max_error=0.2)
