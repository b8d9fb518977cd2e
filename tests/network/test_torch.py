import copy
import functools
import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from layerproof.errors import ModelError
from layerproof.network import Network

IMAGE = (4, 7, 6)


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding="same"), nn.BatchNorm2d(4)
        self.relu, self.drop, self.fc = nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(4, 3)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        y = self.conv(self.relu(self.norm(self.conv(x))))
        y += x
        y = F.adaptive_avg_pool2d(F.max_pool2d(self.relu(y), 2), 1)
        return self.fc(F.leaky_relu(self.drop(y.view(len(y), -1)) - 1).clone())


def written(x):
    y = x.new_zeros(len(x), 6)
    y[:, 1:5] = x
    y[:, 0] -= x[:, 2]
    return y + x.mul_(2).sum()


BATCH = torch.tensor([0, 1, 1])
CASES = {
    "residual": (Residual, IMAGE),
    "dense": (lambda: nn.Sequential(nn.Linear(6, 3), nn.PReLU(4), nn.Flatten()), IMAGE),
    "double": (lambda: nn.Sequential(nn.Linear(4, 3, bias=False), nn.Tanh()).double(), (4,)),
    "conv": (lambda: nn.Conv2d(4, 6, (3, 2), 2, 1, (1, 2), 2, padding_mode="reflect"), IMAGE),
    "conv 1d": (lambda: nn.Sequential(nn.Conv1d(2, 3, 2), nn.MaxPool1d(2), nn.ReLU6()), (2, 7)),
    "norm": (lambda: nn.BatchNorm1d(4, affine=False), (4,)),
    "average": (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), IMAGE),
    "average inside": (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), IMAGE),
    "adaptive": (lambda: nn.AdaptiveAvgPool2d((3, 4)), IMAGE),
    "max pool": (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGE),
    "max pool 3d": (lambda: nn.MaxPool3d(2), (1, 2, 4, 3)),
    "softmax": (lambda: nn.Sequential(nn.Linear(4, 3), nn.LogSoftmax(1)), (4,)),
    "upsample": (lambda: nn.Sequential(nn.Upsample(scale_factor=2), nn.PixelShuffle(2)), IMAGE),
}
FUNCTIONS = {
    "arithmetic": lambda x: torch.add(1 - x / 3, -x * 0.1, alpha=2).double().float(),
    "pieces": lambda x: torch.max(x.abs().clamp(max=1), torch.min(x, -x).clamp_min(-1) + 1),
    "reductions": lambda x: x.max(1).values + x.amin((1,)) - x.mean() + x.sum(-1),
    "shapes": lambda x: torch.cat([*x.chunk(2, 1)[::-1], x[:, [3, 0]], torch.ones(1, 1)], 1).t(),
    "pad": lambda x: F.pad(torch.stack(x.unbind(1)).flip(0), (1, 2), value=0.5),
    "writes": written,
    "scatter": lambda x: torch.cat(
        [x.scatter_add(1, BATCH[None], x)]
        + [
            x.scatter_reduce(1, BATCH[None], 1 - x, how, include_self=own)
            for how in ("sum", "mean", "amax", "amin")
            for own in (True, False)
        ]
    ),
    "index add": lambda x: x.t().index_add(0, BATCH, x.t()[1:], alpha=2).t(),
    "a constant read as a number": lambda x: x[:, : int(BATCH.max()) + 1] * BATCH.tolist()[1],
    "sigmoid": lambda x: x.sigmoid().view(-1),
}
CASES |= {name: (lambda f=f: Lambda(f), (4,)) for name, f in FUNCTIONS.items()}


@pytest.mark.parametrize(("make", "shape"), CASES.values(), ids=CASES)
def test_it_computes_what_torch_does(make, shape):
    torch.manual_seed(0)
    module, x = make(), 2 * torch.randn(3, *shape)
    network = Network.from_torch(module, x)
    assert network.input_shape == shape
    for row in x.to(next(module.parameters(), x).dtype):
        expected = module.eval()(row[None].clone()).detach().numpy().ravel()
        assert network(row[None].numpy())[0] == pytest.approx(expected, abs=1e-5)
        assert network.replay(row.numpy().ravel()) == pytest.approx(expected, abs=1e-5)


def test_layers_are_named_as_in_model_and_the_module_is_left_alone():
    module = Residual()
    before = copy.deepcopy(module.state_dict())
    network = Network.from_torch(module, torch.zeros(2, *IMAGE))
    network.replay(np.ones(IMAGE))
    assert [layer.name for layer in network.layers] == ["relu", "relu#2", None, None, "leaky_relu"]
    assert network.layers[0].shape == IMAGE
    assert all(part.training for part in module.modules())
    assert all(torch.equal(before[key], value) for key, value in module.state_dict().items())


def test_a_dense_stack_is_exact_and_keeps_its_own_weights():
    module = nn.Sequential(nn.Linear(3, 200), nn.ReLU(), nn.Linear(200, 2)).double()
    network = Network.from_torch(module, np.zeros(3))
    assert network.layers[0].pre.exact
    assert network.output.exact
    with torch.no_grad():
        module[2].weight.zero_()
    assert network.output.terms[1].all()
    with pytest.raises(ModelError, match="weights"):
        network.replay(np.zeros(3))


