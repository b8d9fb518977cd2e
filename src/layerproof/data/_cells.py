"""A CSV or TSV file as a grid of text cells. DuckDB decodes it and detects its dialect."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import duckdb

from layerproof.errors import DataError

SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,
}
# Left to itself, DuckDB would take rows that start with # for comments, and ' for a quote.
OPTIONS = "header = false, comment = '', buffer_size = 4194304, max_line_size = 2097152"
UNUSED = "\x1f"  # A character that no table holds.
SPARE_COLUMNS = 8


@dataclass(frozen=True)
class Cells:
    """Every line is a row of the grid. An empty cell is "", and one past a row's end is null."""

    path: Path
    delimiter: str
    quote: str
    escape: str
    width: int

    @classmethod
    def sniff(cls, path: Path) -> Self:
        query = (
            "SELECT Delimiter, Quote, Escape, len(Columns) FROM sniff_csv($path, "
            f"{OPTIONS}, all_varchar = true, sample_size = 2048, {{}})"
        )
        # Rows of uneven length, or stray quotes, hide the delimiter from the strictest reading.
        found: list[tuple[Any, ...]] = []
        for options in (
            "quote = '\"'",
            "quote = ''",
            "quote = '\"', null_padding = true, parallel = false",
        ):
            try:
                found += [tuple(row.values()) for row in _all(query.format(options), path)]
            except DataError as error:
                failure = error
            if found and found[-1][3] > 1:
                break
        if not found:
            raise failure
        delimiter, _, escape, width = found[-1]
        cells = cls(path, delimiter, '"', "\\" if escape == "\\" else '"', width + SPARE_COLUMNS)
        return cells.unquoted() if delimiter == "\t" and cells._has_stray_quotes() else cells

    def lines(self) -> Self:
        """The same file, taken as one cell a line."""
        cells = replace(self, delimiter=UNUSED, width=1)
        return cells.unquoted() if cells._has_stray_quotes() else cells

    def unquoted(self) -> Self:
        return replace(self, quote="", escape="")

    def blocks(self, size: int) -> Iterator[Any]:
        """Arrow record batches of up to `size` rows."""
        return _stream(f"SELECT * FROM {self._source()}", self.path, size)

    def _has_stray_quotes(self) -> bool:
        """Whether quotes are part of the text: obeying them would fail, or merge whole rows."""
        merged = "regexp_matches(concat(*COLUMNS(*)), '\\t.*\\n')"
        try:
            return bool(_all(f"SELECT 1 FROM {self._source()} WHERE {merged} LIMIT 1", self.path))
        except DataError:
            return True

    def _source(self) -> str:
        columns = ", ".join(f"'c{position}': 'VARCHAR'" for position in range(self.width))
        return (
            f"read_csv($path, {OPTIONS}, auto_detect = false, hive_partitioning = false, "
            f"columns = {{{columns}}}, null_padding = true, parallel = false, nullstr = '\x1e', "
            f"delim = '{self.delimiter}', quote = '{self.quote}', escape = '{self.escape}')"
        )


def _all(query: str, path: Path) -> list[dict[str, Any]]:
    return [row for block in _stream(query, path, 1) for row in block.to_pylist()]


def _stream(query: str, path: Path, size: int) -> Iterator[Any]:
    # An absolute path cannot be taken for a URL, nor an escaped one for a pattern.
    literal = "'" + glob.escape(str(path.absolute())).replace("'", "''") + "'"
    try:
        with duckdb.connect(config=SETTINGS) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield from connection.sql(query.replace("$path", literal)).to_arrow_reader(size)
    except (duckdb.Error, OSError, UnicodeError) as error:
        raise DataError(_explain(str(error))) from error


def _explain(message: str) -> str:
    """DuckDB's message without its advice, which is about options that our users do not have."""
    line = re.search(r"Error on Line: (\d+)", message)
    where = f"line {line[1]}" if line else "the file"
    if re.search("unicode|utf-8|utf-16", message, re.IGNORECASE):
        return f"{where} is not UTF-8 text; save the file as CSV UTF-8"
    if "unterminated quote" in message:
        return f'{where} has a stray quote; enclose the cell in quotes, and write a quote as ""'
    if "Expected Number of Columns" in message:
        return f"{where} has more cells than the header"
    if "Maximum line size" in message:
        return f"{where} has over 2 MiB of text in one row"
    return f"{where} cannot be read as a table ({message.strip().splitlines()[0]})"
