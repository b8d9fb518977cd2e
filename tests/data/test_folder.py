import numpy as np
import pytest
from data.reading import read
from PIL import Image

from layerproof.data import Classes, _decode, open_data
from layerproof.errors import DataError

RED = Image.new("RGB", (4, 2), (255, 0, 0))


def save(root, *names, image=RED, **options):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name, **options)


def test_order_ids_labels_and_stray_files(tmp_path):
    save(tmp_path, "10/a.png", "2/10.png", "2/2.JPG", "2/more/é.png", ".git/a.png", "2/._2.png")
    (tmp_path / "2" / "Thumbs.db").touch()
    (tmp_path / "2" / "loop").symlink_to(tmp_path)
    data = read(tmp_path)
    assert data.ids == ["2/2.JPG", "2/10.png", "2/more/é.png", "10/a.png"]
    classes = Classes.resolve(11, None, [open_data(tmp_path)])
    assert classes.indices(data.labels, "folder").tolist() == [2, 2, 2, 10]


def test_a_flat_folder_has_no_labels_and_an_empty_one_is_refused(tmp_path):
    with pytest.raises(DataError, match="no image files"):
        open_data(tmp_path)
    save(tmp_path, "a.png")
    assert read(tmp_path).labels is None


@pytest.mark.parametrize("batch_pixels", [1, 1000])
def test_unreadable_images_shift_nothing(tmp_path, monkeypatch, batch_pixels):
    monkeypatch.setattr(_decode, "BATCH_PIXELS", batch_pixels)
    monkeypatch.setattr(_decode, "MAX_PIXELS", 100)
    save(tmp_path, "a/0.png", "b/1.png", "d/4.png")
    save(tmp_path, "c/3.png", image=Image.new("L", (11, 10)))
    (tmp_path / "b/1.png").write_bytes((tmp_path / "b/1.png").read_bytes()[:45])
    (tmp_path / "b/2.jpg").write_text("not an image")
    data = read(tmp_path, size=5)
    assert (len(data.inputs), data.labels, list(data.faults)) == (2, list("abbcd"), [1, 2, 3])
    assert "11 x 10 is over" in data.faults[3]


@pytest.mark.parametrize(
    ("image", "name", "pixel"),
    [
        (RED.convert("RGBA"), "a.png", (255, 0, 0)),
        (RED.convert("P"), "a.png", (255, 0, 0)),
        (RED.convert("CMYK"), "a.tif", (255, 0, 0)),
        (Image.new("LA", (4, 2), (90, 255)), "a.png", 90),
        (Image.new("1", (4, 2), 1), "a.png", 255),
        (Image.fromarray(np.full((2, 4), 257 * 90, np.uint16)), "a.png", 90),
    ],
)
def test_every_mode_becomes_8_bit_grey_or_rgb(tmp_path, image, name, pixel):
    save(tmp_path, name, image=image)
    assert read(tmp_path).inputs[0].getpixel((0, 0)) == pixel


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (200, 200, 3)])
def test_png_pixels_are_exact(tmp_path, shape):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    save(tmp_path, "a.png", image=Image.fromarray(pixels))
    np.testing.assert_equal(np.asarray(read(tmp_path).inputs[0]), pixels)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path, "a.jpg", "b.png", exif=exif)
    assert [image.size for image in read(tmp_path).inputs] == [(2, 4), (2, 4)]
