import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import save_file
from toys import blob_model, blobs

import layerproof as lp

MONITOR = "guard monitor net.py:net --weights net.safetensors --guard g"


@pytest.fixture(scope="module")
def fitted():
    model = blob_model()
    return model, lp.Guard.fit(model, blobs(300, 0), blobs(2000, 1))


@pytest.fixture(autouse=True)
def files(run, fitted):
    Path("net.py").write_text("from toys import mlp\ndef net():\n    print('hi')\n    return mlp()")
    save_file(fitted[0].state_dict(), "net.safetensors")
    fitted[1].save("g")
    np.save("clean.npy", blobs(1200, 2)[0])
    np.save("drifted.npy", blobs(600, 3, distance=1)[0])


def lines(text=None):
    return [json.loads(line) for line in (text or Path("log").read_text()).splitlines()]


def test_clean_data_gives_json_lines_and_status_0(run):
    result = run(f"{MONITOR} clean.npy")
    assert [(line["rows"], line["drift"]) for line in lines(result.out)] == [
        (rows, False) for rows in (500, 500, 200)
    ]
    assert "No drift found in 1200 inputs" in result.err


def test_drift_gives_status_1(run):
    assert "Drift after 1800 of 1800" in run(f"{MONITOR} clean.npy drifted.npy -o log", 1).out
    result = json.loads(run(f"{MONITOR} clean.npy drifted.npy -o log --step rows --json", 1).out)
    assert 1200 < result["alarm_at"] == lines()[-1]["alarm_at"] < 1400
    assert [line["drift"] for line in lines()] == [False, False, True, True]


def test_state_carries_the_test_the_log_and_the_alarm_on(run):
    job = f"{MONITOR} -o log --state s --window 1000"
    run(f"{job} clean.npy --false-alarm-rate 0.01")
    assert "rate 0.01" in run(f"{job} drifted.npy --false-alarm-rate 0.05", 2).err
    run(f"{job} drifted.npy", 1)
    assert "in an earlier run" in run(f"{job} clean.npy", 1).out
    assert [line["start"] for line in lines()] == [0, 1000, 1200, 1800, 2800]


def test_a_failed_run_leaves_the_state_alone(run):
    run(f"{MONITOR} clean.npy --state s")
    before = Path("s").read_bytes()
    run(f"{MONITOR} drifted.npy absent.npy --state s", 2)
    assert Path("s").read_bytes() == before
    Path("s").write_bytes(before[:-9])
    assert "damaged" in run(f"{MONITOR} clean.npy --state s", 2).err


def test_shards_by_class_can_be_tested_together(run):
    x, y = blobs(1500, 2)
    for label in range(3):
        np.save(f"{label}.npy", x[y == label])
    run(f"{MONITOR} 0.npy 1.npy 2.npy --step run")


def test_an_image_folder_is_no_drift_and_its_broken_files_are(run, digits, digits_model):
    Path("cnn.py").write_text("from layerproof.demo.network import network")
    save_file(digits_model.state_dict(), "cnn.safetensors")
    lp.Guard.fit(digits_model, digits["train"], digits["calibration"], method="msp").save("g")
    for row, (image, label) in enumerate(zip(*digits["test"], strict=True)):
        Path(f"images/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"images/{label}/{row}.png")
    Path("broken/0").mkdir(parents=True)
    for row in range(30):
        Path(f"broken/0/{row}.png").write_text("no image")
    job = "guard monitor cnn.py:network --weights cnn.safetensors --guard g -o log"
    run(f"{job} images")
    run(f"{job} images --step rows", 1)
    assert "unreadable" in run(f"{job} broken", 1).out
    assert lines()[0]["reasons"] == {"unreadable": 30}


@pytest.mark.parametrize(
    "rest",
    [
        "absent.npy",
        "clean.npy --false-alarm-rate 2",
        "clean.npy --state g",
        "clean.npy --state log",
    ],
)
def test_bad_input_gives_status_2_and_no_log(run, rest):
    run(f"{MONITOR} -o log {rest}", 2)
    assert not Path("log").exists()


def test_a_guard_without_a_reference_is_sent_to_calibrate(run, fitted):
    lp.Guard.fit(fitted[0], blobs(200, 0), method="msp").save("g")
    assert "guard calibrate" in run(f"{MONITOR} clean.npy", 2).err


def test_lines_are_flushed_as_they_come_and_a_crash_is_not_drift(run, monkeypatch):
    def flush(self):
        raise RuntimeError(f"{len(lines())} lines")

    monkeypatch.setattr(lp.Monitor, "flush", flush)
    assert "2 lines" in run(f"{MONITOR} clean.npy -o log", 2).err
