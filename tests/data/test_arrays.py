import tracemalloc

import numpy as np
import pytest
from data.reading import read

from layerproof.data import Classes, open_data
from layerproof.errors import DataError

X = np.arange(5 * 2 * 3).reshape(5, 2, 3)
Y = [0, 1, 1, 0, 1]


@pytest.mark.parametrize("x", [X.astype("u1"), X.astype(">f8"), np.asfortranarray(X)])
def test_any_memory_layout_gives_the_same_rows(tmp_path, x):
    np.save(tmp_path / "x.npy", x)
    np.savez_compressed(tmp_path / "x.npz", X=x, y=Y)
    assert read(tmp_path / "x.npy").inputs == read(tmp_path / "x.npz").inputs == X.tolist()


@pytest.mark.parametrize("y", [Y, np.float32(Y), np.bool_(Y), np.c_[Y], np.eye(2)[Y]])
def test_forms_of_labels(tmp_path, y):
    np.savez(tmp_path / "d.npz", x=X, y=y)
    assert read(tmp_path / "d.npz").labels == Y


def test_splits(tmp_path):
    np.savez(path := tmp_path / "d.npz", x_train=X, y_train=list("babab"), x_test=X[:1])
    assert Classes.resolve(2, None, [open_data(f"{path}:train")]).names == ("a", "b")
    assert read(f"{path}:test").labels is None
    with pytest.raises(DataError, match=r"d\.npz:train, d\.npz:test"):
        open_data(path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{}])}, "pickled"),
        ({"x": X[:0]}, "no rows"),
        ({"x": X, "y": Y[:2]}, "5 inputs but 2 labels"),
        ({"x": X, "y": np.ones((5, 2))}, "not one-hot"),
        ({"a": X, "b": Y}, "only 'a', 'b'"),
    ],
)
def test_bad_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(DataError, match=f"d.npz: .*{message}"):
        read(tmp_path / "d.npz")


def test_a_file_that_is_cut_short(tmp_path):
    np.save(path := tmp_path / "x.npy", X)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DataError, match="cut short"):
        open_data(path)


def test_an_archive_is_never_held_whole(tmp_path):
    np.savez_compressed(tmp_path / "d.npz", x=np.zeros((2000, 10_000), np.uint8))
    tracemalloc.start()
    try:
        assert sum(len(batch.ids) for batch in open_data(tmp_path / "d.npz").batches(20)) == 2000
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()
