"""GNNExplainer (Ying et al. 2019) for many instances at once.

Each instance learns a mask m on its edges that minimises the loss against the model's own output,
plus 0.005 sum(m) and the mean entropy of m. Instances are disjoint graphs and their losses are
summed, so each gets the gradients that it would get alone.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.explain.algorithm.utils import set_masks

from layerproof.errors import ModelError
from layerproof.graphs._domain import Head
from layerproof.graphs._graphs import Array, Graphs
from layerproof.graphs._model import GraphModel

EPOCHS, RATE, SIZE, ENTROPY, REPEATS = 100, 0.01, 0.005, 1.0, 3


def explain(model: GraphModel, head: Head, graphs: Graphs, seed: int) -> Array:
    """Each edge's influence in [0, 1], averaged over several starts. A target is a node 0.

    The graphs must have no self-loops, which PyG's masks leave out.
    """
    repeats = REPEATS if model.batches else 1
    copies = graphs.take(np.tile(np.arange(len(graphs)), repeats))
    # As PyG starts them: normal, with a deviation of sqrt(2 / nodes).
    deviation = np.sqrt(2 / copies.sizes).repeat(copies.edge_sizes)
    starts = np.random.default_rng(seed).normal(size=len(deviation)) * deviation
    parts = [copies] if model.batches else list(copies.chunks(0))
    each = np.split(starts, np.cumsum([part.edge_index.shape[1] for part in parts])[:-1])
    masks = [learn_masks(model, head, *pair) for pair in zip(parts, each, strict=True)]
    return np.asarray(np.concatenate(masks).reshape(repeats, -1).mean(0))


def learn_masks(model: GraphModel, head: Head, graphs: Graphs, start: Array) -> Array:
    """From these logits. An edge that has no effect on the output gets 0."""
    if not len(start):
        return start
    with torch.inference_mode(False), torch.enable_grad(), model.exactly():
        masked = model.fresh(model.device)
        rows = model.tensor(graphs.starts if head.task == "node" else np.arange(len(graphs)))
        x, edge_index, edges, batch = model.tensors(graphs)
        owners = batch[edge_index[0]]

        def scores(of: GraphModel) -> Tensor:
            return of.scores(x.clone(), edge_index, edges.clone(), batch, len(graphs))[rows]

        own, logits = scores(model), torch.nn.Parameter(model.tensor(start, model.dtype))
        set_masks(masked.module, logits, edge_index)
        optimiser = torch.optim.Adam([logits], RATE)
        used, shares = torch.zeros_like(logits, dtype=torch.bool), torch.zeros_like(logits)
        for epoch in range(EPOCHS):
            optimiser.zero_grad()
            loss = _loss(scores(masked), own, head, model.ending)
            if not loss.requires_grad:
                raise ModelError("no MessagePassing layer's messages reach the output")
            mask = logits.sigmoid()
            entropy = -mask * (mask + 1e-15).log() - (1 - mask) * (1 - mask + 1e-15).log()
            (loss + (SIZE * mask * used + ENTROPY * entropy * shares).sum()).backward()
            optimiser.step()
            if not epoch and logits.grad is not None:
                used = logits.grad != 0
                shares = (
                    used / torch.bincount(owners[used], minlength=len(graphs)).clamp(min=1)[owners]
                )
        return np.asarray((logits.sigmoid() * used).nan_to_num().numpy(force=True))


def _loss(scores: Tensor, own: Tensor, head: Head, ending: str | None) -> Tensor:
    if head.regression:
        return ((scores - own) ** 2).sum() / own.var(0, correction=0).mean().clamp(min=1e-6)
    if own.shape[1] == 1:
        shift = 0 if ending else head.threshold
        return F.binary_cross_entropy_with_logits(
            scores - shift, (own > shift).to(own), reduction="sum"
        )
    sign = -1 if head.lowest else 1
    return F.cross_entropy(sign * scores, (sign * own).argmax(1), reduction="sum")
