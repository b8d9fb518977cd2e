"""CSV and TSV tables: where the header is, and what the cells mean."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from layerproof.data._cells import Cells
from layerproof.data._columns import RESERVED, Column, assign_roles, fold
from layerproof.data._dataset import Columns, Dataset, Rows
from layerproof.data._labels import Label, spelled_integer
from layerproof.data._raw import as_raw
from layerproof.errors import DataError

SAMPLE_ROWS = 200
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
ANY_NUMBER = re.compile(NUMBER.replace(r"\.", "[.,]") + "|true|false", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class CsvTable(Dataset):
    def __init__(self, path: Path, name: str, wanted: Columns, *, stored: bool) -> None:
        self.name, cells = name, Cells.sniff(path)
        given = [*(wanted.features or ()), wanted.label, wanted.id, *RESERVED]
        known = {fold(name) for name in given if name and not _is_number(name)}
        sample = _sample(cells)
        self._cells = (cells.lines() if _is_one_column(sample, known) else cells).checked()
        sample = _sample(self._cells)
        titles = _count_titles(sample)
        first, *rest = sample[titles:]
        if _is_header(first, rest, known):
            names, body, self._skip = first, rest, titles + 1
        else:
            body, self._skip = [first, *rest], titles
            names = _positional_names(max(map(_length, body)), wanted, stored)
        if not body:
            raise DataError("there is a header, but there are no rows")
        self._width = max(_length(names), 1)
        self._names = names[: self._width]
        values = list(zip_longest(*body, fillvalue=""))
        values += [()] * (self._width - len(values))
        self._roles = assign_roles(list(map(_column, self._names, values)), wanted, stored=stored)
        self.columns = self._roles.columns
        numbers = [cell for position in self._roles.features for cell in values[position]]
        self._comma = self._roles.kind == "numbers" and self._has_decimal_comma(numbers)

    def _read(self, size: int) -> Iterator[Rows]:
        roles = self._roles
        for cells, faults in self._blocks(size):
            labels = None if roles.label is None else _to_labels(cells[roles.label])
            ids = None if roles.id is None else cells[roles.id].fill_null("").to_pylist()
            if roles.kind == "text":
                texts = enumerate(cells[roles.features[0]].to_pylist())
                yield Rows([text for row, text in texts if row not in faults], labels, ids, faults)
            else:
                numbers = self._to_numbers([cells[i] for i in roles.features], faults)
                yield Rows(as_raw(np.delete(numbers, list(faults), axis=0)), labels, ids, faults)

    def _labels(self) -> Iterable[Label]:
        if (position := self._roles.label) is not None:
            for cells, faults in self._blocks(1024):
                labels = enumerate(_to_labels(cells[position]))
                yield from (label for row, label in labels if row not in faults)

    def _blocks(self, size: int) -> Iterator[tuple[list[Any], dict[int, str]]]:
        """The columns of the table's body, and the rows whose cells cannot be told apart."""
        skip = self._skip
        for block in _filled_blocks(self._cells, size):
            block, skip = block.slice(skip), max(0, skip - len(block))
            if len(block):
                cells = block.columns
                short = np.flatnonzero(_mask(cells[self._width - 1].is_null())).tolist()
                faults = dict.fromkeys(short, f"the row has fewer than {self._width} cells")
                long = np.flatnonzero(_any_filled(cells[self._width :])).tolist()
                faults |= dict.fromkeys(long, f"the row has more than {self._width} cells")
                yield cells, faults

    def _to_numbers(self, columns: list[Any], faults: dict[int, str]) -> NDArray[np.float64]:
        """The cells as (rows, columns). A row with a cell that is no number is put in `faults`."""
        cells = text = pa.concat_arrays(columns)
        rows = len(columns[0])
        if self._comma:  # A point is then a thousands mark at best, so it must not parse.
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
        try:
            numbers = text.cast(pa.float64())
        except pa.ArrowInvalid:
            text = pc.utf8_lower(pc.utf8_trim_whitespace(text.fill_null("")))
            for word, digit in (("true", "1"), ("false", "0")):
                text = pc.if_else(pc.equal(text, word), digit, text)
            valid = pc.match_substring_regex(text, f"^{NUMBER}$")
            missing = pc.is_in(text, pa.array(MISSING))
            for index in np.flatnonzero(~_mask(pc.or_(valid, missing))).tolist():
                name = self._names[self._roles.features[index // rows]]
                reason = f"{cells[index].as_py()[:40]!r} in the column {name!r} is not a number"
                faults.setdefault(index % rows, reason)
            numbers = pc.if_else(valid, text, "nan").cast(pa.float64())
        return np.asarray(numbers.to_numpy(zero_copy_only=False)).reshape(-1, rows).T

    def _has_decimal_comma(self, cells: list[str]) -> bool:
        commas = [cell for cell in cells if "," in cell and _is_number(cell)]
        points = [cell for cell in cells if "." in cell and _is_number(cell)]
        if commas and points:
            raise DataError(
                f"numbers are written both like {commas[0]!r} and like {points[0]!r}; "
                "save them with one decimal mark and no thousands separator"
            )
        if commas and self._cells.delimiter != ";" and all(map(THOUSANDS.fullmatch, commas)):
            raise DataError(
                f"the comma in {commas[0]!r} may mark decimals or thousands; "
                "save numbers with a decimal point and no thousands separator"
            )
        return bool(commas) or (self._cells.delimiter == ";" and not points)


def _filled_blocks(cells: Cells, size: int) -> Iterator[Any]:
    """The grid without its empty rows."""
    for block in cells.blocks(size):
        if _any_filled(block.columns[:1]).all():
            yield block
        else:
            yield block.filter(_any_filled(block.columns))


def _any_filled(columns: list[Any]) -> NDArray[np.bool_]:
    """For each row, whether any of these columns holds more than white space."""
    if not columns:
        return np.zeros(0, dtype=bool)
    filled = pc.not_equal(pc.utf8_trim_whitespace(pa.concat_arrays(columns)), "").fill_null(False)
    return np.asarray(_mask(filled).reshape(len(columns), -1).any(axis=0))


def _mask(values: Any) -> NDArray[np.bool_]:
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _sample(cells: Cells) -> list[list[str]]:
    rows = (
        [cell.strip() for cell in row if cell is not None]
        for block in _filled_blocks(cells, SAMPLE_ROWS)
        for row in zip(*(column.to_pylist() for column in block.columns), strict=True)
    )
    if not (sample := list(islice(rows, SAMPLE_ROWS))):
        raise DataError("there are no rows")
    return sample


def _length(row: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1]), 0)


