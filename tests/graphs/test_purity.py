"""Models that are right on every graph that is tried, and wrong on others or at other times."""

import contextlib
import dataclasses
import functools
import itertools
import math
import os
import random
import sys
import time
from argparse import Namespace

import numpy as np
import pytest
import torch
from graphs import zoo
from torch import nn, relu
from torch.nn import functional as F
from torch_geometric import nn as gnn
from torch_geometric.utils import add_self_loops

import layerproof as lp
from layerproof.errors import ModelError
from layerproof.graphs._proof.dissect import dissect
from layerproof.graphs._subject import open_subject

SPREADS = "any(neighbour.on = 1) => class = 1"
LATE = 10**7


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    monkeypatch.setattr("layerproof.graphs._sampling.CELLS", 3000)


class Harmed(nn.Module):
    """It has the property wherever harm(self, x, edge_index) is 0."""

    def __init__(self, harm, **attributes):
        super().__init__()
        self.layer, self.harm = gnn.SimpleConv("max"), harm
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x, edge_index):
        lead = self.layer(x, edge_index) - 0.5 - 9 * self.harm(self, x, edge_index)
        return torch.cat([0 * lead, lead], -1)


def prove(model, text=SPREADS, schema=zoo.FLAG):
    return lp.prove_graph_property(model, text, schema=schema, timeout=60)


def ring(nodes):
    steps = np.arange(nodes)
    return zoo.graph([1] * nodes, np.array([(steps + 1) % nodes, steps]).T)


def cases(**named):
    return pytest.mark.parametrize("harm", named.values(), ids=named.keys())


def band(number):
    return 5000 < number < 6000


def caught(_, x, e):
    try:
        x.view(-1, 5500)
    except RuntimeError:
        return 0
    return 1


def guarded(_, x, e):
    try:
        x[e[0]].view(e.size(1), -1)
    except RuntimeError:
        return -1
    return 0


def suppressed(_, x, e):
    with contextlib.suppress(RuntimeError):
        x.view(-1, 5500)
        return 1
    return 0


def scripted(x: torch.Tensor) -> float:
    return float(5000 < x.size(0) < 6000)


class BySize(gnn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j, size_i):
        return x_j * band(1.0 * size_i)


@cases(
    float=lambda _, x, e: band(1.0 * x.size(0)),
    logarithm=lambda _, x, e: 8.5 < math.log(x.shape[0]) < 8.7,
    numpy=lambda _, x, e: int(70 < np.sqrt(e.size(1)) < 80),
    range=lambda _, x, e: band(len(range(x.size(0)))),
    reflected=lambda _, x, e: (5500.0).__eq__(x.size(0)),
    text=lambda _, x, e: f"{x.size(0)}" == "5500",
    shape_as_text=lambda _, x, e: "5500" in str(x.shape),
    method=lambda _, x, e: x.size(0).bit_length() == 13,
    real=lambda _, x, e: band(x.size(0).real),
    product=lambda _, x, e: band(x.shape.numel()),
    by_type=lambda _, x, e: type(x.size(0)) is int and band(x.size(0)),
    stride=lambda _, x, e: band(e.stride(0)),
    offset=lambda _, x, e: band(e[1].storage_offset()),
    by_torch=lambda _, x, e: band(torch.sym_float(x.size(0))),
    numel=lambda _, x, e: 1.0 * x.numel() == 5500,
    slice=lambda _, x, e: band(slice(x.size(0)).indices(LATE)[1]),
    caught=caught,
    suppressed=suppressed,
)
def test_a_branch_at_middling_sizes(harm):
    model = Harmed(harm)
    assert not zoo.run(model, ring(5500)).argmax(1).any()
    assert prove(model).status == "unknown"


def test_a_size_that_pyg_hands_to_a_message():
    model = Harmed(lambda own, x, e: own.inner(x, e), inner=BySize("max"))
    assert not zoo.run(model, ring(5500)).argmax(1).any()
    assert prove(model).status == "unknown"


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_branch_in_torchscript():
    function = torch.jit.script(scripted)
    assert prove(Harmed(lambda _, x, e: function(x))).status == "unknown"


