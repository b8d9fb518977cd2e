import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from toys import always_first, blob_model, blobs

import layerproof as lp
from layerproof.demo import network

CNN = "net.py:network --weights net.safetensors"
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@pytest.fixture
def cnn(run, digits_model, digits):
    shutil.copy(network.__file__, "net.py")
    save_file(digits_model.state_dict(), "net.safetensors")
    arrays = {f"{a}_{n}": v for n, pair in digits.items() for a, v in zip("xy", pair, strict=True)}
    np.savez("d.npz", **arrays)
    return digits_model


@pytest.fixture
def fitted(run, cnn):
    run(
        f"guard fit {CNN} --train d.npz:train --calibration d.npz:calibration --max-error 0.03 -o g"
    )
    return lp.Guard.load("g", cnn)


def write_folder(root, x, y, names=None):
    for row, (image, label) in enumerate(zip(x, y, strict=True)):
        folder = Path(root, names[label] if names else str(label))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{row}.png")


def write_table(path, x, y, ids=None, order=range(6)):
    with Path(path).open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if path.endswith("tsv") else ",")
        writer.writerow(["id", "label", *(f"f{column}" for column in order)])
        for row, (values, label) in enumerate(zip(x[:, order].tolist(), y.tolist(), strict=True)):
            writer.writerow([ids[row] if ids else 1000 + row, label, *values])


def mlp_files(model, classes):
    Path("net.py").write_text(
        f"from toys import mlp\ndef net():\n    print('chatter')\n    return mlp({classes})\n"
    )
    save_file(model.state_dict(), "net.safetensors")
    return "net.py:net --weights net.safetensors"


def png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return {"bytes": buffer.getvalue(), "path": None}


def test_fit_reports_its_promise_its_accuracy_and_every_class(run, cnn):
    line = f"guard fit {CNN} --train d.npz:train --calibration d.npz:calibration --max-error 0.03"
    out, summary = run(f"{line} -o g").out, json.loads(run(f"{line} -o g --json").out)
    assert out.startswith("Guarantee: with 95% confidence, at most 3% of accepted inputs")
    assert f"model accuracy {summary['training_accuracy']:.2%}" in out
    shown = [words[:2] for words in map(str.split, out.splitlines())]
    assert len(summary["evaluation"]["classes"]) == 10
    assert all([c["name"], str(c["rows"])] in shown for c in summary["evaluation"]["classes"])


@pytest.mark.parametrize("data", ["d.npz:test", "x.npy", "x.parquet", "folder"])
def test_every_form_of_images_scores_as_python_does(run, fitted, digits, scores, data):
    x, y = digits["test"]
    np.save("x.npy", x)
    pq.write_table(pa.table({"img": [png(image) for image in x], "label": y}), "x.parquet")
    write_folder("folder", x, y)
    run(f"guard score {CNN} {data} --guard g -o scores.csv")
    rows, verdict = scores(), fitted(x)
    order = [int(Path(row["id"]).stem) for row in rows]
    assert list(rows[0]) == ["id", "prediction", "score", "accepted", "reason"]
    assert order == (
        np.argsort(y, kind="stable").tolist() if data == "folder" else [*range(len(x))]
    )
    assert [float(r["score"]) for r in rows] == pytest.approx(verdict.score[order], abs=1e-4)
    assert [int(r["prediction"]) for r in rows] == verdict.prediction[order].tolist()
    assert [r["accepted"] == "true" for r in rows] == verdict.accepted[order].tolist()


def test_evaluate_shows_msp_beside_the_guard(run, fitted, digits):
    line, expected = f"guard evaluate {CNN} d.npz:test --guard g", fitted.evaluate(digits["test"])
    assert json.loads(run(f"{line} --json").out) == expected.model_dump(mode="json")
    assert ["MSP", f"{expected.msp.auroc:.4f}"] in [
        x.split()[:2] for x in run(line).out.splitlines()
    ]