def through_a_view(x):
    buffer = torch.zeros(2, 4)
    buffer[0].copy_(x[0])
    return x if buffer.tolist()[0][0] < 1e6 else -x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() < 1e6 else -x, "data-dependent"),
        (lambda x: x if x.tolist()[0][0] < 1e6 else -x, "data-dependent"),
        (lambda x: x if x.data.numpy().max() < 1e6 else -x, "data-dependent"),
        (lambda x: x * max(1, float(x.max()) / 1e6), "data-dependent"),
        (through_a_view, "data-dependent"),
        (lambda x: x[x < 1e6], "lt at node"),
        (F.gelu, "gelu at node 'gelu'"),
        (lambda x: x * x, "mul at node"),
        (lambda x: x.tanh() + 1, "tanh of node"),
        (lambda x: x + x.max(1).indices, "position of a maximum"),
        (lambda x: x + 1e-9 * torch.rand(4), "random"),
        (lambda x: x.long().float(), "cast"),
        (lambda x: F.batch_norm(x[:, None], None, None, training=True), "statistics"),
        (lambda x: x @ torch.ones(3, 3), "failed on"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(ModelError, match=message):
        Network.from_torch(Lambda(function), torch.ones(1, 4))


def hidden(function):
    """Behind a ReLU that no input of the import's comparison switches on."""
    return Lambda(lambda x: (function(x) - 1e6).relu() + 0 * x.sum())


def through_numpy(x):
    constant = torch.zeros(4)
    constant.numpy()[0] = 5
    return x + constant


def under_autocast(x):
    with torch.autocast("cpu"):
        return (x @ torch.eye(4)).float()


def remembering(x, earlier=[torch.zeros(1, 4)]):  # noqa: B006, B008
    earlier.append(x)
    return x + (earlier[-2] - 1e6).relu()


CALLS = itertools.count()
HIDDEN_REFUSALS = {
    "float16": (lambda x: x.half().float(), "narrower"),
    "float8": (lambda x: x.to(torch.float8_e5m2).float(), "narrower"),
    "autocast": (under_autocast, "narrower"),
    "a copy into integers": (lambda x: torch.zeros(1, 4).long().copy_(x).float(), "cast"),
    "a sum in integers": (lambda x: x.sum(1, dtype=torch.int64).float(), "cast"),
    "bits": (lambda x: x.view(torch.int32).float(), "bits"),
    "state": (lambda x: x + next(CALLS), "keeps state"),
    "an earlier input": (remembering, "keeps state"),
    "python's randomness": (lambda x: x + random.random(), "random"),
    "a copy that is not traced": (lambda x: nn.Parameter(x) * 1, "cannot trace"),
    "a write through numpy": (through_numpy, "through NumPy"),
}


@pytest.mark.parametrize(("function", "message"), HIDDEN_REFUSALS.values(), ids=HIDDEN_REFUSALS)
def test_refusals_that_no_sample_would_show(function, message):
    with pytest.raises(ModelError, match=message):
        Network.from_torch(hidden(function), torch.ones(1, 4))


def integers_written(x):
    y = torch.empty(1, 4)
    y[:, :2], y[:, 2:] = torch.tensor([3, 1]), x[:, :2]
    return y


def clamped_through_an_alias(x):
    y = x * 1
    y.data.view(2, 2).t()[0].clamp_(max=2e6)
    return y


HIDDEN_CASES = {
    "integers chosen": lambda x: torch.where(torch.arange(4) < 1, x, torch.tensor([1, 2, 3, 0])),
    "integers joined": lambda x: torch.cat([x, torch.tensor([[2]])], 1),
    "integers written": integers_written,
    "a constant like the input": lambda x: x + (torch.full_like(x, 1e12) + 3e3 - 1e12),
    "nearest": lambda x: F.interpolate(x[None], 82),
    "an alias": clamped_through_an_alias,
    "a crossed clamp": lambda x: x.clamp(3e6, 2e6),
    "slopes": lambda x: F.leaky_relu(x, -3.0) + F.leaky_relu(-x, 2.0),
}


@pytest.mark.parametrize("function", HIDDEN_CASES.values(), ids=HIDDEN_CASES)
def test_what_no_sample_would_show(function):
    module, x = hidden(function), torch.tensor([[4e6, 7e6, -9e6, 3e6]])
    network = Network.from_torch(module, torch.ones(1, 4))
    assert network(x.numpy())[0] == pytest.approx(module(x).numpy().ravel(), abs=4)


def test_a_cache_is_no_state():
    table = functools.cache(lambda size: torch.arange(size) / size)
    assert (
        Network.from_torch(Lambda(lambda x: x + table(4)), torch.ones(1, 4)).output.bias[2] == 0.5
    )


def test_a_python_number_counts_as_torch_rounds_it():
    network = Network.from_torch(Lambda(lambda x: x.clamp(max=0.1)), torch.ones(1, 1))
    assert network(np.ones((1, 1))) == network.replay(np.ones(1)) > 0.1
