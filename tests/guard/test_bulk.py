import csv
import json
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from interrupt import kill_when, lines_in
from PIL import Image
from safetensors.torch import save_file
from toys import blobs
from verify.nets import write_onnx

import layerproof as lp
from layerproof.cli import main
from layerproof.errors import DataError
from layerproof.guard import write_scores
from layerproof.models import load_model
from layerproof.parallel import one_torch_thread
from layerproof.parallel._packing import pack_with_code
from layerproof.store import checksum_of

MODEL = '''
import os, signal, time
from pathlib import Path
from torch import nn

class Net(nn.Sequential):
    """On meeting the value 77, it does what a file beside this one says."""

    scale = 1

    def forward(self, x):
        if (x == 77).any():
            folder = Path(__file__).parent
            if (folder / "die").exists():
                (folder / "die").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            while (folder / "wait").exists():
                time.sleep(0.02)
        return super().forward(x * self.scale)

def net():
    return Net(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 3))
'''
FILES = ["a.npy", "=b.csv", "c.npy"]
COMMAND = "guard score model.py:net a.npy =b.csv c.npy --weights w.safetensors --guard g -o out.csv"
EXAMPLE = Path(__file__).parents[2] / "examples/batch_scoring/score.py"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with one_torch_thread():
        yield


@pytest.fixture
def saved(model):
    """A guard on a model in a file, with three files to score."""
    Path("model.py").write_text(MODEL)
    save_file(model.state_dict(), "w.safetensors")
    loaded = load_model("model.py:net", "w.safetensors")
    lp.Guard.fit(loaded, blobs(300, 0), blobs(300, 1)).save("g")
    np.save("a.npy", blobs(700, 2)[0])
    rows = [",".join(map(str, row)) for row in blobs(300, 3)[0].tolist()]
    Path("=b.csv").write_text("\n".join([*rows, "1,2", "nan,0,0,0,0,0"]))
    (last := blobs(900, 4)[0])[600, 0] = 77
    np.save("c.npy", last)
    return lp.Guard.load("g", loaded)


@pytest.fixture
def photos(digits):
    for row, (image, label) in enumerate(zip(*digits["train"], strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{label}/{row}.png")
    Path("photos/9/broken.png").write_text("not a picture")
    Path("photos/9/gone.png").symlink_to("nowhere")
    return "photos"


def written(guard, data, **options):
    lp.score_files(guard, data, "other.csv", **options)
    return Path("other.csv").read_bytes()


def interrupt(guard, data=FILES, after=800, **options):
    def stop(stage, done, total):
        if done >= after:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        lp.score_files(guard, data, "out.csv", progress=stop, **options)
    assert Path(".out.csv.resume").exists()


def test_one_file_has_no_file_column_and_several_have(saved):
    write_scores(saved.score("=b.csv"), "plain.csv")
    assert written(saved, "=b.csv") == written(saved, ["=b.csv"]) == Path("plain.csv").read_bytes()
    header, *rows = csv.reader(written(saved, FILES).decode().splitlines())
    assert header == ["file", "id", "prediction", "score", "accepted", "reason"]
    sizes = {"a.npy": 700, "'=b.csv": 302, "c.npy": 900}
    assert [row[:2] for row in rows] == [[f, str(at)] for f in sizes for at in range(sizes[f])]


def test_workers_write_the_same_file_though_one_is_killed(saved, elsewhere):
    alone = written(saved, FILES)
    Path("die").touch()
    assert written(saved, FILES, **elsewhere) == alone
    assert not Path("die").exists()


def test_a_killed_command_carries_on(saved, elsewhere, capsys):
    words = [*COMMAND.split(), "--workers", "2"]
    words += ["--ray", elsewhere["ray"]] if elsewhere["ray"] else []
    whole, journal = written(saved, FILES), Path(".out.csv.resume")
    Path("out.csv").write_text("old")
    Path("wait").touch()
    kill_when(lambda: lines_in(journal) == 8, *words)
    assert Path("out.csv").read_text() == "old"
    journal.write_bytes(journal.read_bytes()[:-100])
    Path("wait").unlink()
    with pytest.raises(SystemExit, match="0"):
        main([*COMMAND.split(), "--json"])
    out, err = capsys.readouterr()
    assert (json.loads(out)["rows"], err) == (1902, "Resumed after 1258 rows.\n")
    assert Path("out.csv").read_bytes() == whole
    assert not list(Path().glob(".*"))
    assert lp.score_files(saved, FILES, "out.csv").resumed == 0


@pytest.mark.parametrize(
    "change", ["nothing", "data", "order", "guard", "code", "attribute", "batch", "columns"]
)
def test_only_the_same_work_is_resumed(saved, change):
    interrupt(saved)
    files, options = FILES[::-1] if change == "order" else FILES, {}
    if change == "data":
        np.save("a.npy", blobs(700, 5)[0])
    elif change == "guard":
        saved = saved.calibrate(blobs(300, 1), threshold=2.0)
    elif change == "code":
        Path("model.py").write_text(MODEL + "\n")
    elif change == "attribute":
        saved._state.observer.model.module.scale = 1.001
    elif change == "batch":
        options["batch_size"] = 50
    elif change == "columns":
        options["columns"] = lp.Columns(features=None)
    counts = lp.score_files(saved, files, "out.csv", **options)
    assert counts.resumed == (956 if change == "nothing" else 0)
    assert Path("out.csv").read_bytes() == written(saved, files, **options)


def test_a_second_run_on_the_same_output_is_refused(saved):
    def meddle(*_):
        with pytest.raises(lp.LayerproofError, match="another run"):
            lp.score_files(saved, "a.npy", "out.csv")

    lp.score_files(saved, FILES, "out.csv", progress=meddle)
    assert Path("out.csv").read_bytes() == written(saved, FILES)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no files"),
        (["a.npy", "gone.npy"], "gone.npy: no such file"),
        (["a.npy", "a.npy"], "given twice"),
        (["a.npy", "model.py"], "model.py: expected"),
        (np.zeros((2, 6)), "takes paths"),
    ],
)
def test_bad_data_is_refused_before_any_work(saved, data, message):
    with pytest.raises(DataError, match=message):
        lp.score_files(saved, data, "out.csv", progress=pytest.fail)
    assert not list(Path().glob("*out.csv*"))


