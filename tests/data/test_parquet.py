import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.reading import read
from PIL import Image

from layerproof.data import Classes, Columns, open_data
from layerproof.errors import DataError


@pytest.fixture
def table(tmp_path):
    def write(columns, metadata=None, **options):
        pq.write_table(pa.table(columns, metadata=metadata), tmp_path / "t.parquet", **options)
        return tmp_path / "t.parquet"

    return write


def png(level):
    Image.new("L", (2, 2), level).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


def test_columns_of_numbers(table):
    columns = {"ID": ["07", "08", "09"], "a": [1, None, 3], "b": [True, False, True]}
    data = read(table(columns | {"label": [1.0, None, 0.0], "__index_level_0__": [5, 6, 7]}))
    np.testing.assert_equal(data.inputs, [[1, 1], [np.nan, 0], [3, 1]])
    assert (data.ids, data.labels) == (["07", "08", "09"], [1, None, 0])


def test_long_row_groups_of_a_wide_table_stay_aligned(table):
    x = np.random.default_rng(0).random((10_000, 9), dtype=np.float32)
    columns = {f"f{i}": column for i, column in enumerate(x.T)} | {"label": np.arange(10_000)}
    data = read(table(columns, row_group_size=4500), size=700)
    assert (data.inputs, data.labels) == (x.tolist(), list(range(10_000)))


def test_a_column_of_arrays_or_of_text(table):
    data = read(table({"x": [[[1, 2]], None, [[3, 4]]]}))
    assert (data.inputs, list(data.faults)) == ([[[1, 2]], [[3, 4]]], [1])
    x = np.arange(12.0).reshape(3, 2, 2)
    assert read(table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(x)})).inputs == x.tolist()
    path = table({"idx": [0, 1], "text": ["a", "b"], "label": pa.array("xy").dictionary_encode()})
    data = read(path, Columns(features=("text",)))
    assert (data.inputs, data.labels) == (["a", "b"], ["x", "y"])


def test_hugging_face_images_and_class_names(table):
    info = {"info": {"features": {"label": {"names": ["dog", "cat"]}}}}
    images = [png(10), {"bytes": b"junk", "path": None}, None, png(30)]
    columns = {"img": images, "coarse": [0] * 4, "label": [0, 1, -1, 1]}
    path = table(columns, {"huggingface": json.dumps(info)})
    data = read(path)
    assert [image.getpixel((0, 0)) for image in data.inputs] == [10, 30]
    assert (data.labels, list(data.faults)) == ([0, 1, None, 1], [1, 2])
    assert Classes.resolve(2, None, [open_data(path)]).names == ("dog", "cat")
    assert Classes(2, ("Cat", "Dog")).indices(data.labels[:2], "t").tolist() == [1, 0]
    assert Classes(2, ("cat", "other")).indices(data.labels[:2], "t").tolist() == [0, 1]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [[1], [1, 2]]}, "differ in length"),
        ({"x": pa.array([], pa.int8())}, "no rows"),
        ({"x": [{"a": 1}]}, "unusable values"),
        ({"x": [1], "label": [0.5]}, "label 0.5"),
    ],
)
def test_bad_tables(table, columns, message):
    with pytest.raises(DataError, match=f"t.parquet: .*{message}"):
        read(table(columns))
