import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from layerproof.data import Preprocessing, is_images, prepare_images, to_pil
from layerproof.errors import DataError

PIXELS = torch.randint(256, (2, 3, 8, 12), generator=torch.Generator().manual_seed(0)).byte()
SIZES = st.none() | st.integers(1, 16) | st.tuples(st.integers(1, 16), st.integers(1, 16))


def prepare(raw, **options):
    return prepare_images(raw, Preprocessing(**options))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(resize=SIZES, crop=SIZES, channels=st.sampled_from([None, 1, 3]))
def test_files_bytes_and_floats_agree(**options):
    expected = prepare(to_pil(PIXELS), **options)
    assert expected.is_contiguous()
    for pixels in (PIXELS, PIXELS.permute(0, 2, 3, 1)):
        assert torch.equal(prepare(pixels, **options), expected)
        floats = prepare(pixels.double() / 255, **options)
        torch.testing.assert_close(floats, expected, atol=2 / 255, rtol=0)


def test_values_and_layouts():
    x = PIXELS / 255
    normalised = (x - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.5
    assert torch.equal(prepare(PIXELS, mean=(0.1, 0.2, 0.3), std=(0.5,)), normalised)
    assert torch.equal(prepare(PIXELS, crop=(4, 6)), x[:, :, 2:6, 3:9])
    assert prepare(PIXELS, resize=5).shape == (2, 3, 5, 7)
    assert torch.equal(prepare(PIXELS, layout="channels_last"), x.permute(0, 2, 3, 1))
    assert torch.equal(prepare(PIXELS, layout="flat"), x.flatten(1))
    assert torch.equal(prepare(PIXELS[:, 0], layout="plane"), x[:, 0])
    assert torch.equal(prepare(PIXELS[:, 0], channels=3), x[:, [0, 0, 0]])
    assert is_images(PIXELS)
    assert not is_images(x)


def test_the_callers_tensor_is_left_alone():
    x = torch.ones(1, 3, 5, 5)
    prepare(x, mean=(1,))
    assert x.eq(1).all()


def test_mixed_images():
    images = [Image.new("L", (4, 6), 255), Image.new("RGBA", (8, 8), "white")]
    assert torch.equal(prepare(images, resize=4, crop=4), torch.ones(2, 3, 4, 4))
    with pytest.raises(DataError, match="use --resize"):
        prepare(images)
    with pytest.raises(DataError, match="add --crop"):
        prepare(images, resize=4)


@pytest.mark.parametrize(
    "options",
    [{"resize": 0}, {"crop": (2, -1)}, {"std": (0,)}, {"mean": (1, 2)}, {"channels": 2}],
)
def test_bad_options(options):
    with pytest.raises(DataError, match=next(iter(options))):
        Preprocessing(**options)


def test_options_survive_json():
    options = Preprocessing(resize=(3, 4), crop=2, mean=(0.5,), layout="flat")
    assert Preprocessing.model_validate_json(options.model_dump_json()) == options