def test_a_later_file_that_does_not_suit_the_model_is_found_first(saved):
    np.save("narrow.npy", np.zeros((5, 2), np.float32))
    with pytest.raises(lp.LayerproofError, match=r"narrow\.npy: "):
        lp.score_files(saved, ["a.npy", "narrow.npy"], "out.csv", progress=pytest.fail)


def test_the_output_may_be_a_device(saved):
    assert lp.score_files(saved, FILES, os.devnull).rows == 1902


def test_an_input_is_not_overwritten(saved):
    with pytest.raises(lp.LayerproofError, match="one of the inputs"):
        lp.score_files(saved, FILES, "./=b.csv")


def test_a_workers_error_is_raised_as_it_is(model):
    def picky(x):
        if (x == 77).any():
            raise ValueError("not that")
        return x

    guard, (x, _) = lp.Guard.fit(model, blobs(300, 0), transform=picky), blobs(900, 1)
    x[800] = 77
    np.save("x.npy", x)
    with pytest.raises(DataError, match=r"x\.npy: the transform failed with ValueError: not that"):
        lp.score_files(guard, "x.npy", "out.csv", workers=2)
    assert not list(Path().glob("*out.csv*"))


def test_workers_fit_and_score_images_as_one_process_does(digits, digits_model, photos, elsewhere):
    elsewhere["workers"] = 1 if elsewhere["ray"] else 2  # Each one on Ray must import torch.
    options = {"calibration": digits["calibration"], "max_error": 0.1, "views": "shift"}
    for name, where in ("alone", {}), ("shared", elsewhere):
        (guard := lp.Guard.fit(digits_model, photos, **options, **where)).save(name)
    assert checksum_of("alone") == checksum_of("shared")
    assert written(guard, photos, **elsewhere) == written(guard, photos)


def test_a_changed_image_is_scored_again(digits_model, photos):
    guard = lp.Guard.fit(digits_model, photos, method="msp")
    interrupt(guard, photos, 1)
    assert lp.score_files(guard, photos, "out.csv").resumed == 256
    interrupt(guard, photos, 1)
    shutil.copy(next(Path("photos/1").iterdir()), next(Path("photos/0").iterdir()))
    assert lp.score_files(guard, photos, "out.csv").resumed == 0


@pytest.mark.parametrize(
    "options", [{"attack_check": True}, {"method": "mahalanobis", "perturbation": 0.01}]
)
def test_workers_fit_from_a_loader_that_reuses_its_memory(model, options):
    def loader(x, y, buffer=torch.empty(50, 6)):  # noqa: B008
        for rows, labels in zip(x.split(50), y.split(50), strict=True):
            yield buffer.copy_(rows), labels

    for name, workers in ("alone", None), ("shared", 2):
        train, calibration = loader(*blobs(600, 0)), loader(*blobs(600, 1))
        lp.Guard.fit(model, train, calibration, workers=workers, **options).save(name)
    assert checksum_of("alone") == checksum_of("shared")


def test_every_method_can_be_sent_to_a_worker(guard):
    x = blobs(50, 2)[0]
    assert torch.equal(pickle.loads(pack_with_code(guard))(x).score, guard(x).score)


def test_workers_run_an_onnx_model():
    random = np.random.default_rng(0)
    write_onnx("net.onnx", [random.normal(size=shape).tolist() for shape in [(8, 6), (3, 8)]])
    guard = lp.Guard.fit("net.onnx", blobs(300, 0)[0])
    np.save("x.npy", blobs(100, 1)[0])
    assert written(guard, "x.npy", workers=2) == written(guard, "x.npy")


def test_workers_do_not_share_random_draws(model):
    def noisy(x):
        return x + torch.randn_like(x)

    guard = lp.Guard.fit(model, blobs(300, 0), transform=noisy, method="msp")
    np.save("x.npy", np.zeros((1024, 6), np.float32))
    rows = csv.DictReader(written(guard, "x.npy", workers=2).decode().splitlines())
    assert len({row["score"] for row in rows}) > 1000


def test_the_example_runs(ray_address):
    out = subprocess.check_output([sys.executable, EXAMPLE, ray_address, "."], text=True)
    assert "of 1,000 digits" in out
    assert lines_in(Path("scores.csv")) == 1001
