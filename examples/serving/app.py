"""A small guarded model behind FastAPI. A larger model answers whatever the guard rejects.

uvicorn --app-dir examples/serving --factory app:digits_app
"""

from collections.abc import Callable
from typing import Annotated

import torch
from fastapi import FastAPI
from pydantic import BaseModel, Field
from sklearn.datasets import load_digits
from torch import Tensor, nn

import layerproof as lp

Pixel = Annotated[float, Field(ge=0, le=1)]
Image = Annotated[list[Pixel], Field(min_length=64, max_length=64)]


class Request(BaseModel):
    images: list[Image] = Field(min_length=1, max_length=1024)


class Response(BaseModel):
    digits: list[int]
    fallbacks: int
    """How many the larger model answered. The guarantee covers only the others."""


def serve(guard: lp.Guard, larger: Callable[[Tensor], Tensor]) -> FastAPI:
    app = FastAPI()

    @app.post("/predict")
    def predict(request: Request) -> Response:  # Runs in a pool of threads, which share the guard.
        rejected = []

        @torch.no_grad()
        def fallback(rows: Tensor) -> Tensor:
            rejected.extend(rows)
            return larger(rows)

        digits = guard.predict(torch.tensor(request.images), fallback)
        return Response(digits=digits.tolist(), fallbacks=len(rejected))

    return app


def digits() -> list[tuple[Tensor, Tensor]]:
    """Training, calibration and test rows."""
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(0))
    return [(x[rows].float() / 16, y[rows]) for rows in order.tensor_split([700, 1400])]


def trained(width: int, x: Tensor, y: Tensor) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()
    return model.eval()


def digits_app() -> FastAPI:
    """Trains in seconds. Your own service would call `lp.Guard.load` instead."""
    train, calibration, _ = digits()
    guard = lp.Guard.fit(trained(8, *train), train, calibration, max_error=0.03)
    return serve(guard, trained(256, *train))