def _count_titles(sample: list[list[str]]) -> int:
    """How many rows stand above the table. They start with text and are much shorter than it."""
    width = sorted(map(_length, sample))[len(sample) // 2]
    for count, row in enumerate(sample):
        if not row[0] or _is_number(row[0]) or _length(row) > width / 2:
            return count
    return 0


def _is_one_column(sample: list[list[str]], known: set[str]) -> bool:
    """Whether a first line of one cell is no title, but heads whole lines, commas and all."""
    if len(sample[0]) > 1:
        return False
    first, *rest = sample[_count_titles(sample) :]
    if len(first) > 1 and known.intersection(map(fold, first)):
        return False
    below = zip_longest(*rest, fillvalue="")
    return fold(sample[0][0]) in known or not any(map(_holds_numbers, below))


def _is_header(first: list[str], rest: list[list[str]], known: set[str]) -> bool:
    if known.intersection(map(fold, first)):
        return True
    below = list(zip_longest(*rest, fillvalue=""))
    counted = first[1:] if not first[0] else first
    if counted == [str(position) for position in range(len(counted))]:
        # pandas calls an array's columns 0, 1, 2... A few such cells could be a row of integers.
        fractions = [any("." in cell for cell in cells) for cells in below]
        return len(counted) > 3 or not first[0] or (len(counted) > 1 and all(fractions or [False]))
    tops = [top for top, cells in zip(first, below, strict=False) if _holds_numbers(cells)]
    if tops:
        return any(not _is_number(top) and fold(top) not in MISSING for top in tops)
    return not any(_is_number(top) or len(top.split()) > 2 for top in first)


def _positional_names(width: int, wanted: Columns, stored: bool) -> list[str]:
    """Names for the columns of a table without a header."""
    names = [f"column{position + 1}" for position in range(width)]
    if not stored or not wanted.features or set(wanted.features) <= set(names):
        return names
    if width != len(wanted.features):
        raise DataError(
            f"there is no header to say which of the {width} columns are the "
            f"{len(wanted.features)} features of the fit; add a line of column names"
        )
    return list(wanted.features)


def _column(name: str, cells: tuple[str, ...]) -> Column:
    words = [cell for cell in cells if fold(cell) not in MISSING and not _is_number(cell)]
    if not words or _holds_numbers(cells):
        return Column(name, "numbers")
    return Column(name, "text", f"such as {words[0][:40]!r}")


def _holds_numbers(cells: tuple[str, ...]) -> bool:
    """Whether most of a column's values are numbers. The others are then mistakes in their rows."""
    values = [cell for cell in cells if fold(cell) not in MISSING]
    return 2 * sum(map(_is_number, values)) > len(values)


def _is_number(cell: str) -> bool:
    return ANY_NUMBER.fullmatch(cell) is not None


def _to_labels(column: Any) -> list[Label]:
    return [_to_label(cell.strip()) for cell in column.fill_null("").to_pylist()]


def _to_label(cell: str) -> Label:
    number = spelled_integer(cell.replace(",", "."))
    if number is not None:
        return number
    return None if cell in ("", "NA", "NaN", "nan", "#N/A") else cell