def test_an_unreadable_image_is_a_rejected_row(run, fitted, digits, scores):
    write_folder("folder", digits["test"][0][:3], [0, 0, 0])
    Path("folder/0/1.png").write_bytes(b"not an image")
    run(f"guard score {CNN} folder --guard g -o scores.csv")
    rows = scores()
    assert [row["reason"].startswith("unreadable") for row in rows] == [False, True, False]
    assert (rows[1]["accepted"], rows[1]["prediction"]) == ("false", "")
    assert int(rows[2]["prediction"]) == fitted(digits["test"][0][2:3]).prediction


def test_class_folders_in_another_order_stop_the_fit_until_named(run, cnn, digits):
    write_folder("folder", *digits["train"], NAMES)
    line = f"guard fit {CNN} --train folder --threshold 0.7 -o g"
    assert "--classes" in run(line, 2).err
    assert not Path("g").exists()
    summary = json.loads(run(f"{line} --classes {','.join(NAMES)} --json").out)
    assert summary["training_accuracy"] > 0.99


def test_a_tables_id_and_label_are_no_features_and_its_text_stays_text(run, scores):
    model, (x, y) = blob_model(), blobs(4, 2)
    net, ids = mlp_files(model, 3), ["=1+1", "007", "-3", 'a "b", ü']
    write_table("train.csv", *blobs(200, 0))
    write_table("calibration.tsv", *blobs(600, 1), order=[5, 4, 3, 2, 1, 0])
    write_table("new.csv", x, y, ids, order=[2, 0, 1, 5, 4, 3])
    run(f"guard fit {net} --train train.csv --calibration calibration.tsv --max-error 0.1 -o g")
    assert (
        json.loads(run(f"guard score {net} new.csv --guard g -o scores.csv --json").out)["rows"]
        == 4
    )
    assert [row["id"] for row in scores()] == ["'=1+1", *ids[1:]]
    expected = lp.Guard.load("g", model)(x).score
    assert [float(row["score"]) for row in scores()] == pytest.approx(expected, abs=1e-4)


