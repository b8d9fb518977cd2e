import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import mlp

from layerproof.attacks import ITERATIONS, Attack, Range, gradient
from layerproof.errors import LayerproofError, ModelError

SPAN = Range(torch.zeros(6), torch.tensor([1.0, 1, 1, 10, 10, 10]))


@given(st.sampled_from(sorted(ITERATIONS)), st.floats(0.001, 0.3), st.integers(0, 99))
def test_an_attack_keeps_to_its_step_and_to_the_range(kind, step, seed):
    random, model = torch.Generator().manual_seed(seed), mlp()
    x = torch.rand(4, 6, generator=random) * SPAN.high
    attacked = Attack(kind, step)(lambda x: model(x)[:, 0], x, SPAN, random)
    change = (attacked - x) / SPAN.high
    size = change.square().mean(1).sqrt() if kind == "fgsm-l2" else change.abs().amax(1)
    assert (size <= step + 1e-6).all()
    assert ((attacked >= 0) & (attacked <= SPAN.high)).all()
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize(("kind", "order"), [("fgsm", 1), ("pgd", 1), ("fgsm-l2", 2)])
def test_on_a_linear_loss_it_reaches_the_dual_norm(kind, order):
    weight, x = torch.tensor([3.0, -1, 2, 0.1, -0.4, 0.2]), SPAN.high[None] / 2
    attacked = Attack(kind, 0.05)(lambda x: x @ weight, x, SPAN, torch.Generator())
    best = 0.05 * (weight * SPAN.high).norm(order) * (6**0.5 if order == 2 else 1)
    assert ((attacked - x) @ weight).item() == pytest.approx(best.item(), rel=1e-4)


@pytest.mark.parametrize("text", ["cw", "pgd:big", "pgd:0", "fgsm:8", "fgsm:nan"])
def test_a_bad_attack_is_refused(text):
    with pytest.raises(LayerproofError, match="attack"):
        Attack.parse(text)


def test_a_model_that_cuts_its_gradient_is_refused():
    with pytest.raises(ModelError, match="no gradient"):
        gradient(lambda x: x.detach().sum(1), torch.ones(2, 3))
