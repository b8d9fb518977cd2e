import onnx
import pytest
import torch
from models import zoo
from models.zoo import Net, fit, randn, reader, token_mean
from onnx import numpy_helper, parser
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import layerproof as lp
from layerproof.errors import LayerproofError, ModelError
from layerproof.models import load_model

pytestmark = pytest.mark.filterwarnings("ignore")

TABLE, IMAGES, IDS = randn(6, 5), randn(7, 3, 8, 8), zoo.sentences()
PIXELS = (IMAGES.sigmoid() * 255).byte().permute(0, 2, 3, 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def export(model, path, free=(0,), dynamo=False, keep=False, **inputs):
    axes = {name: {axis: f"size{axis}" for axis in free} for name in inputs}
    options = {"dynamo": dynamo, "keep_initializers_as_inputs": keep, "verbose": False}
    if free:
        options["dynamic_axes"] = axes
    torch.onnx.export(model.eval(), tuple(inputs.values()), path, input_names=[*inputs], **options)
    return path


@pytest.mark.parametrize(
    ("rows", "options"),
    [(2, {}), (2, {"keep": True}), (1, {"free": ()}), (4, {"free": ()}), (2, {"dynamo": True})],
    ids=["plain", "initialisers as inputs", "batch of 1", "batch of 4", "dynamo"],
)
def test_an_export_has_the_stages_of_its_source(rows, options, path):
    model = zoo.resnet()
    export(model, path, x=IMAGES[:rows], **options)
    assert_close(reader(path, IMAGES)(IMAGES), reader(model, IMAGES)(IMAGES))


@pytest.mark.parametrize("uint8", [False, True])
def test_channels_last_images(uint8, path):
    body = zoo.cnn()
    model = Net(lambda net, x: net.body(x.permute(0, 3, 1, 2) / (255 if uint8 else 1)), body=body)
    export(model, path, x=PIXELS if uint8 else PIXELS / 255)
    for fitted in (PIXELS, PIXELS / 255, PIXELS * 0):
        guard = fit(path, fitted)
        for given in (PIXELS, PIXELS / 255):
            assert_close(guard(given).logits, body(PIXELS.permute(0, 3, 1, 2) / 255))
    assert list(zoo.stages(path, PIXELS).values()) == [(4, 6, 6), (5, 4, 4)]


@pytest.mark.parametrize("scale", [1, 3000])
@pytest.mark.parametrize(
    ("ending", "classes"),
    [
        (nn.Softmax(1), 3),
        (nn.LogSoftmax(1), 3),
        (nn.Sigmoid(), 1),
        (Net(lambda _, z: z[:, 0].sigmoid()), 1),
        (Net(lambda _, z: z.squeeze()), 1),
    ],
)
def test_endings(ending, classes, scale, path):
    body = zoo.mlp(classes=classes)
    body[-1].weight.data *= scale
    guard = fit(export(nn.Sequential(body, ending), path, x=TABLE), TABLE)
    expected = fit(body, TABLE)(TABLE).score
    assert_close(guard(TABLE).score, expected, atol=1e-3, rtol=1e-4)
    assert_close(guard(TABLE[:1]).score, expected[:1], atol=1e-3, rtol=1e-4)


def test_several_inputs_with_an_attention_mask(path):
    class Text(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.mix, self.head = nn.Embedding(20, 8), zoo.mlp(8, 4), nn.Linear(4, 3)

        def forward(self, input_ids, attention_mask):
            return self.head((self.mix(self.embed(input_ids)) * attention_mask[..., None]).sum(1))

    model, batch = Text(), {"input_ids": IDS, "attention_mask": (IDS != 0).long()}
    read = reader(export(model, path, (0, 1), **batch), batch, None, token_mean)
    logits, readings = read(batch)
    assert_close((logits, readings), reader(model, batch, None, token_mean)(batch))
    alone = read({name: value[1:2, :3] for name, value in batch.items()})
    assert_close(alone, (logits[1:2], [reading[1:2] for reading in readings]))
    with pytest.raises(ModelError, match="needs the input 'attention_mask'"):
        read(IDS)


@pytest.mark.parametrize("rows", [1, 2])
def test_integer_inputs_into_an_lstm(rows, path):
    model = zoo.recurrent()
    export(model, path, free=(0,) if rows > 1 else (), x=IDS[:rows])
    assert list(zoo.stages(path, IDS).values()) == [(8, 9), (7,)]
    guard = fit(path, IDS.float(), method="dissector")
    assert_close(guard(IDS).logits, model(IDS))
    with pytest.raises(LayerproofError, match="fractions"):
        guard(IDS + 0.5)


def test_a_float_model_fitted_on_whole_numbers_takes_fractions(path):
    model = zoo.mlp()
    assert_close(fit(export(model, path, x=TABLE), TABLE.long())(TABLE).logits, model(TABLE))


def written(path, text, **weights):
    header = '<ir_version: 9, opset_import: ["": 17, "ai.onnx.ml": 1]>'
    proto = parser.parse_model(f"{header} {text}")
    proto.graph.initializer.extend(
        numpy_helper.from_array(v.numpy(), k) for k, v in weights.items()
    )
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize(
    ("classes", "ending"),
    [(3, "p = Softmax(z)"), (1, "s = Sigmoid(z) r = Sub(one, s) p = Concat<axis=1>(r, s)")],
)
def test_scikit_learn_style_outputs(classes, ending, path):
    first, second = randn(5, 4), randn(4, classes)
    text = f"""net (float[N, 5] x) => (int64[N] label, seq(map(int64, float)) probabilities) {{
        h = MatMul(x, first) a = Relu(h) z = MatMul(a, second) {ending}
        label = ArgMax<axis=1, keepdims=0>(p)
        probabilities = ai.onnx.ml.ZipMap<classlabels_int64s={[*range(max(2, classes))]}>(p)
    }}"""
    written(path, text, first=first, second=second, one=torch.ones(1))
    logits = F.pad((TABLE @ first).relu() @ second, (int(classes == 1), 0))
    assert zoo.stages(path, TABLE) == {"a": (4,)}
    assert_close(fit(path, TABLE)(TABLE).logits.softmax(1), logits.softmax(1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("net (float[N, 5] x) => (int64[N, 1] y) { y = ArgMax<axis=1>(x) }", "no floating-point"),
        ("net (string[N, 5] x) => (float[N, 5] y) { y = Cast<to=1>(x) }", "takes strings"),
        ("net (float[N, 5] x) => (float[N, 5] y) { y = Unheard(x) }", "refuses it.*Unheard"),
        ("net (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }", r"takes shape \['any', 4\]"),
    ],
)
def test_unusable_graphs(text, message, path):
    with pytest.raises(ModelError, match=message):
        fit(written(path, text), TABLE)


@pytest.mark.parametrize("spoil", [lambda b: b[: len(b) // 2], lambda b: b"text", lambda b: b""])
def test_damaged_files(spoil, path):
    path.write_bytes(spoil(export(zoo.mlp(), path, x=TABLE).read_bytes()))
    with pytest.raises(ModelError, match=r"net\.onnx: not .*ONNX"):
        load_model(path)


@pytest.mark.parametrize("absolute", [False, True])
def test_external_data_is_read_only_from_the_models_folder(absolute, path, tmp_path):
    inline = load_model(export(zoo.mlp(), path, x=TABLE)).fingerprint()
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w", size_threshold=0)
    assert load_model(path).fingerprint() == inline
    proto = onnx.load(path, load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = str(tmp_path / "w") if absolute else "../w"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/net.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(ModelError, match=r"outside|absolute"):
        load_model(tmp_path / "inner/net.onnx")


def test_a_saved_guard_belongs_to_its_weights(path, tmp_path):
    guard = fit(export(zoo.mlp(), path, x=TABLE), TABLE, method="dissector")
    guard.save(tmp_path / "guard")
    assert_close(lp.Guard.load(tmp_path / "guard", path)(TABLE).score, guard(TABLE).score)
    with pytest.raises(LayerproofError, match="weights"):
        lp.Guard.load(tmp_path / "guard", export(zoo.mlp(), path, x=TABLE))
