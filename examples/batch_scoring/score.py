"""Score several files with a guard on a Ray cluster.

    python score.py ADDRESS FOLDER

ADDRESS is a running cluster's HOST:PORT, or auto. The files and scores.csv are written to FOLDER.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import layerproof as lp

address, folder = sys.argv[1], Path(sys.argv[2])
folder.mkdir(exist_ok=True)

# Stand-ins for your own model and data: a small classifier of digits, and four files of inputs.
torch.manual_seed(0)
digits = load_digits()
order = torch.randperm(len(digits.target))
x, y = torch.tensor(digits.data).float()[order] / 16, torch.tensor(digits.target)[order]
train, held_out = (x[:400], y[:400]), (x[400:-1000], y[400:-1000])
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(100):
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(train[0]), train[1]).backward()
    optimiser.step()
files = [folder / f"part-{number}.npy" for number in range(4)]
for file, rows in zip(files, x[-1000:].chunk(4), strict=True):
    np.save(file, rows)

# The model, the guard and the rows all travel to the workers. Guard.fit takes ray= too.
guard = lp.Guard.fit(model, train, calibration=held_out, max_error=0.05)
counts = lp.score_files(guard, files, folder / "scores.csv", ray=address)
print(f"Accepted {counts.accepted:,} of {counts.rows:,} digits; rejected {counts.rejected}.")
