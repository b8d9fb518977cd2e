"""Use an exported file as its user would: with onnxruntime alone."""

import importlib.util
import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from models import zoo
from onnx import helper, numpy_helper
from onnxruntime import quantization
from torch import nn
from toys import blobs

import layerproof as lp
from layerproof.guard._export import export

X = blobs(400, 3)[0]
X[2, 1], X[5, 0], X[7, 3], X[9] = torch.nan, torch.inf, -torch.inf, 3e38
X[11:15] *= torch.tensor([[0], [10], [-10], [30]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "guarded.onnx"


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def assert_agrees(path, inputs, verdict):
    run = session(path)
    assert [o.name for o in run.get_outputs()] == ["logits", "prediction", "score", "accepted"]
    inputs = inputs if isinstance(inputs, dict) else {run.get_inputs()[0].name: inputs}
    logits, prediction, score, accepted = run.run(
        None, {n: np.asarray(x) for n, x in inputs.items()}
    )
    finite = verdict.log_odds.isfinite().numpy()
    np.testing.assert_allclose(logits[finite], verdict.logits[finite], atol=1e-4)
    np.testing.assert_allclose(score, verdict.score, atol=1e-4, rtol=1e-5)
    assert prediction[finite].tolist() == verdict.prediction[finite].tolist()
    assert accepted.tolist() == verdict.accepted.tolist()
    return accepted


def as_onnx(model, path, batch="n", reshape=None):
    """A perceptron, by hand, in an old opset and ending in softmax."""
    weights = [numpy_helper.from_array(np.array(reshape or [-1, 6]), "shape")]
    nodes = [helper.make_node("Reshape", ["x", "shape"], ["h0"])]
    for at, part in enumerate(model):
        names = [f"{name}{at}" for name, _ in part.named_parameters()]
        values = (weight.detach().numpy().T for weight in part.parameters())
        weights += map(numpy_helper.from_array, values, names)
        nodes.append(
            helper.make_node("Gemm" if names else "Relu", [f"h{at}", *names], [f"h{at + 1}"])
        )
    nodes.append(helper.make_node("Softmax", [f"h{len(model)}"], ["score"]))
    ports = [[helper.make_tensor_value_info(n, 1, [batch, w])] for n, w in (("x", 6), ("score", 3))]
    return save(helper.make_graph(nodes, "net", *ports, weights), path)


def save(graph, path):
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def test_every_method_is_exported_whole_or_refused(guard, path):
    if guard.summary.method in ("mutants", "mahalanobis"):
        with pytest.raises(lp.LayerproofError, match=r"(mutants|perturbation) cannot be exported"):
            guard.export(path)
        assert not path.exists()
        return
    exported = guard.export(path, check=X)
    assert not exported.row_by_row
    assert (exported.agreement.rows, exported.agreement.borderline) == (400, 0)
    assert set(guard(X).reason) == {"", "low score", "not finite", *guard.summary.checks}
    for x in (X, X[:1], X[2:3]):
        assert_agrees(path, x, guard(x))
    onnx.checker.check_model(path)
    said = session(path).get_modelmeta().custom_metadata_map
    assert json.loads(said["threshold"]) == guard.threshold
    assert json.loads(said["guarantee"])["max_error"] == 0.02
    assert json.loads(said["inputs"]) == [
        {"name": "input", "dtype": "float32", "shape": ["batch", 6]}
    ]
    assert b".py" not in path.read_bytes()


def test_an_unseen_class_is_rejected(model, path):
    train = blobs(300, 0, shares=(1, 1, 0))
    guard = lp.Guard.fit(model, train, method="mahalanobis", threshold=-50, classes="abc")
    guard.export(path)
    x = 3 * torch.eye(6)[:3]
    assert assert_agrees(path, x, guard(x)).tolist() == [True, True, False]
    assert_agrees(path, X[:10], guard(X[:10]))
    assert json.loads(session(path).get_modelmeta().custom_metadata_map["classes"]) == [*"abc"]


def test_saturated_scores_and_a_lone_nan_logit(model, path):
    def run(net, x):
        lost = torch.where((x[:, 5:] > 2) & (torch.arange(3) == 2), torch.nan, 0)
        return 100 * net.body(x) + lost

    guard = lp.Guard.fit(
        zoo.Net(run, body=model), blobs(300, 0), growth="exp", beta=100, threshold=1
    )
    guard.export(path)
    x, verdict = X[15:], guard(X[15:])
    assert set(verdict.reason) == {"", "low score", "not finite"}
    assert (
        session(path).run(["accepted"], {"input": x.numpy()})[0].tolist()
        == verdict.accepted.tolist()
    )


def test_a_nan_that_only_a_probe_sees(model, path):
    def run(net, x):
        return net.head(net.tapped(net.body(x) + 0 * (2 - x[:, 5:]).sqrt()).nan_to_num())

    net = zoo.Net(run, body=model[:2], tapped=nn.Identity(), head=model[2:])
    guard = lp.Guard.fit(net, blobs(300, 0), method="learned", layers=["tapped"], threshold=-9)
    guard.export(path)
    assert "not finite" in guard(X[15:]).reason
    assert_agrees(path, X[15:], guard(X[15:]))


def test_scaling_and_views_are_in_the_file(digits, digits_model, path):
    scaling = lp.Preprocessing(mean=(0.05,), std=(0.9,))
    views = ["flip-shift", lambda x: x.mul_(0.9)]
    data = digits["train"], digits["calibration"]
    guard = lp.Guard.fit(digits_model, *data, preprocessing=scaling, views=views, max_error=0.05)
    exported = guard.export(path, check=digits["test"])
    assert "Inside the file: mean (0.05,), std (0.9,)" in exported.expects
    assert not exported.row_by_row
    pixels = digits["test"][0][:, None]
    assert assert_agrees(path, np.float32(pixels / 255), guard(pixels)).mean() > 0.5
    assert not session(path).run(["accepted"], {"input": np.float32(pixels)})[0].any()


@pytest.mark.parametrize(("side", "where"), [(12, "Outside"), (8, "Inside")])
def test_resizing_stays_outside_only_where_a_shape_would_show_it(side, where, path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 3))
    x, shaping = torch.rand(50, 1, side, side), lp.Preprocessing(resize=10, crop=8)
    guard = lp.Guard.fit(model, x, preprocessing=shaping)
    exported = guard.export(path, check=x)
    assert exported.inputs[0].shape == ("batch", 1, 8, 8)
    assert "resize 10" in exported.expects.split(where)[1].split("Inside")[0]
    assert exported.agreement.score_difference < 1e-4


def test_text_of_any_length(tmp_path, path):
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "film", "but", "not"]
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)})
    tokenizer.save_pretrained(tmp_path)
    zoo.hub("bert").save_pretrained(tmp_path)
    text = ["a good film but not a good film a film", "not", "good but not good", "film a"]
    guard = lp.Guard.fit(f"hf:{tmp_path}", text, allow_unseen=True)
    exported = guard.export(path)
    assert {port.shape for port in exported.inputs} == {("batch", "length")}
    assert not exported.row_by_row
    for batch in (text, text[1:2]):
        assert_agrees(path, dict(tokenizer(batch, padding=True)), guard(batch))


