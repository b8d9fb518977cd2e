"""Small models and data whose right answers are known."""

import torch
from torch import nn


def train(model, x, y, steps=200):
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(steps):
        rows = torch.randint(len(x), (64,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
    return model.eval()


def blobs(rows, seed, shares=(1, 1, 1), distance=2.5):
    """Unit Gaussians in 6 dimensions. Class k is centred `distance` along axis k."""
    random = torch.Generator().manual_seed(seed)
    y = torch.multinomial(torch.tensor(shares).float(), rows, True, generator=random)
    return torch.randn(rows, 6, generator=random) + distance * nn.functional.one_hot(y, 6), y


def mlp(classes=3):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, classes)
    )


def blob_model(shares=(1, 1, 1), distance=2.5):
    return train(mlp(len(shares)), *blobs(3000, 99, shares, distance))


def always_first(classes=2):
    """Its hidden layers see the input, but it always predicts class 0."""
    model = mlp(classes).eval()
    with torch.no_grad():
        model[-1].weight.zero_()
        model[-1].bias.copy_(torch.eye(classes)[0] * 4)
    return model