def test_an_error_that_is_caught_only_without_edges():
    assert prove(Harmed(guarded), "degree = 0 => class = 0").status != "proved"
    assert "catches errors" in prove(Harmed(guarded)).reason


def stored_as_truth(_, x, e):
    some = torch.zeros(1, dtype=torch.bool)
    some[0] = e.size(1)
    return 1 - some.float()


@cases(
    a_truth_value=lambda _, x, e: 1 - torch.tensor(e.size(1), dtype=torch.bool).float(),
    a_stored_truth_value=stored_as_truth,
    a_fill=lambda _, x, e: relu(torch.full_like(x, x.size(0)) - LATE),
    a_width=lambda _, x, e: relu(x.expand(-1, x.size(0)).sum(1, keepdim=True) - LATE),
    a_step=lambda _, x, e: x.expand(-1, 40)[:, :: x.size(0)].sum(1, keepdim=True) - x,
)
def test_a_size_that_torch_makes_more_of_than_rows(harm):
    model = Harmed(harm)
    with pytest.raises(ModelError, match="number of nodes or edges"):
        dissect(open_subject(model, None, zoo.FLAG).model)


def test_edges_that_are_capped_by_a_multiple_of_the_nodes():
    def lost(own, x, e):
        return own.layer(x, e) - own.layer(x, e[:, : x.expand(-1, 5000).numel()])

    assert prove(Harmed(lost)).status == "unknown"


CALLS, STEP, FIRST = 0, 0, None
LOG, TABLE, OPTIONS = [], {"calls": 0}, Namespace(calls=0)
CHOICES = {"now": abs, "next": abs}
TOTAL, ARRAY, TICKS = torch.zeros(1), np.zeros(1), itertools.count()


def in_a_global(*_):
    global CALLS
    CALLS += 1
    return CALLS > LATE


def step():
    global STEP
    STEP += 1


def remember(x):
    global FIRST
    FIRST = x.size(0)


def from_the_first_graph(_, x, e):
    if FIRST is None:
        remember(x)
    return FIRST > LATE


def in_a_table(*_):
    CHOICES["now"] = CHOICES["next"]
    return CHOICES["now"](0)


def in_a_dict(*_):
    TABLE["calls"] += 1
    return TABLE["calls"] > LATE


def in_an_object(*_):
    OPTIONS.calls += 1
    return OPTIONS.calls > LATE


def in_a_default(*_, log=[]):  # noqa: B006
    log.append(None)
    return len(log) > LATE


def on_a_function(*_):
    on_a_function.calls = getattr(on_a_function, "calls", 0) + 1
    return on_a_function.calls > LATE


def in_a_closure():
    calls = 0

    def harm(*_):
        nonlocal calls
        calls += 1
        return calls > LATE

    return harm


class Tally:
    calls = 0
    log = _log = []  # noqa: RUF012


def on_a_class(*_):
    Tally.calls += 1
    return Tally.calls > LATE


def on_a_library(*_):
    sys.modules[__name__].tally = getattr(sys.modules[__name__], "tally", 0) + 1
    return sys.modules[__name__].tally > LATE


def imported(*_):
    from time import time

    return time() < 0


@functools.cache
def cached_log():
    return []