def test_code_that_fixes_the_batch_size_runs_row_by_row(model, path):
    guard = lp.Guard.fit(zoo.Net(lambda net, x: net.body(x.view(len(x), 6)), body=model), X[15:])
    assert guard.export(path).row_by_row
    assert_agrees(path, X, guard(X))


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda x: x + 0.01 * torch.randn_like(x), "is random"),
        (lambda x: x * np.random.default_rng().uniform(0.9, 1), "is random"),
        (lambda x: x.numpy() * 0.9, "cannot export.*the view"),
        (lambda x: x * 0.9 if x.sum() > 0 else x, "cannot export.*the view"),
        (lambda x: x * 0.5 if torch.compiler.is_exporting() else x, "made-up batch"),
    ],
)
def test_a_refusal_leaves_an_older_file(model, view, message, path):
    guard = lp.Guard.fit(model, blobs(50, 0), blobs(50, 1), views=view, layers=["1"])
    path.write_text("older")
    with pytest.raises(lp.LayerproofError, match=message):
        guard.export(path)
    assert path.read_text() == "older"


def test_too_large_a_model_and_a_missing_extra(model, path, monkeypatch):
    guard = lp.Guard.fit(model, blobs(50, 0), method="msp")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(lp.LayerproofError, match=r"\.\[export\]"):
        guard.export(path)
    monkeypatch.setattr(export, "MAX_BYTES", 100)
    with pytest.raises(lp.LayerproofError, match="at most 2 GB"):
        guard.export(path)


