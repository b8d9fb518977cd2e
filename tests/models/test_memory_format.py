import pytest
import torch
from torch import nn

import layerproof as lp


class Deep(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.body = nn.Sequential(*(nn.Conv2d(3, 3, 3, padding=1) for _ in range(8)))
        self.head, self.flatten, self.strides = nn.Linear(75, 2), flatten, []

    def forward(self, x):
        self.strides.append(x.stride(1))
        return self.head(self.flatten(self.body(x)))


@pytest.mark.parametrize(
    ("flatten", "stride"),
    [
        (lambda x: x.flatten(1), 1),
        (lambda x: x.view(len(x), -1), 25),
        (lambda x: x.as_strided((len(x), 75), (75, 1)), 25),
    ],
)
def test_a_deep_cnn_is_fed_channels_last_only_where_that_changes_nothing(flatten, stride):
    torch.manual_seed(0)
    model, x = Deep(flatten), torch.rand(20, 3, 5, 5)
    logits = lp.Guard.fit(model, x)(x).logits
    assert model.strides[-1] == stride
    assert torch.allclose(logits, model(x), atol=1e-6)
