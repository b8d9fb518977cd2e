import pytest
import torch


@pytest.fixture(autouse=True)
def _repeatable_weights():
    torch.manual_seed(0)