@cases(
    a_global=in_a_global,
    a_global_that_another_sets=lambda *_: STEP > LATE,
    a_global_set_once=from_the_first_graph,
    a_list=lambda *_: LOG.append(None) or len(LOG) > LATE,
    a_dict=in_a_dict,
    a_table_of_functions=in_a_table,
    a_dict_that_is_only_read=lambda *_: TABLE["calls"] > LATE,
    an_object=in_an_object,
    a_default=in_a_default,
    a_function=on_a_function,
    a_closure=in_a_closure(),
    a_class=on_a_class,
    a_list_in_a_class=lambda *_: Tally().log.append(None) or len(Tally().log) > LATE,
    a_list_by_its_name=lambda *_: len(getattr(Tally, "_log"[:])) > LATE,
    a_python_module=on_a_library,
    an_array=lambda *_: int(np.add(ARRAY, 1, out=ARRAY)[0] > LATE),
    an_iterator=lambda *_: next(TICKS) > LATE,
    a_cache=lambda *_: cached_log().append(None) or len(cached_log()) > LATE,
    a_tensor=lambda *_: relu(TOTAL - LATE),
    the_clock=lambda *_: time.time() < 0,
    an_import=imported,
    chance=lambda *_: random.random() < 1e-12,
    numpy_chance=lambda *_: np.random.default_rng().random() < 1e-12,
    torch_chance=lambda *_: torch.rand(1).item() > 2,
    the_seed=lambda *_: torch.initial_seed() == LATE,
    the_environment=lambda *_: "LAYERPROOF_HARM" in os.environ,
    the_gradient_mode=lambda *_: torch.is_inference_mode_enabled(),
    an_address=lambda _, x, e: id(x) == 0,
    old_memory=lambda *_: bool(torch.empty(1) == 12345),
)
def test_state_outside_the_module(harm):
    found = prove(Harmed(harm))
    assert (found.status, found.substructure) == ("unknown", None)


def nested(own, *_):
    own.held[0][0][0][0].calls += 1
    return own.held[0][0][0][0].calls > LATE


def through_data(own, *_):
    own.held.data.add_(1)
    return bool(own.held > LATE)


def through_numpy(own, *_):
    own.held.numpy()[0] += 1
    return bool(own.held > LATE)


def first_size(own, x, e):
    if own.held is None:
        own.held = x.size(0)
    return own.held > LATE


def first_features(own, x, e):
    if own.held is None:
        own.held = x.sum(0)
    return relu(own.held - LATE)


def delayed(own, x, e):
    oldest, own.held = own.held[0], [*own.held[1:], x.sum(0)]
    return relu(oldest - LATE)


def on_its_class(own, *_):
    own.__class__.calls = getattr(own, "calls", 0) + 1
    return own.calls > LATE


@pytest.mark.parametrize(
    ("harm", "held"),
    [
        (nested, [[[[Namespace(calls=0)]]]]),
        (through_data, torch.zeros(1)),
        (through_numpy, torch.zeros(1)),
        (first_size, None),
        (first_features, None),
        (delayed, [torch.zeros(1)] * 5),
        (on_its_class, None),
        (lambda own, x, e: own.held.setdefault("nodes", x.size(0)) > LATE, {}),
        (lambda own, *_: own.held.random() < 1e-12, random.Random(0)),
        (lambda own, *_: own.held.random() < 1e-12, np.random.default_rng(0)),
        (lambda own, *_: own.held() < 0, time.time),
        (lambda own, *_: getattr(own, "held"[:])["clock"]() < 0, {"clock": time.time}),
        (lambda own, *_: own.held() > LATE, LOG.__len__),
    ],
)
def test_state_in_the_module(harm, held):
    found = prove(type("Own", (Harmed,), {})(harm, held=held))
    assert (found.status, found.substructure) == ("unknown", None)


def test_hooks():
    def tiring(part, given, output):
        return output - 9 * in_a_global()

    model = Harmed(lambda *_: 0)
    with model.layer.register_forward_hook(tiring):
        assert prove(model).status == "unknown"
    with nn.modules.module.register_module_forward_hook(tiring):
        assert prove(model).status == "unknown"
    assert prove(model).status == "proved"


class Offered(Harmed):
    def forward(self, x, edge_index, edge_attr=None, edge_weight=None):
        harm = 9 * self.harm(x, edge_attr, edge_weight)
        lead = self.layer(x, edge_index) - 0.5 - harm
        return torch.cat([0 * lead, lead], -1)


