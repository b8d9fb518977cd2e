import numpy as np
import pytest
import torch

from layerproof.data import as_raw, count_rows, take
from layerproof.errors import DataError

X = torch.arange(6).view(3, 2)


def test_as_raw():
    assert as_raw(X) is X
    assert as_raw("a sentence") == as_raw(np.array(["a sentence"])) == ["a sentence"]
    torch.testing.assert_close(as_raw(X.numpy()[::-1]), X.flip(0))
    torch.testing.assert_close(as_raw({"x": X.tolist(), "labels": X}), {"x": X})


@pytest.mark.parametrize("x", [None, {}, [[1], [1, 2]], (X, X[:1]), {"a": X, "b": ["text"]}])
def test_as_raw_refuses(x):
    with pytest.raises(DataError):
        as_raw(x)


@pytest.mark.parametrize("form", [lambda x: x, lambda x: {"a": x}, lambda x: (x, -x)])
@pytest.mark.parametrize(("rows", "kept"), [(slice(1, 3), [1, 2]), ((2, 0), [2, 0]), ([], [])])
def test_take(form, rows, kept):
    torch.testing.assert_close(take(form(X), rows), form(X[kept]))
    assert count_rows(take(form(X), rows)) == len(kept)
    assert take(["a", "b", "c"], rows) == ["abc"[row] for row in kept]
