"""Networks for one step of each algorithm: built by hand to be correct, or trained."""

import torch
from algorithms import FAR, MAX_NODES
from torch import nn, relu
from torch.nn import functional as F
from torch_geometric.data import Batch
from torch_geometric.nn import MessagePassing


class Layer(MessagePassing):
    """Aggregates send(target, source, edge)."""

    def __init__(self, send, aggr="max"):
        super().__init__(aggr=aggr)
        self.send = send

    def forward(self, x, edge_index, edge_attr=None):
        return self.propagate(edge_index, x=x, edge_attr=edge_attr)

    def message(self, x_i, x_j, edge_attr):
        return self.send(x_i, x_j, edge_attr)


class Bfs(nn.Module):
    def __init__(self):
        super().__init__()
        self.reached = Layer(lambda target, source, edge: source)

    def forward(self, x, edge_index):
        visited = torch.maximum(x, self.reached(x, edge_index))
        return torch.cat([1 - visited, visited], 1)


class Dfs(nn.Module):
    def __init__(self):
        super().__init__()
        self.best, self.moves = Layer(self.offer), Layer(self.move)

    @staticmethod
    def offer(target, source, edge):
        """The priority of an unvisited node, and else 0."""
        return relu(source[:, 4:5] - MAX_NODES * (1 - source[:, :1]))

    @staticmethod
    def move(target, source, child):
        current, best = source[:, 1:2], source[:, 5:6]
        chosen = relu(current - relu(best - target[:, 4:5]))
        return torch.cat([chosen, relu(current + child - 1 - best)], 1)

    def forward(self, x, edge_index, edge_attr):
        best = self.best(x, edge_index)
        chosen, returned = self.moves(torch.cat([x, best], 1), edge_index, edge_attr).unbind(1)
        (unvisited, current, waiting, done, _), onward = x.unbind(1), best[:, 0].clamp(max=1)
        scores = [
            relu(unvisited - chosen),
            relu(unvisited + chosen - 1) + relu(waiting + returned - 1),
            relu(waiting - returned) + relu(current + onward - 1),
            done + relu(current - onward),
        ]
        return torch.stack(scores, 1)


class BellmanFord(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = Layer(lambda target, source, weight: relu(target - source - weight))

    def forward(self, x, edge_index, edge_attr):
        return x - self.gain(x, edge_index, edge_attr)


class Send(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.linear = nn.Linear(inputs, width)

    def forward(self, *parts):
        return relu(self.linear(torch.cat([part for part in parts if part is not None], 1)))


class Learned(nn.Module):
    """A generic message-passing network. `scale` brings the features to about 1."""

    def __init__(self, scale, edge_features, outputs, layers, aggr, width=16, unit=1.0):
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale))
        sizes, self.unit = [len(scale)] + [width] * (layers - 1), unit
        self.layers = nn.ModuleList(Layer(Send(2 * n + edge_features, width), aggr) for n in sizes)
        self.updates = nn.ModuleList(nn.Linear(n + width, width) for n in sizes)
        self.head = nn.Linear(width, outputs)

    def forward(self, x, edge_index, edge_attr=None):
        h, edges = x * self.scale, None if edge_attr is None else edge_attr / self.unit
        for layer, update in zip(self.layers, self.updates, strict=True):
            h = relu(update(torch.cat([h, layer(h, edge_index, edges)], 1)))
        return self.head(h) * self.unit


def learned(algorithm, aggr="max"):
    if algorithm == "bfs":
        return Learned([1.0], 0, 2, 1, aggr)
    if algorithm == "dfs":
        return Learned([1.0, 1.0, 1.0, 1.0, 4 / MAX_NODES], 1, 4, 2, aggr, width=32)
    return Learned([4 / FAR], 1, 1, 1, aggr, unit=FAR / 4)


def train(model, graphs, steps):
    batches = [Batch.from_data_list(graphs[at : at + 64]) for at in range(0, len(graphs), 64)]
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for step in range(steps):
        batch = batches[step % len(batches)]
        outputs = model(batch.x, batch.edge_index, batch.edge_attr)
        regression = batch.y.is_floating_point()
        loss = (
            F.l1_loss(outputs[:, 0], batch.y) if regression else F.cross_entropy(outputs, batch.y)
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def score(model, graphs):
    """Accuracy, or for distances the mean absolute error."""
    batch = Batch.from_data_list(graphs)
    with torch.no_grad():
        outputs = model(batch.x, batch.edge_index, *[batch.edge_attr] * ("edge_attr" in batch))
    if batch.y.is_floating_point():
        return (outputs[:, 0] - batch.y).abs().mean().item()
    return (outputs.argmax(1) == batch.y).double().mean().item()


HAND_BUILT = {"bfs": Bfs, "dfs": Dfs, "bellman_ford": BellmanFord}
