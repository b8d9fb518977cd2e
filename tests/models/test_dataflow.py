"""The layers that are chosen, their axes, and where the logits are found."""

import pytest
import torch
from models import zoo
from models.zoo import Net, fit, randn, reader
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from layerproof.errors import ModelError
from layerproof.models import load_model

TABLE, IMAGES, IDS = randn(6, 5), randn(6, 3, 8, 8), zoo.sentences()
STAGES = [
    (zoo.mlp, TABLE, {"1": (8,), "3": (6,)}),
    (zoo.functional_mlp, TABLE, {"b:input": (8,), "c:input": (6,)}),
    (zoo.towers, TABLE, {"left.1": (8,), "head:input": (12,)}),
    (zoo.cnn, IMAGES, {"3": (4, 6, 6), "5": (5, 4, 4)}),
    (zoo.resnet, IMAGES, dict.fromkeys("1234", (4, 6, 6))),
    (zoo.densenet, IMAGES, {str(at): (4 + 2 * at, 6, 6) for at in range(4)}),
    (zoo.signal, randn(6, 2, 12), {"1": (4, 10), "3": (5, 8)}),
    (zoo.text_cnn, IDS, {"convs.0:input": (8, 9), "head:input": (8,)}),
    (zoo.recurrent, IDS, {"embed": (8, 9), "head:input": (7,)}),
    (lambda: zoo.recurrent(nn.GRU, False), IDS, {"embed": (8, 9), "head:input": (7,)}),
    (
        zoo.lenet,
        randn(6, 1, 28, 28),
        {"conv2:input": (4, 12, 12), "conv2": (5, 8, 8), "fc2:input": (7,)},
    ),
]


@pytest.mark.parametrize(("build", "x", "expected"), STAGES)
def test_stages(build, x, expected):
    model = build().eval()
    assert zoo.stages(model, x) == expected
    logits, readings = reader(model, x)(x)
    assert_close(logits, model(x))
    assert [tuple(r.shape) for r in readings] == [(6, *shape) for shape in expected.values()]


@pytest.mark.parametrize("build", [row[0] for row in STAGES if row[0] is not zoo.towers])
def test_a_model_can_be_inspected_without_data(build):
    model = load_model(build())
    for x in model.examples():
        try:
            assert len(model.inspect(x).stages) > 1
            return
        except ModelError:
            continue
    pytest.fail("no example fits")


def test_axes_when_every_size_equals_the_batch():
    def run(net, x):
        return net.head(net.rnn(x.transpose(0, 1))[0][-1])

    model, x = Net(run, rnn=nn.GRU(2, 2), head=nn.Linear(2, 2)), randn(2, 2, 2)
    (layer,) = load_model(model).inspect(x).named(["rnn"])
    assert (layer.batch_axis, layer.channel_axis, layer.tokens) == (1, 2, True)


def test_depths_and_names():
    structure = load_model(zoo.resnet()).inspect(IMAGES)
    assert [layer.name for layer in structure.at_depths([0.5, 1])] == ["2", "4"]
    assert structure.at_depths([1] * 9) == structure.stages
    assert [layer.name for layer in structure.named(["3", "2.a"])] == ["2.a", "3"]
    with pytest.raises(ModelError, match=r"did you mean '2\.relu'"):
        structure.named(["2.rel"])


def ending_in(ending, classes, scale=1.0):
    body = zoo.mlp(classes=classes)
    body[-1].weight.data *= scale
    if isinstance(ending, nn.Module):
        return body, nn.Sequential(body, ending)
    return body, Net(lambda net, x: ending(net.body(x)), body=body)


ENDINGS = {
    "Softmax": (nn.Softmax(1), 3),
    "LogSoftmax": (nn.LogSoftmax(1), 3),
    "softmax": (lambda z: z.softmax(1), 3),
    "log_softmax": (lambda z: F.log_softmax(z, 1), 3),
    "log of softmax": (lambda z: z.softmax(1).log(), 3),
    "softmax of a view": (lambda z: z.view(-1, 3).softmax(1), 3),
    "squeezed": (torch.squeeze, 3),
    "squeezed first": (lambda z: F.log_softmax(z.squeeze(), 1), 3),
    "dict": (lambda z: {"loss": z.sum(), "logits": z}, 3),
    "tuple": (lambda z: (z.argmax(1), z), 3),
    "one logit": (nn.Identity(), 1),
    "one logit squeezed": (torch.squeeze, 1),
    "Sigmoid": (nn.Sigmoid(), 1),
    "LogSigmoid": (nn.LogSigmoid(), 1),
    "sigmoid, squeeze": (lambda z: z.sigmoid().squeeze(), 1),
    "squeeze, sigmoid": (lambda z: z.squeeze().sigmoid(), 1),
    "index, sigmoid": (lambda z: torch.sigmoid(z[:, 0]), 1),
}


@pytest.mark.parametrize("scale", [1, 3000], ids=["soft", "saturated"])
@pytest.mark.parametrize("name", ENDINGS)
def test_every_ending_scores_as_its_logits(name, scale):
    body, model = ending_in(*ENDINGS[name], scale)
    logits = body(TABLE).detach()
    logits = F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits
    guard, expected = fit(model, TABLE), fit(body, TABLE)(TABLE).score
    assert guard(TABLE).prediction.tolist() == logits.argmax(1).tolist()
    assert_close(guard(TABLE).score, expected, atol=1e-4, rtol=1e-4)
    assert_close(guard(TABLE[:1]).score, expected[:1], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("ending", "classes", "logits"),
    [
        (lambda z: (z / 2).softmax(1), 3, lambda z: z / 2),
        (lambda z: z.log_softmax(1).exp(), 3, lambda z: z),
        (lambda z: z.softmax(1)[:, [2, 0, 1]], 3, lambda z: z[:, [2, 0, 1]]),
        (lambda z: z.softmax(1)[:, 1], 2, lambda z: z),
        (lambda z: (z * 2).sigmoid(), 1, lambda z: F.pad(z * 2, (1, 0))),
    ],
)
def test_probabilities_are_inverted_where_no_layer_holds_the_logits(ending, classes, logits):
    body, model = ending_in(ending, classes)
    found, _ = reader(model, TABLE)(TABLE)
    assert_close(found.log_softmax(1), logits(body(TABLE)).log_softmax(1))


def test_a_squeeze_inside_the_model_and_a_lone_input():
    def run(net, x):
        return net.head(net.hidden(net.conv(x).mean((2, 3), keepdim=True).squeeze()))

    model = Net(run, conv=nn.Conv2d(3, 4, 3), hidden=nn.Linear(4, 5), head=nn.Linear(5, 3))
    guard = fit(model, IMAGES, method="dissector")
    assert_close(guard(IMAGES[:1]).profile, guard(IMAGES).profile[:1], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "ending",
    [lambda z: z.argmax(1), lambda z: z.sum(), lambda z: z[:, None] * z[..., None], lambda z: None],
)
def test_what_is_no_classifier_is_refused(ending):
    with pytest.raises(ModelError, match="class scores"):
        fit(ending_in(ending, 3)[1], TABLE)
