import numpy as np
import pytest
from torch_geometric.data import Batch
from torch_geometric.datasets import TUDataset

from layerproof.errors import DataError
from layerproof.graphs._read import read_graphs

FILES = {
    "A": "1, 2\n2, 1\n3, 4\n4, 3",
    "graph_indicator": "1\n1\n2\n2",
    "node_attributes": "0.5, 1\n1.5, 2\n2.5, 3\n3.5, 4",
}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if text is not None:
            data = text if isinstance(text, bytes) else text.encode()
            (folder / f"T_{name}.txt").write_bytes(data)
    return folder


def test_the_same_graphs_as_pyg_reads(tmp_path):
    """With loops, duplicates, edges in any order, and labels that have gaps."""
    random = np.random.default_rng(0)
    tables = {
        "A": 1 + random.integers(4, size=(60, 2)) + 4 * random.integers(3, size=(60, 1)),
        "graph_indicator": 1 + np.arange(12)[:, None] // 4,
        "graph_labels": np.array([[1], [-1], [1]]),
        "node_labels": 2 * random.integers(1, 4, size=(12, 2)),
        "node_attributes": random.random((12, 2)),
        "edge_labels": random.integers(3, size=(60, 1)),
        "edge_attributes": random.integers(9, size=(60, 1)) / 4,
    }
    texts = {
        name: "".join(", ".join(map(str, row)) + "\n" for row in rows.tolist())
        for name, rows in tables.items()
    }
    readings = read_graphs(write(tmp_path / "T" / "raw", texts))
    for ours, attributes in ((readings[0], True), (readings[-1], False)):
        dataset = TUDataset(tmp_path, "T", use_node_attr=attributes, use_edge_attr=attributes)
        theirs = Batch.from_data_list(list(dataset))
        for key in ("x", "edge_index", "edge_attr", "batch"):
            assert np.array_equal(getattr(ours, key), theirs[key]), key
        assert np.array_equal(ours.labels, theirs.y)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: f"\n{text}\n\n",
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(", ", "\t"),
        lambda text: text.replace("\n", ",\n") + "\n,",
        lambda text: text.replace("\n", " \n\n"),
    ],
)
def test_other_spellings(tmp_path, change):
    graphs = read_graphs(write(tmp_path, {name: change(text) for name, text in FILES.items()}))[0]
    assert graphs.edge_index.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]
    assert graphs.x.tolist() == [[0.5, 1], [1.5, 2], [2.5, 3], [3.5, 4]]


def test_a_last_graph_without_edges(tmp_path):
    assert read_graphs(write(tmp_path, FILES | {"A": "1, 2"}))[0].edge_sizes.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("A", "from, to\n1, 2", "T_A.txt, line 1: expected 2 numbers"),
        ("A", "1, 2\n\n2; 1", "T_A.txt, line 3: expected 2 numbers"),
        ("A", "1, 2\n2, 1.5", "T_A.txt, line 2: expected whole"),
        ("A", "1, 2\n0, 1", "T_A.txt, line 2: the nodes are numbered from 1 to 4"),
        ("A", "1, 2\n2, 1\n2, 3", "T_A.txt, line 3: the edge joins two different graphs"),
        ("A", "1, 2".encode("utf-16"), "T_A.txt cannot be read .*UTF-8"),
        ("graph_indicator", "0\n0\n1\n1", "T_graph_indicator.txt, line 1: graphs must be numbered"),
        ("graph_indicator", "1\n2\n1\n2", "T_graph_indicator.txt, line 3: graphs must be numbered"),
        ("graph_indicator", None, "T_graph_indicator.txt cannot be read"),
        ("node_attributes", "1, 2\n3\n", "T_node_attributes.txt, line 2: expected 2 numbers"),
        ("node_attributes", "", "T_node_attributes.txt is empty"),
        ("node_labels", "1\n2\n3", "T_node_labels.txt has 3 lines .* T_graph_indicator.txt has 4"),
        ("edge_labels", "1\nnan\n1\n1", "T_edge_labels.txt, line 2: expected whole"),
    ],
)
def test_an_error_names_the_file_and_the_line(tmp_path, name, text, message):
    with pytest.raises(DataError, match=message):
        read_graphs(write(tmp_path, FILES | {name: text}))
