import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.random import RandomState
from sklearn.covariance import EmpiricalCovariance
from toys import blobs

import layerproof as lp
from layerproof.guard._mutation import OPERATORS, Layer, Mutator


def mutated(operator, rate, seed):
    random = torch.Generator().manual_seed(0)
    shapes = [(40, 3, 3, 3), (60, 40), (5, 60)]
    layers = [
        Layer(torch.randn(shape, generator=random), torch.randn(shape[0], generator=random))
        for shape in shapes
    ]
    before = copy.deepcopy(layers)
    for edit in list(OPERATORS[operator](layers, rate, RandomState(seed))):
        edit.tensor[edit.index] = edit.values
    return [
        [torch.cat([layer.weight.flatten(1), layer.bias[:, None]], 1) for layer in side]
        for side in (before, layers)
    ]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("operator", ["nai", "ws", "ns"])
def test_neuron_operators_do_what_the_paper_says(operator, seed):
    before, after = mutated(operator, 0.1, seed)
    assert torch.equal(before[-1], after[-1])
    changed = [(a != b).any(1) for a, b in zip(before, after, strict=True)]
    assert 7 <= sum(rows.sum() for rows in changed) <= 10
    for a, b, rows in zip(before, after, changed, strict=True):
        a, b = a[rows], b[rows]
        if operator == "nai":
            assert torch.equal(b, -a)
        elif operator == "ws":
            assert torch.equal(a[:, :-1].sort().values, b[:, :-1].sort().values)
            assert torch.equal(a[:, -1], b[:, -1])
        else:
            assert torch.equal(a[a[:, 0].argsort()], b[b[:, 0].argsort()])


def test_gaussian_fuzzing_alters_its_share_of_the_weights():
    before, after = (
        torch.cat([x[:, :-1].flatten() for x in side]) for side in mutated("gf", 0.1, 0)
    )
    noise = (after - before)[after != before]
    assert len(noise) / len(before) == pytest.approx(0.1, abs=0.01)
    assert noise.std() == pytest.approx(1, abs=0.15)


@pytest.fixture(scope="module")
def mutants(model):
    return lp.Guard.fit(model, blobs(400, 0), method="mutants", operator="ws", mutants=60)


def test_the_score_is_walds_test_on_mutants_that_keep_their_accuracy(mutants, model):
    (x, y), state = blobs(400, 0), mutants._state
    probes = state.judge.probes
    mutator = Mutator(state.observer.model, state.observer.head, 2, 0.005)
    votes = torch.stack([mutator.predict(seed, x) for seed in probes.seeds.tolist()])
    own = model(x).argmax(1)
    assert ((votes == y).sum(1) >= 0.9 * (own == y).sum()).all()
    low, changes = max(0.01, (votes != own).double().mean().item()), (votes != own).cumsum(0)
    tried = torch.arange(1, 61)[:, None]
    ratio = changes * np.log(3) + (tried - changes) * np.log((1 - 3 * low) / (1 - low))
    stop = (ratio.abs() < np.log(19)).cumprod(0).sum(0).clamp(max=59)
    agreeing = stop + 1 - changes.gather(0, stop[None])[0]
    assert stop.min() < 10
    assert mutants(x).score.numpy() == pytest.approx((agreeing + 1 / 3) / (stop + 2), abs=1e-5)


def test_mutants_leave_the_model_alone_and_threads_share_them(mutants, model):
    weights, batches = copy.deepcopy(model.state_dict()), [blobs(9, seed)[0] for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        scores = list(pool.map(lambda x: mutants(x).score, batches))
    assert torch.equal(torch.cat(scores), mutants(torch.cat(batches)).score)
    assert all(torch.equal(weights[name], value) for name, value in model.state_dict().items())


def test_a_rate_that_ruins_every_mutant_is_refused(model):
    with pytest.raises(lp.LayerproofError, match=r"--mutation-rate below 0\.9"):
        lp.Guard.fit(model, blobs(200, 0), method="mutants", mutation_rate=0.9, mutants=50)


def test_training_rows_cannot_calibrate_a_method_that_reads_them_first(model):
    rows = blobs(400, 0)
    with pytest.raises(lp.CertificationError, match="also training rows"):
        lp.Guard.fit(model, rows, rows, method="mutants", mutants=3, max_error=0.2)


def test_mahalanobis_distances_are_scikit_learns(model):
    (x, y), fresh = blobs(900, 0), blobs(50, 1)[0]
    guard = lp.Guard.fit(model, (x, y), method="mahalanobis", layers=["1"], batch_size=100)
    features, asked = (model[:2](rows).detach().double().numpy() for rows in (x, fresh))
    means = np.stack([features[y == at].mean(0) for at in range(3)])
    shared = EmpiricalCovariance(assume_centered=True).fit(features - means[y])
    nearest = np.min([shared.mahalanobis(asked - mean) for mean in means], 0)
    assert guard(fresh).score.numpy() == pytest.approx(4 - 2 * nearest / 16, abs=0.01)


def test_the_perturbation_takes_inputs_nearer_to_a_class(model):
    plain, moved = (
        lp.Guard.fit(model, blobs(900, 0), method="mahalanobis", perturbation=step)
        for step in (0, 0.002)
    )
    x = blobs(200, 1)[0]
    with torch.inference_mode():
        assert (moved(x).score > plain(x).score).double().mean() > 0.95
    assert torch.equal(moved(x).logits, plain(x).logits)
