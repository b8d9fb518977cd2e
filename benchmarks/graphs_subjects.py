"""The networks and graphs of the graph benchmarks. Trained networks are kept in a cache folder."""

import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as F
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.io import read_tu_data

from layerproof.data import Feature, Schema

EXAMPLE = Path(__file__).parents[1] / "examples" / "graph_algorithms"
CACHE = Path.home() / ".cache" / "layerproof-benchmarks"
ATOMS = {
    "MUTAG": "C N O F I Cl Br",
    "Mutagenicity": "C O Cl H N F Br S P I Na K Li Ca",
}
sys.path.append(str(EXAMPLE))


@contextmanager
def timed():
    """Yields a list that ends up with the seconds of wall and of processor time."""
    seconds, start = [], (time.perf_counter(), time.process_time())
    yield seconds
    seconds += [time.perf_counter() - start[0], time.process_time() - start[1]]


def cached(name, build, train, seed=0):
    torch.manual_seed(seed)
    model, path = build(), CACHE / f"graphs-{name}-{seed}.safetensors"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_model(train(model), path)
    safetensors.torch.load_model(model, path)
    return model.eval()


class Supplied(nn.Module):
    """A sum-aggregating GraphSAGE of Hojny et al. (2024), from its JSON and its weights."""

    def __init__(self, data, name):
        super().__init__()
        stem = data / "graphs" / "weights" / f"scip_mpnn_{name}"
        self.plan = json.loads(stem.with_suffix(".json").read_text())
        weights, self.layers = np.load(stem.with_suffix(".npz")), nn.ModuleList()
        for at, entry in enumerate(self.plan):
            sizes, layer, names = (
                (entry.get("in_channels"), entry.get("out_channels")),
                nn.Identity(),
                {},
            )
            if entry["layer"] == "sage":
                layer = gnn.SAGEConv(*sizes, aggr="sum")
                names = {"lin_r.weight": "w1", "lin_l.weight": "w2", "lin_l.bias": "b"}
            elif entry["layer"] == "dense":
                layer, names = nn.Linear(*sizes), {"weight": "w", "bias": "b"}
            layer.load_state_dict({k: torch.tensor(weights[f"{at}.{v}"]) for k, v in names.items()})
            self.layers.append(layer)

    def forward(self, x, edge_index, batch=None):
        for entry, layer in zip(self.plan, self.layers, strict=True):
            x = layer(x, edge_index) if entry["layer"] == "sage" else layer(x)
            x = gnn.global_add_pool(x, batch) if entry["layer"] == "add_pool" else x
            x = x.relu() if entry.get("activation") else x
        return x


class Classifier(nn.Module):
    """Three GIN layers, with max and mean pooling."""

    def __init__(self, features, width=32):
        super().__init__()
        self.layers = nn.ModuleList(
            gnn.GINConv(gnn.MLP([size, width, width])) for size in (features, width, width)
        )
        self.head = nn.Linear(2 * width, 2)

    def forward(self, x, edge_index, batch):
        for layer in self.layers:
            x = layer(x, edge_index).relu()
        pooled = [gnn.global_max_pool(x, batch), gnn.global_mean_pool(x, batch)]
        return self.head(torch.cat(pooled, 1))


def fit(model, graphs, epochs):
    optimiser = torch.optim.Adam(model.parameters(), 0.005)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for _ in range(epochs):
        for rows in torch.randperm(len(graphs)).split(64):
            batch = Batch.from_data_list([graphs[row] for row in rows])
            optimiser.zero_grad()
            F.cross_entropy(model(batch.x, batch.edge_index, batch.batch), batch.y).backward()
            optimiser.step()
        schedule.step()
    return model


def predictions(model, graphs):
    batch = Batch.from_data_list(graphs)
    with torch.no_grad():
        return model(batch.x, batch.edge_index, batch.batch).argmax(1).numpy()


def molecules(data, name):
    """The graphs, and a schema with the atoms' names."""
    dataset = InMemoryDataset()
    dataset.data, dataset.slices, _ = read_tu_data(str(data / "graphs" / name / "raw"), name)
    atoms = tuple(Feature(atom, type="binary") for atom in ATOMS[name].split())
    graphs = [Data(graph.x, graph.edge_index, y=graph.y) for graph in dataset]
    return graphs, Schema(atoms, one_hot=(frozenset(range(len(atoms))),))


def motifs(data):
    file = np.load(data / "graphs" / "ba2motifs_regenerated.npz")
    parts = np.split(file["edge_index"].astype(np.int64), file["edge_ptr"][1:-1], axis=1)
    labels = torch.tensor(file["y"])[:, None]
    return [
        Data(torch.ones(25, 1), torch.tensor(e), y=y) for e, y in zip(parts, labels, strict=True)
    ]


def cora(data):
    file = np.load(data / "graphs" / "cora.npz")
    return Data(
        *(torch.tensor(a) for a in (file["x"].astype("f"), file["edge_index"])),
        y=torch.tensor(file["y"]),
    )
