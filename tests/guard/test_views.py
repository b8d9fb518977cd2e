import pytest
import torch
from toys import blobs

import layerproof as lp
from layerproof.guard._views import resolve_views


@pytest.mark.parametrize("name", ["flip", "shift", "flip-shift"])
def test_built_in_views_agree_across_layouts(name):
    (view,), x = resolve_views(name), torch.rand(2, 3, 9, 7)
    assert torch.equal(view(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), view(x))
    assert torch.equal(view(x[:, 0]), view(x)[:, 0])
    assert not torch.equal(view(x), x)


def test_flip_mirrors_left_and_right():
    assert resolve_views("flip")[0](torch.tensor([[[1.0, 2], [3, 4]]])).tolist() == [
        [[2, 1], [4, 3]]
    ]


def negate_noise(x):
    x[:, 3:] *= -1
    return x


def test_a_view_that_keeps_the_label_improves_the_score():
    """The model leans on a feature that is pure noise, which the view negates."""
    model = torch.nn.Sequential(torch.nn.Linear(6, 3), torch.nn.ReLU(), torch.nn.Linear(3, 3))
    with torch.no_grad():
        model[0].weight.copy_(torch.eye(3).repeat(1, 2))
        model[0].bias.fill_(10)
        model[2].weight.copy_(torch.eye(3))
        model[2].bias.zero_()
    data, test = (blobs(300, 0), blobs(1500, 1)), blobs(3000, 2)
    before = test[0].clone()
    plain, viewed = (lp.Guard.fit(model, *data, views=v) for v in ((), negate_noise))
    assert viewed.evaluate(test).guard.auroc > plain.evaluate(test).guard.auroc + 0.05
    assert torch.equal(viewed(test[0]).logits, plain(test[0]).logits)
    assert viewed(test[0]).profile.shape == (3000, 2, 3)
    assert torch.equal(test[0], before)
