import pytest
import torch

from layerproof.devices import exact_float32, pick_device
from layerproof.errors import LayerproofError


def test_the_default_is_cuda_where_there_is_one():
    assert pick_device(None).type == ("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta"])
def test_an_unknown_device_is_refused_with_the_known_ones(name):
    with pytest.raises(LayerproofError, match="this machine has cpu"):
        pick_device(name)


def test_overlapping_blocks_restore_the_users_precision():
    matmul = torch.backends.cuda.matmul
    usual, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    first, second = exact_float32(), exact_float32()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    between = matmul.fp32_precision
    second.__exit__(None, None, None)
    after, matmul.fp32_precision = matmul.fp32_precision, usual
    assert (between, after) == ("ieee", "tf32")


def test_a_model_may_use_torchs_older_switches_inside_a_block():
    with exact_float32():
        with torch.backends.cudnn.flags(enabled=False):
            assert not torch.backends.cudnn.enabled
        assert torch.get_float32_matmul_precision() == "highest"
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32
