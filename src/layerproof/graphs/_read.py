"""From PyG objects, TU folders and .npz files to `Graphs`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from layerproof.errors import DataError, LayerproofError, describe
from layerproof.graphs._graphs import Array, Form, Graphs
from layerproof.graphs._tu import read_tu
from layerproof.usercode import load_callable

FORMS = "PyG graphs (one, a list, a dataset or a loader), a TU folder, a .npz or file.py:function"
KEYS = ("x", "edge_index", "edge_attr", "edge_weight", "y")


def read_graphs(source: Any) -> list[Graphs]:
    """The ways to read a source, the fullest first. What the model takes shows which is meant."""
    if isinstance(source, Graphs):
        return [source]
    if not isinstance(source, str | os.PathLike):
        return [_from_objects(source)]
    path = Path(source)
    try:
        if path.is_dir():
            return _from_folder(path)
        if path.suffix.lower() == ".npz" and path.is_file():
            with np.load(path) as file:
                return [_from_npz(file)]
    except DataError as error:
        raise DataError(f"{path}: {error}") from error
    except Exception as error:
        raise DataError(f"{path}: cannot be read as graphs ({describe(error)})") from error
    if not path.exists() and ":" in path.name:
        return [_from_function(str(source))]
    raise DataError(f"{path}: {f'graphs are {FORMS}' if path.exists() else 'no such file'}")


def _from_function(reference: str) -> Graphs:
    function = load_callable(reference)
    try:
        return _from_objects(function())
    except LayerproofError:
        raise
    except Exception as error:
        raise DataError(f"{reference}: calling it failed with {describe(error)}") from error


def _from_objects(source: Any) -> Graphs:
    several = hasattr(source, "__getitem__") or isinstance(source, Iterable)
    items = source if several and not isinstance(source, Data | HeteroData) else [source]
    parts, labels = [], []
    for item in items:
        if isinstance(item, HeteroData):
            raise DataError("heterogeneous graphs are not supported; use .to_homogeneous()")
        if not isinstance(item, Data):
            raise DataError(f"expected {FORMS}; found {type(item).__name__}")
        if "edge_label_index" in item:
            raise DataError("these graphs are for link prediction, which is not supported")
        arrays = {key: _array(item[key]) for key in KEYS if key in item}
        sizes = np.diff(_array(item.ptr)) if isinstance(item, Batch) else [item.num_nodes or 0]
        try:
            parts.append(_checked(arrays, np.asarray(sizes)))
        except DataError as error:
            raise DataError(f"graph {sum(map(len, parts))}: {error}") from error
        labels.append(parts[-1].labels)
    if not parts:
        raise DataError("there are no graphs")
    if len({(part.x.shape[1], part.edge_attr.shape[1]) for part in parts}) > 1:
        raise DataError("the graphs differ in their numbers of node or edge features")
    known = [y.ravel() for y in labels if y is not None]
    return replace(Graphs.union(parts), labels=np.concatenate(known) if known else None)


def _from_folder(path: Path) -> list[Graphs]:
    folder = read_tu(path)
    whole = _checked(folder.arrays, folder.sizes)
    # TUDataset leaves attributes out unless it is asked for them.
    return [
        replace(whole, x=whole.x[:, nodes:], edge_attr=whole.edge_attr[:, edges:])
        for nodes in sorted({0, folder.attributes[0]})
        for edges in sorted({0, folder.attributes[1]})
    ]


def _from_npz(file: Mapping[str, Array]) -> Graphs:
    arrays = {key: file[key] for key in KEYS if key in file}
    if "edge_index" not in arrays:
        raise DataError(f"it has no edge_index, only {', '.join(file) or 'nothing'}")
    edge_index = arrays["edge_index"] = _edges(arrays["edge_index"])
    x, pointer = arrays.get("x"), next((file[k] for k in ("node_ptr", "ptr") if k in file), None)
    edge_sizes: Array | None = (
        np.diff(file["edge_ptr"].astype(np.int64)) if "edge_ptr" in file else None
    )
    if edge_sizes is not None and (edge_sizes.sum() != edge_index.shape[1] or edge_sizes.min() < 0):
        raise DataError("edge_ptr must rise from 0 to the number of edges")
    sizes: Array
    if pointer is not None:
        sizes = np.diff(pointer.astype(np.int64))
    elif "batch" in file:
        if (np.diff(file["batch"].astype(np.int64)) < 0).any():
            raise DataError("the nodes must be in the order of their graphs, and batch is not")
        sizes = np.bincount(file["batch"])
    elif x is not None and x.ndim == 3:
        sizes, arrays["x"] = np.full(len(x), x.shape[1]), x.reshape(-1, x.shape[2])
    elif edge_sizes is not None:
        sizes = np.ones(len(edge_sizes), np.int64)
        np.maximum.at(sizes, np.repeat(np.arange(len(sizes)), edge_sizes), edge_index.max(0) + 1)
        if x is not None and len(x) != sizes.sum():
            raise DataError("edge_ptr alone does not say which nodes a graph has; add node_ptr")
    else:
        sizes = np.array([edge_index.max(initial=0) + 1 if x is None else len(x)])
    if edge_sizes is not None:
        if len(edge_sizes) != len(sizes):
            raise DataError(f"edge_ptr is of {len(edge_sizes)} graphs, and there are {len(sizes)}")
        if (edge_index < np.repeat(sizes, edge_sizes)).all():
            arrays = _numbered_through(arrays, sizes, edge_sizes)
    return _checked(arrays, sizes)


def _numbered_through(arrays: dict[str, Array], sizes: Array, edges: Array) -> dict[str, Array]:
    """From nodes that are numbered from 0 in each graph."""
    return {**arrays, "edge_index": arrays["edge_index"] + np.repeat(sizes.cumsum() - sizes, edges)}


def _array(value: Any) -> Array:
    return value.detach().to_dense().cpu().numpy() if isinstance(value, Tensor) else np.array(value)


def _edges(edge_index: Array) -> Array:
    whole = edge_index.dtype.kind in "iu" or not edge_index.size
    if edge_index.ndim != 2 or len(edge_index) != 2 or not whole:
        raise DataError(
            f"edge_index must be integers of shape (2, edges), not {edge_index.dtype} of shape "
            f"{edge_index.shape}"
        )
    return edge_index.astype(np.int64)


def _table(arrays: Mapping[str, Array], key: str, rows: int, of: str) -> Array:
    values = arrays.get(key, np.zeros((rows, 0), np.float32))
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or len(values) != rows:
        raise DataError(
            f"{key} must be numbers, with a row for each of the {rows} {of}; it is {values.dtype} "
            f"of shape {values.shape}"
        )
    table = values[:, None] if values.ndim == 1 else values
    return table if table.dtype == np.float64 else table.astype(np.float32)


def _checked(arrays: Mapping[str, Array], sizes: Array) -> Graphs:
    if "edge_index" not in arrays:
        raise DataError("it has no edge_index; a sparse adj_t is not supported")
    if not len(sizes) or sizes.min() < 1:
        raise DataError("every graph needs a node")
    edge_index, nodes = _edges(arrays["edge_index"]), int(sizes.sum())
    if ((edge_index < 0) | (edge_index >= nodes)).any():
        raise DataError(f"edge_index names nodes outside 0 to {nodes - 1}")
    owners = np.repeat(np.arange(len(sizes)), sizes)[edge_index]
    if (owners[0] != owners[1]).any():
        raise DataError("an edge joins two different graphs")
    order = np.argsort(owners[0], kind="stable")
    edges = [_table(arrays, key, len(order), "edges") for key in ("edge_attr", "edge_weight")]
    x, edge_attr = (arrays.get(key, np.zeros((0, 0))) for key in ("x", "edge_attr"))
    form = Form(
        flat_nodes=x.ndim == 1,
        flat_edges=edge_attr.ndim == 1,
        weighted="edge_weight" in arrays,
        whole_nodes=x.dtype.kind in "iu",
        whole_edges=edge_attr.dtype.kind in "iu",
    )
    labels = arrays["y"] if "y" in arrays and arrays["y"].dtype.kind in "biuf" else None
    x = _table(arrays, "x", nodes, "nodes")
    return Graphs(x, edge_index[:, order], np.hstack(edges)[order], sizes, form, labels)