def test_an_onnx_model_with_a_fixed_batch_and_a_view(model, tmp_path, path):
    source = as_onnx(model, tmp_path / "net.onnx", 4, [4, 6])
    guard = lp.Guard.fit(
        source, blobs(200, 0), blobs(600, 1), views=lambda x: 0.9 * x, max_error=0.05
    )
    assert not guard.export(path).row_by_row
    onnx.checker.check_model(path)
    assert_agrees(path, X, guard(X))
    with pytest.raises(lp.LayerproofError, match="CPU only"):
        guard.to("meta")


def test_an_onnx_model_of_masked_tokens(tmp_path, path):
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["embedded"]),
        helper.make_node("MatMul", ["embedded", "inner"], ["tokens"]),
        helper.make_node("Gather", ["tokens", "first"], ["pooled"], axis=1),
        helper.make_node("MatMul", ["pooled", "outer"], ["logits"]),
    ]
    shapes = {"table": (20, 5), "inner": (5, 4), "outer": (4, 3)}
    weights = [numpy_helper.from_array(zoo.randn(*s).numpy(), n) for n, s in shapes.items()]
    weights.append(numpy_helper.from_array(np.array(0), "first"))
    inputs = [helper.make_tensor_value_info(name, 7, ["n", "t"]) for name in ("ids", "mask")]
    output = helper.make_tensor_value_info("logits", 1, ["n", 3])
    save(
        helper.make_graph(nodes, "net", inputs, [output], weights), source := tmp_path / "net.onnx"
    )

    def batch(rows, length):
        return {"ids": (ids := zoo.sentences(rows, length)), "mask": (ids != 0).long()}

    guard = lp.Guard.fit(source, batch(60, 9), layers=["tokens"])
    assert not guard.export(path).row_by_row
    assert_agrees(path, batch(4, 30), guard(batch(4, 30)))


@pytest.mark.parametrize("batch", [1, 4])
def test_a_fixed_batch_that_cannot_be_freed(model, batch, tmp_path, path):
    proto = onnx.load(source := as_onnx(model, tmp_path / "net.onnx", batch, [batch, 6]))
    proto.graph.node[0].input[1] = "hidden"
    proto.graph.node.insert(0, helper.make_node("Abs", ["shape"], ["hidden"]))
    onnx.save(proto, source)
    guard = lp.Guard.fit(source, blobs(100, 0), method="msp")
    if batch == 1:
        assert guard.export(path).row_by_row
        assert_agrees(path, X, guard(X))
    else:
        with pytest.raises(lp.LayerproofError, match="fixed batch size of 4"):
            guard.export(path)


@pytest.mark.parametrize(("kind", "batch"), [("QDQ", "n"), ("QOperator", "n"), ("dynamic", 4)])
def test_a_quantised_model(model, kind, batch, tmp_path, path):
    source, quantised = as_onnx(model, tmp_path / "net.onnx", batch), tmp_path / "quantised.onnx"
    if kind == "dynamic":
        quantization.quantize_dynamic(source, quantised)
    else:
        batches = iter([{"x": blobs(500, 5)[0].numpy()}])
        reader = type("Reader", (), {"get_next": lambda self: next(batches, None)})()
        quantization.quantize_static(source, quantised, reader, quantization.QuantFormat[kind])
    guard = lp.Guard.fit(quantised, blobs(300, 0), blobs(1000, 1), max_error=0.04)
    x, y = blobs(2000, 7)
    verdict = guard(x)
    assert len(guard.summary.layers) >= 2
    assert (verdict.logits - model(x)).abs().median() < 0.2
    assert (verdict.prediction != y)[verdict.accepted].float().mean() < 0.04
    assert verdict.accepted.float().mean() > 0.5
    assert torch.equal(guard(torch.cat([x[:5], 1000 * x[5:6]])).logits[:5], verdict.logits[:5])
    assert guard.export(path).row_by_row == (kind == "dynamic")
    rows = torch.cat([X[:9], X[10:]])
    assert_agrees(path, rows, guard(rows))


def test_logits_far_below_zero_give_pythons_odds(model, path):
    class Lowered(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, x):
            return self.model(x) - (x[:, 5:] > 4) * 128.0 - (x[:, 5:] > 6) * 1e12

    guard, x = lp.Guard.fit(Lowered(), blobs(100, 0), method="msp"), torch.zeros(2, 6)
    x[:, 0], x[:, 5] = 5, torch.tensor([5, 7])
    guard.export(path)
    assert assert_agrees(path, x, guard(x)).tolist() == [True, False]
