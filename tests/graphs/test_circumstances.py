"""A proof holds however the model is called: with or without batch, anywhere, with gradients."""

from contextlib import nullcontext

import pytest
import torch
from graphs import zoo
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data
from torch_geometric.utils import degree

import layerproof as lp
from layerproof.errors import ModelError
from layerproof.graphs._proof.dissect import dissect
from layerproof.graphs._proof.local import Local, Structure
from layerproof.graphs._subject import open_subject

PRESENT = "any(node.on = 1) => class = 1"
PATH = Structure(3, ((0, 1), (1, 2)))


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    monkeypatch.setattr("layerproof.graphs._sampling.CELLS", 3000)


def cases(**named):
    return pytest.mark.parametrize("pool", named.values(), ids=named.keys())


class Pooled(nn.Module):
    """It has the property if pool(self, x, batch) is the largest x."""

    def __init__(self, pool):
        super().__init__()
        self.pool, self.gain = pool, nn.Parameter(torch.ones(1))

    def forward(self, x, edge_index, batch=None):
        lead = self.pool(self, self.gain * x, batch) - 0.5
        return torch.cat([0 * lead, lead], -1)


class OfData(Pooled):
    def forward(self, data):
        lead = self.pool(self, data.x, data) - 0.5
        return torch.cat([0 * lead, lead], -1)


def largest(x, batch, unless=False):
    return (gnn.global_mean_pool if unless else gnn.global_max_pool)(x, batch)


def on_a_path(model):
    subject = open_subject(model, None, zoo.FLAG)
    return Local(subject.model, subject.domain).network(PATH)


def check_refused(model, cause):
    found = lp.prove_graph_property(model, PRESENT, schema=zoo.FLAG)
    assert found.status == "unknown"
    assert cause in found.reason
    with pytest.raises(ModelError, match=cause):
        on_a_path(model)


def check_proved(model):
    found = lp.prove_graph_property(model, PRESENT, schema=zoo.FLAG)
    assert found.status == "proved", found.reason
    on_a_path(model)


@cases(
    another_pool=lambda _, x, b: x.mean(0, keepdim=True) if b is None else largest(x, b),
    no_pool=lambda _, x, b: x if b is None else largest(x, b),
    no_classes=lambda _, x, b: x.sum(0, keepdim=True)[:, :0] if b is None else largest(x, b),
    a_node_each=lambda _, x, b: largest(x, torch.arange(x.size(0)) if b is None else b),
    a_sliver=lambda _, x, b: largest(x, b) - 1e-6 * (b is None),
)
def test_another_path_without_batch(pool):
    check_refused(Pooled(pool), "batch")


def test_an_ending_only_with_batch():
    class Ended(Pooled):
        def forward(self, x, edge_index, batch=None):
            scores = super().forward(x, edge_index, batch)
            return scores.softmax(1) if batch is None else scores.log_softmax(1)

    check_refused(Ended(lambda _, x, b: largest(x, b)), "batch")


@cases(
    none=lambda _, x, data: largest(x, data.batch, data.batch is None),
    a_key=lambda _, x, data: largest(x, data.batch, "batch" not in data),
    a_count=lambda _, x, data: largest(x, data.batch, not hasattr(data, "num_graphs")),
)
def test_another_path_for_one_data(pool):
    check_refused(OfData(pool), "batch")


def test_another_path_for_a_real_batch():
    model = OfData(lambda _, x, data: largest(x, data.batch, isinstance(data, Batch)))
    assert lp.prove_graph_property(model, PRESENT, schema=zoo.FLAG).status == "refuted"


def filled(make):
    return lambda _, x, batch: largest(x, make(x) if batch is None else batch)


@cases(
    left_to_pyg=lambda _, x, b: largest(x, b),
    zeros=filled(lambda x: torch.zeros(x.size(0), dtype=torch.long, device=x.device)),
    cast=filled(lambda x: torch.zeros(x.shape[0]).long().to(x.device)),
    new_zeros=filled(lambda x: x.new_zeros(x.size(0), dtype=torch.int64)),
    zeros_like=filled(lambda x: torch.zeros_like(x[:, 0], dtype=torch.long)),
    by_hand=lambda _, x, b: x.amax(0, keepdim=True) if b is None else largest(x, b),
    needed=lambda _, x, b: gnn.global_max_pool(x, b, int(b.max()) + 1),
)
def test_the_same_without_batch(pool):
    check_proved(Pooled(pool))


