"""pytorch-ood's detectors, on a model's logits and the input of its last linear layer.

Install it with `pip install --no-deps pytorch-ood`: only its data sets need torchvision.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn


def _detectors() -> object:
    """The package's own `__init__` would import its data sets."""
    spec = importlib.util.find_spec("pytorch_ood")
    sys.modules.setdefault("pytorch_ood", importlib.util.module_from_spec(spec))
    return importlib.import_module("pytorch_ood.detector")


def last_linear(model: nn.Module) -> nn.Linear:
    return [part for part in model.modules() if isinstance(part, nn.Linear)][-1]


def fit_peers(model: nn.Module, x: Tensor, y: Tensor) -> Callable[[Tensor], dict[str, Tensor]]:
    """A function that gives each detector's scores, the higher the more trustworthy.

    KNN and ViM come in several settings, of which the tables take the best on the test data.
    """
    ood, head = _detectors(), last_linear(model)

    def embed(inputs: Tensor) -> tuple[Tensor, Tensor]:
        seen = []
        with (
            torch.no_grad(),
            head.register_forward_hook(lambda _, a, out: seen.append((a[0], out))),
        ):
            for batch in inputs.split(250):
                model(batch.to(head.weight.device))
        features, logits = (torch.cat(part).cpu() for part in zip(*seen, strict=True))
        return features, logits

    features, labels = embed(x)[0], y.unique(return_inverse=True)[1]
    weight, bias, width = head.weight.cpu(), head.bias.cpu(), features.shape[1]
    on_features = {
        "Mahalanobis": ood.Mahalanobis(None),
        **{f"KNN/{k}": ood.KNN(None, k=k) for k in (1, 10, 50)},
        **{
            f"ViM/{d}": ood.ViM(None, d, weight, bias) for d in (width // 8, width // 4, width // 2)
        },
    }
    for detector in on_features.values():
        detector.fit_features(features, labels)
    on_logits = {"MSP": ood.MaxSoftmax(None), "energy": ood.EnergyBased(None)}

    def scores(inputs: Tensor) -> dict[str, Tensor]:
        features, logits = embed(inputs)
        # In float32 a third of the top softmax values would tie at 1.
        found = {name: d.predict_logits(logits.double()) for name, d in on_logits.items()}
        found |= {name: d.predict_features(features) for name, d in on_features.items()}
        return {f"pytorch-ood {name}": -values for name, values in found.items()}

    return scores