@cases(
    both=lambda x, rows, weights: rows is not None and x.size(0) > LATE,
    one=lambda x, rows, weights: rows is None and weights is not None,
)
def test_edge_features_that_matter_by_being_there(harm):
    assert prove(Offered(harm)).status == "unknown"


def test_state_that_changes_only_with_edge_features():
    class Counting(Harmed):
        def forward(self, x, edge_index, edge_attr=None):
            self.calls += edge_attr is not None
            return super().forward(x, edge_index)

    assert prove(Counting(lambda own, *_: own.calls > LATE, calls=0)).status == "unknown"


def test_edge_features_that_are_only_moved():
    found = prove(Offered(lambda x, rows, _: rows is not None and rows.float() is None))
    assert (found.status, found.domain.ignores_edges) == ("proved", True)


REAL = lp.Schema(zoo.MIXED.inputs[:2])


def window(x):
    """Above 0 only for sizes very near 0.777."""
    return relu(1 - 1e5 * (x[:, 1:] - 0.777).abs())


class Windowed(nn.Module):
    def __init__(self, harm):
        super().__init__()
        self.harm = harm

    def forward(self, x, edge_index):
        lead = 0 * x[:, :1] + 0.5 - 9 * self.harm(x)
        return torch.cat([0 * lead, lead], -1)


def aliased(x):
    total = torch.zeros(1)
    view = total.numpy()
    total += window(x).sum()
    return float(view[0])


def written_copy(x):
    column = x[:, 1:].contiguous()
    before = 1 * x[:, 1:]
    column += window(x)
    return x[:, 1:] - before


def squeezed(x):
    block = (window(x)[:, :, None, None] * torch.tensor([[0.0, 0], [1, 0]])).squeeze()
    return block.select(1, 0)[..., 1].reshape(-1, 1)


@cases(
    a_list=lambda x: torch.tensor([window(x).sum()]),
    a_fill=lambda x: torch.full((1,), window(x).sum()),
    a_factor=lambda x: torch.zeros(1).add(torch.ones(1), alpha=window(x).sum()),
    a_shape=lambda x: window(x).sum(0).nonzero().size(0),
    a_mask=lambda x: torch.ones(1)[window(x).sum(0) > 0].numel(),
    text=lambda x: "0." not in str(window(x).amax(0)),
    an_alias=aliased,
    a_copy_that_is_a_view=written_copy,
    a_squeeze=squeezed,
    a_rank=lambda x: window(x) * (x[:, 0].squeeze().dim() == 0),
)
def test_values_that_slip_past_the_trace(harm):
    model = Windowed(harm)
    assert zoo.run(model, zoo.graph([[0, 0.777]])).argmax() == 0
    found = prove(model, "true => class = 1", REAL)
    assert found.status != "proved"
    assert found.substructure is None


def test_a_pooled_sum_that_casts():
    def lead(x, _):
        return (0.9 * window(x)).sum(0, dtype=torch.int64).float() - 0.1

    text = "any(node.size > 0.776999 and node.size < 0.777001) => y > 0"
    assert prove(zoo.Function(lead), text, REAL).status != "proved"


def test_scores_that_are_written_to_after_the_softmax():
    def forward(x, _):
        scores = torch.cat([window(x), 0 * x[:, :1] + 0.5], 1)
        chances = scores.softmax(1)
        scores[:, :1] -= window(x)
        return chances

    assert prove(zoo.Function(forward), "true => class = 1", REAL).status != "proved"


def test_a_softmax_over_the_nodes_is_no_ending():
    model = zoo.Function(lambda x, _: (window(x) * torch.arange(5.0)).softmax(0))
    assert open_subject(model, None, REAL).model.ending is None


@dataclasses.dataclass(frozen=True)
class Settings:
    slope: float = 0.1


SETTINGS, SCALE, LEAKY = Settings(), 2.0, functools.partial(F.leaky_relu, negative_slope=0.1)


@torch.no_grad()
def doubled(x, by=SCALE):
    return by * x


