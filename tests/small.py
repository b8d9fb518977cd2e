"""Small ReLU networks for the tests of rules, and an independent way to check a pattern."""

import itertools

import numpy as np
import torch
from scipy.optimize import linprog
from torch import nn

TOY = [[[1, -1], [1, 1]], [[0.5, -0.2], [-0.5, 0.1]], [[1, -1], [-1, 1]]]
TOY_ROWS = np.array([[0, -1], [1, 0], [0, 1], [4, 3], [1, -1]], float)


def module_of(weights, biases=None):
    parts = []
    for at, matrix in enumerate(weights):
        linear = nn.Linear(len(matrix[0]), len(matrix))
        linear.weight.data = torch.tensor(np.array(matrix), dtype=torch.float32)
        linear.bias.data = torch.tensor(biases[at] if biases else [0] * len(matrix)).float()
        parts += [linear, nn.ReLU()]
    return nn.Sequential(*parts[:-1]).eval()


def random_module(sizes, seed):
    """Its outputs are centred, so that every class occurs."""
    random = np.random.default_rng(seed)
    weights = [random.normal(size=(m, n)) for n, m in itertools.pairwise(sizes)]
    module = module_of(weights, [random.normal(size=m) / 3 for m in sizes[1:]])
    module[-1].bias.data -= torch.tensor(np.median(run(module, uniform(500, sizes[0])), 0))
    module[-1].bias.data += torch.arange(sizes[-1]) / 50
    return module


def uniform(rows, inputs, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (rows, inputs))


def run(module, x):
    with torch.no_grad():
        return module(torch.tensor(x, dtype=torch.float32)).numpy()


def least_lead(module, winner, fixed):
    """The class's least lead over [-1, 1], where each (layer, neuron, on) of `fixed` holds."""
    layers = [
        (m.weight.double().detach().numpy(), m.bias.double().detach().numpy()) for m in module[::2]
    ]
    inputs, least = layers[0][0].shape[1], np.inf
    for states in itertools.product(
        *(itertools.product([0, 1], repeat=len(b)) for _, b in layers[:-1])
    ):
        if any(states[layer - 1][at] != on for layer, at, on in fixed):
            continue
        slope, offset, rows, ceilings = np.eye(inputs), np.zeros(inputs), [], []
        for (weights, bias), on in zip(layers, [*map(np.array, states), None], strict=True):
            slope, offset = weights @ slope, weights @ offset + bias
            if on is not None:
                rows += [*(slope * (1 - 2 * on)[:, None])]
                ceilings += [*(offset * (2 * on - 1) - 1e-6 * on)]
                slope, offset = slope * on[:, None], offset * on
        for rival in set(range(len(offset))) - {winner}:
            found = linprog(slope[winner] - slope[rival], rows, ceilings, bounds=(-1, 1))
            if not found.success:
                break
            least = min(least, found.fun + offset[winner] - offset[rival])
    return least


def write_nnet(path, module, lower=-1, upper=1):
    linears = list(module[::2])
    sizes = [linears[0].in_features, *(m.out_features for m in linears)]
    lines = [[len(linears), sizes[0], sizes[-1], max(sizes)], sizes, [0]]
    lines += [[lower] * sizes[0], [upper] * sizes[0], [0] * (sizes[0] + 1), [1] * (sizes[0] + 1)]
    for linear in linears:
        lines += [*linear.weight.tolist(), *([b] for b in linear.bias.tolist())]
    path.write_text("".join(",".join(map(str, line)) + ",\n" for line in lines))
    return path
