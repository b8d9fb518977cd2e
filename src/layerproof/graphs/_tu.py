"""Read a TU folder to the same graphs as PyG's `TUDataset`, and say where a file is wrong."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from layerproof.errors import DataError
from layerproof.graphs._graphs import Array


@dataclass(frozen=True)
class Folder:
    arrays: dict[str, Array]
    """x, edge_index, edge_attr and y, where it has them. Nodes are numbered through all graphs."""
    sizes: Array
    attributes: tuple[int, int]
    """How many of the nodes' and of the edges' features are attributes. One-hot labels follow."""


@dataclass(frozen=True)
class _File:
    name: str
    rows: Array
    lines: list[int]

    def check(self, wrong: Array, fault: str) -> None:
        if len(found := np.nonzero(wrong)[0]):
            raise DataError(f"{self.name}, line {self.lines[found[0]]}: {fault}")


def read_tu(folder: Path) -> Folder:
    found = [*folder.glob("*_A.txt"), *folder.glob("raw/*_A.txt")]
    if len(found) != 1:
        raise DataError("a TU folder has one NAME_A.txt, in it or in its raw/")
    stem = str(found[0]).removesuffix("A.txt")
    edges, owners = _read(found[0], True, 2), _read(Path(f"{stem}graph_indicator.txt"), True, 1)
    batch, nodes = owners.rows[:, 0] - 1, len(owners.rows)
    owners.check(
        ~np.isin(np.diff(batch, prepend=-1), (0, 1)) | (batch < 0),
        "graphs must be numbered 1, 2, 3 and so on, in order",
    )
    ends = edges.rows - 1
    edges.check(
        (ends < 0) | (ends >= nodes),
        f"the nodes are numbered from 1 to {nodes}, as the lines of {owners.name}",
    )
    edges.check(batch[ends[:, 0]] != batch[ends[:, 1]], "the edge joins two different graphs")
    sizes = np.bincount(batch)
    (x, of_nodes), (rows, of_edges) = (
        _features(stem, "node", owners),
        _features(stem, "edge", edges),
    )
    # Loops are dropped, and the features of duplicates are added up.
    kept = ends[:, 0] != ends[:, 1]
    pairs, places = np.unique(ends[kept] @ [nodes, 1], return_inverse=True)
    edge_attr = np.zeros((len(pairs), rows.shape[1]), np.float32)
    np.add.at(edge_attr, places, rows[kept])
    arrays = {"x": x, "edge_index": np.array(np.divmod(pairs, nodes)), "edge_attr": edge_attr}
    if (path := Path(f"{stem}graph_attributes.txt")).exists():
        arrays["y"] = _read(path, False).rows
    elif (path := Path(f"{stem}graph_labels.txt")).exists():
        arrays["y"] = np.unique(_read(path, True).rows.ravel(), return_inverse=True)[1]
    return Folder(arrays, sizes, (of_nodes, of_edges))


def _features(stem: str, what: str, listed: _File) -> tuple[Array, int]:
    """The attributes and then the one-hot labels, and the number of attributes."""
    parts, count = [np.zeros((len(listed.rows), 0))], 0
    for labels, kind in enumerate(("attributes", "labels")):
        if not (path := Path(f"{stem}{what}_{kind}.txt")).exists():
            continue
        rows = _read(path, bool(labels)).rows
        if len(rows) != len(listed.rows):
            raise DataError(
                f"{path.name} has {len(rows)} lines of numbers, and {listed.name} has "
                f"{len(listed.rows)}; each needs one for every {what}"
            )
        if labels:
            parts += [c[:, None] == np.arange(c.min(), c.max() + 1) for c in rows.T]
        else:
            parts, count = [rows], rows.shape[1]
    return np.hstack(parts, dtype=np.float32), count


def _read(path: Path, whole: bool, width: int | None = None) -> _File:
    """Numbers with commas between them, or with spaces alone."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "save it as UTF-8 text")
        raise DataError(f"{path.name} cannot be read ({cause})") from error
    rows, lines = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.rstrip(", \t")).strip():
            continue
        try:
            row = [float(cell) for cell in line.split("," if "," in line else None)]
        except ValueError:
            row = []
        if len(row) != (width := width or len(row)) or not row:
            wanted = {0: "numbers", 1: "one number"}.get(width, f"{width} numbers")
            between = "" if width == 1 else " with commas between"
            raise DataError(
                f"{path.name}, line {number}: expected {wanted}{between}, not {line[:40]!r}"
            )
        rows.append(row)
        lines.append(number)
    if not rows:
        raise DataError(f"{path.name} is empty")
    file = _File(path.name, np.array(rows), lines)
    if not whole:
        return file
    file.check(
        ~(abs(file.rows) < 2**53) | (file.rows != file.rows.round()), "expected whole numbers"
    )
    return _File(path.name, file.rows.astype(np.int64), lines)