def test_the_missed_class_is_the_first_thing_that_the_user_reads(run):
    net = mlp_files(always_first(), 2)
    for seed, name in enumerate(["train", "calibration"]):
        write_table(f"{name}.csv", *blobs(8000, seed, (985, 15), 1))
    line = (
        f"guard fit {net} --train train.csv --calibration calibration.csv --classes ok,defect -o g"
    )
    assert run(f"{line} --max-error 0.02").out.startswith("WARNING: Class defect is missed")
    evaluation = run(f"guard evaluate {net} calibration.csv --guard g").out
    assert evaluation.startswith("WARNING: Class defect is missed")
    assert "error: Class defect is missed" in run(f"{line} --max-error 0.001", 2).err
    capped = run(f"{line} --max-miss defect=0.2").out
    assert "at most 20% of class defect is accepted as another class" in capped


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"guard score {CNN} absent.npz --guard g", "absent.npz: no such file"),
        (f"guard score {CNN} junk.npz --guard g", "junk.npz"),
        (f"guard score {CNN} small.npy --guard g", "small.npy"),
        (f"guard score {CNN} d.npz:test --guard junk.npz", "junk.npz: not a guard"),
        ("guard score net.py:network d.npz:test --guard g", "g: was fitted on other weights"),
        (f"guard score {CNN} d.npz:test --guard g --mean 0.5", "fitted without --mean"),
        ("guard fit net.pt2 --train d.npz:train", "net.pt2"),
        ("guard fit net.py:nothing --train d.npz:train", "net.py has no function"),
        (f"guard fit {CNN} --train d.npz:train --resize big", "--resize takes"),
        (f"guard fit {CNN} --train d.npz:train --max-miss 3", "CLASS=RATE"),
        (f"guard fit {CNN} --train d.npz:train --calibration d.npz:test --max-error 0.001", "rows"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(run, fitted, line, message):
    Path("junk.npz").write_text("junk")
    np.save("small.npy", np.zeros((3, 5, 5), np.uint8))
    Path("out").write_text("earlier")
    before = set(Path().iterdir())
    result = run(f"{line} -o out", 2)
    assert message in result.err
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert (Path("out").read_text(), set(Path().iterdir())) == ("earlier", before)


@pytest.mark.parametrize("output", ["d.npz", "g", "net.py", "net.safetensors", "absent/out", "."])
def test_an_output_never_replaces_an_input(run, fitted, output):
    assert run(f"guard score {CNN} d.npz:test --guard g -o {output}", 2).err.startswith(
        f"error: {output}: "
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_onnx_file_is_guarded_like_its_source(run, fitted, cnn, digits, scores):
    axes = {"x": {0: "batch"}}
    example = (torch.zeros(1, 1, 8, 8),)
    torch.onnx.export(cnn, example, "n.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False)
    run("guard fit n.onnx --train d.npz:train --calibration d.npz:calibration --max-error .03 -o o")
    run("guard score n.onnx d.npz:test --guard o -o scores.csv")
    expected = fitted(digits["test"][0]).score
    assert [float(row["score"]) for row in scores()] == pytest.approx(expected, abs=0.1)


def test_layers_marks_what_the_guard_taps(run, fitted):
    layers = json.loads(run(f"layers {CNN} --json").out)["layers"]
    assert tuple(x["name"] for x in layers if "learned" in x["tapped_by"]) == fitted.summary.layers
    assert "16 x 8 x 8" in run(f"layers {CNN} --data d.npz:test").out


def test_evaluate_attacks_the_data_and_saves_what_got_through(run, fitted, digits):
    np.save("noise.npy", np.random.default_rng(0).integers(0, 256, (50, 8, 8), np.uint8))
    line = f"guard evaluate {CNN} d.npz:test --guard g --attack fgsm:0.2,pgd --unfamiliar noise.npy"
    threats = json.loads(run(f"{line} --evasions e.npz --json").out)["threats"]
    assert [threat["name"] for threat in threats] == ["fgsm:0.2", "pgd:0.016", "noise.npy"]
    assert threats[2]["rejected"] > 0.95
    with np.load("e.npz") as saved:
        verdict = fitted(saved["x"])
        assert len(saved["y"]) == sum(round(t["rows"] * (1 - t["rejected"])) for t in threats[:2])
        assert (verdict.prediction.numpy() != saved["y"]).all()
        assert (saved["y"] == digits["test"][1][saved["id"].astype(int)]).all()
    shown = run(f"{line} --report page.html").out
    assert "fool the model" in shown
    assert "accuracy in use" in shown
    assert "data:image/png" in Path("page.html").read_text()


def test_no_output_may_be_an_input_or_another_output(run, fitted):
    line = f"guard evaluate {CNN} d.npz:test --guard g --attack fgsm"
    assert "one of the inputs" in run(f"{line} --evasions d.npz", 2).err
    assert "another output" in run(f"{line} --evasions x --report x", 2).err
    assert "one of the inputs" in run(f"guard calibrate {CNN} d.npz:test --guard g -o g", 2).err
    assert "this machine has cpu" in run(f"{line} --device tpu", 2).err


def test_beyond_lists_the_worst_rows(run, fitted, digits, scores):
    run(f"guard beyond {CNN} d.npz:test --guard g --limit 5 -o scores.csv")
    worst = fitted(digits["test"][0]).score.argsort()[:5].tolist()
    assert [int(row["id"]) for row in scores()] == worst


def test_guards_are_calibrated_and_compared(run, fitted, cnn):
    run(f"guard calibrate {CNN} d.npz:test --guard g --max-error 0.08 -o loose --report fit.html")
    assert lp.Guard.load("loose", cnn).guarantee.max_error == 0.08
    line = f"guard compare {CNN} --guard g --guard loose --data d.npz:test --deployment d.npz:test"
    found = {c["name"]: c for c in json.loads(run(f"{line} --json").out)["candidates"]}
    assert found["loose"]["labelled"]["coverage"] > found["g"]["labelled"]["coverage"]
    assert found["g"]["deployment"]["accepted"] == found["g"]["labelled"]["coverage"]
    assert "estimated in use" in run(f"{line} --report page.html").out
    assert "--data or --deployment" in run(f"guard compare {CNN} --guard g", 2).err
