import pytest
from data.reading import read

from layerproof.errors import DataError


@pytest.mark.parametrize("name", ["d.npz", "d.npy", "d.parquet", "d.csv", "d.pkl"])
def test_a_missing_or_damaged_file_is_named(tmp_path, name):
    with pytest.raises(DataError, match=f"{name}: no such file"):
        read(tmp_path / name)
    (tmp_path / name).write_bytes(bytes(range(255, 0, -1)))
    with pytest.raises(DataError, match=f"{name}: "):
        read(tmp_path / name)