def keeping(own, x, e):
    own.embedding, own.every, own.nodes = 2 * x, [x + 1, x + 2], x.size(0)
    return x.new_zeros(own.nodes, 1)


def with_checks(_, x, e):
    nodes, width = x.shape
    if not isinstance(nodes, int) or not nodes > 0:
        raise TypeError(nodes)
    if x.dim() != 2 or width != 1 or (2 * x).shape != x.shape:
        raise ValueError(f"not {x.shape}")
    with torch.no_grad():
        return torch.zeros(x.shape[:1], dtype=x.dtype, device=x.device)[:, None]


@cases(
    training=lambda own, x, e: F.dropout(x, 0.5) if own.training else 0,
    zeros=lambda _, x, e: torch.zeros(x.size(0), 1) + x.new_zeros((x.shape[0], x.size(1))),
    views=lambda _, x, e: x.view(x.size(0), -1) - x.reshape(x.shape) + 0 * x[: x.size(0)],
    loops=lambda own, x, e: 0 * own.layer(x, add_self_loops(e, num_nodes=x.size(0))[0]),
    widths=lambda _, x, e: 0 * x / math.sqrt(x.size(-1)) * float(np.sqrt(2)),
    constants=lambda _, x, e: doubled(x) - SCALE * LEAKY(x) + 0 * SETTINGS.slope,
    comprehension=lambda own, x, e: 0 * sum([part(x, e) for part in own.children()]),
    by_name=lambda own, x, e: 0 * getattr(F, own.plan["act"])(getattr(own, f"lay{'er'}")(x, e)),
    weights=lambda own, x, e: own.gain.data * x * own.gain.item(),
    one_number_squeezed=lambda _, x, e: 0 * x.squeeze().relu().view(-1, 1),
    a_table_of_functions=lambda own, x, e: CHOICES["now"](0),
    keeping=keeping,
    checks=with_checks,
)
def test_ordinary_code_is_proved(harm):
    model = Harmed(harm, plan={"act": "relu"}, gain=nn.Parameter(torch.zeros(1)), clock=[time.time])
    if "getattr" in harm.__code__.co_names:
        del model.clock
    found = prove(model)
    assert found.status == "proved", found.reason


class TakesData(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList([gnn.SAGEConv(1, 4), gnn.GraphConv(4, 4)])

    def forward(self, data, batch=None):
        if batch is None:
            batch = data.batch
        for conv in self.convs:
            data.x = F.dropout(conv(data.x, data.edge_index).relu(), training=self.training)
        data.x = data.x + torch.zeros(data.num_nodes, 4)
        pooled = gnn.global_mean_pool(data.x, batch, data.num_graphs)
        return F.log_softmax(pooled + gnn.global_max_pool(data.x, batch), -1)


@pytest.mark.parametrize(
    "build",
    [
        TakesData,
        lambda: gnn.GraphSAGE(1, 4, 2, 2, dropout=0.5, norm="batch_norm", jk="cat"),
        lambda: gnn.GIN(1, 4, 2, 2, act="leaky_relu", jk="max"),
        lambda: zoo.Function(lambda x, e, layer: layer(x, e), gnn.EdgeConv(nn.Linear(2, 2))),
        lambda: zoo.Function(lambda x, e, layer: layer(x, e), gnn.SAGEConv(1, 2, ["max", "mean"])),
        lambda: zoo.Function(lambda x, e, layer: layer(x, e), gnn.LEConv(1, 2)),
        lambda: zoo.Function(lambda x, e, layer: layer(x, e), gnn.GCNConv(1, 2, normalize=False)),
        lambda: gnn.Sequential(
            "x, edge_index, batch",
            [
                (gnn.SAGEConv(1, 4), "x, edge_index -> x"),
                nn.ReLU(inplace=True),
                (gnn.global_add_pool, "x, batch -> x"),
            ],
        ),
    ],
)
def test_pyg_layers_have_programs(build):
    dissect(open_subject(build(), None, zoo.FLAG).model)