@pytest.mark.parametrize("pool", zoo.POOLS)
@pytest.mark.parametrize("kind", ["sage", "gin"])
def test_pyg_pools_the_same_without_batch(kind, pool):
    model = zoo.Stack(kind, ["max", "mean"], 1, pool=pool)
    dissect(open_subject(model, None, zoo.FLAG).model)
    on_a_path(model)


def test_zeros_that_are_written_to_are_no_batch():
    def pool(_, x, batch):
        marks = torch.zeros(x.size(0), dtype=torch.long)
        marks += (x[:, 0] > 2).long()
        return largest(x, batch, bool(marks.max()))

    with pytest.raises(ModelError):
        on_a_path(Pooled(pool))


@cases(
    is_cuda=lambda _, x, b: largest(x, b, x.is_cuda),
    is_cpu=lambda _, x, b: largest(x, b, not x.is_cpu),
    type=lambda _, x, b: largest(x, b, x.device.type == "cuda"),
    mps=lambda _, x, b: largest(x, b, x.device.type == "mps"),
    text=lambda _, x, b: largest(x, b, "cuda" in x.type()),
    equal=lambda _, x, b: largest(x, b, x.device == torch.device("cuda:0")),
    weights=lambda own, x, b: largest(x, b, next(own.parameters()).is_cuda),
    index=lambda own, x, b: largest(x, b, own.gain.get_device() >= 0),
    keywords=lambda _, x, b: largest(x.clamp(max=0) if x.is_cuda else x.clamp(min=0), b),
    results=lambda _, x, b: (largest(x, b), largest(x, b, True))[x.is_cuda],
    only_alone=lambda _, x, b: largest(x - (1 if b is None and x.is_cuda else 0), b),
)
def test_another_path_on_a_device(pool):
    check_refused(Pooled(pool), "another device")


def test_a_data_that_is_asked_for_its_device():
    model = OfData(lambda _, x, data: largest(x, data.batch, data.is_cuda))
    check_refused(model, "another device")


@cases(
    mode=lambda _, x, b: largest(x, b, torch.is_grad_enabled()),
    results=lambda _, x, b: largest(x, b, x.requires_grad),
    weights=lambda own, x, b: largest(x, b, own.gain.requires_grad),
    weights_alone=lambda own, x, b: largest(x, b, own.gain.requires_grad and not x.requires_grad),
    on_a_device=lambda _, x, b: largest(x, b, x.is_cuda and x.requires_grad),
    history=lambda own, x, b: largest(x, b, (2 * own.gain).grad_fn is not None),
)
def test_another_path_with_gradients(pool):
    check_refused(Pooled(pool), "gradients")


def moved(own, x, batch):
    own.device, shift = x.device, torch.zeros(1)
    if x.is_cuda:
        shift = shift.cuda()
    return largest(x + shift.to(own.device) + torch.zeros(1, device=x.device.type), batch)


def hooked(own, x, batch):
    if x.requires_grad:
        x.register_hook(lambda gradient: gradient)
        x.retain_grad()
    with torch.no_grad():
        own.embedding = x.detach() if torch.is_grad_enabled() else x
    return largest(x, batch)


@cases(moved=moved, hooked=hooked, typed=lambda own, x, b: largest(x.type(own.gain.type()), b))
def test_the_same_on_a_device_and_with_gradients(pool):
    check_proved(Pooled(pool))


def test_a_batch_has_its_ptr():
    model = OfData(lambda _, x, data: largest(x, data.batch, hasattr(data, "ptr")))
    assert lp.prove_graph_property(model, PRESENT, schema=zoo.FLAG).status == "refuted"


def test_two_pools_of_one_batch_are_unrolled():
    model = Pooled(lambda _, x, b: largest(x, b) + largest(x, b, True))
    assert on_a_path(model)[0]([[0.0, 1, 0.5]]).tolist() == [[0, 1]]


@pytest.mark.parametrize("own", [False, True])
def test_a_model_that_makes_its_own_features(own):
    def pool(_, x, data):
        if x is None:
            x = degree(data.edge_index[1], data.num_nodes)[:, None] ** own
        return largest(x, data.batch)

    graph = Data(edge_index=torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), num_nodes=3)
    with pytest.raises(ModelError, match="its own features") if own else nullcontext():
        open_subject(OfData(pool), [graph])


def test_a_caller_in_inference_mode():
    model = zoo.Function(lambda x, _: torch.cat([0 * x, x - 0.5], 1).log_softmax(1))
    with torch.inference_mode():
        found = lp.prove_graph_property(model, "self.on = 1 => class = 1", schema=zoo.FLAG)
    assert found.status == "proved", found.reason
