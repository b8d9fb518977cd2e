"""A CSV or TSV file as a grid of text cells. DuckDB decodes it and detects its dialect."""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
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
# Left to itself, DuckDB would take rows that start with # for comments.
OPTIONS = "header = false, comment = '', buffer_size = 4194304, max_line_size = 2097152"
# Semicolons come before commas, which such a file uses as its decimal mark.
DELIMITERS = ("\t", ";", ",", "|")
NO_DELIMITER = "\x1f"
SPARE_COLUMNS = 8
MIXED_ENDS = "Windows and Unix line ends are mixed; save the file again with one kind"
QUOTING = 'enclose such a cell in quotes, and write the quote inside it as ""'


@dataclass(frozen=True)
class Cells:
    """Every line is a row of the grid. An empty cell is "", and one past a row's end is null."""

    path: Path
    delimiter: str
    width: int
    escape: str = '"'
    quote: str = '"'
    strict: bool = False
    """Only a strict reading finds stray quotes; only a lenient one takes mixed line ends."""

    @classmethod
    def sniff(cls, path: Path) -> Self:
        """DuckDB favours the widest table, even if it skips nearly every row to get it."""
        lines = next(_bytes(path), b"").count(b"\n")
        found = [cls._sniff(path, f"delim = '{delimiter}'") for delimiter in DELIMITERS]
        if whole := [(skip, cells) for skip, cells in filter(None, found) if 2 * skip <= lines]:
            return min(whole, key=lambda candidate: candidate[0])[1]
        for uneven in ("ignore_errors = true", "null_padding = true, parallel = false"):
            if candidate := cls._sniff(path, f"{uneven}, quote = ''"):
                return candidate[1]
        return cls(path, NO_DELIMITER, 1)

    @classmethod
    def _sniff(cls, path: Path, options: str) -> tuple[int, Self] | None:
        """The rows that DuckDB would skip and its dialect, if it finds more than one column."""
        query = (
            f"SELECT SkipRows, Delimiter, len(Columns), Escape FROM sniff_csv($path, {OPTIONS}, "
            f"all_varchar = true, sample_size = 200, strict_mode = false, {options})"
        )
        with suppress(DataError):
            skip, delimiter, width, escape = _first(query, path, 0)
            if width > 1:
                escape = "\\" if escape == "\\" else '"'
                return skip, cls(path, delimiter, width + SPARE_COLUMNS, escape)
        return None

    def lines(self) -> Self:
        """The same file, taken as one cell a line."""
        return type(self)(self.path, NO_DELIMITER, 1)

    def checked(self) -> Self:
        """The same grid, obeying quotes only where that loses and merges no rows."""
        plain, strict = replace(self, quote="", escape=""), replace(self, strict=True)
        if not any(b'"' in chunk for chunk in _bytes(self.path)):
            return plain
        # Tab-separated sentences are commonly written with no quoting, so their quotes are text.
        optional = self.delimiter in ("\t", NO_DELIMITER)
        try:
            merged, *filled = strict._census()
            # After a quote that never closes, a strict reading ends early and reports nothing.
            if filled != list(self._census()[1:]):
                raise DataError(f"near line {filled[0]}, a quote never closes; {QUOTING}")
        except DataError as error:
            if not optional or str(error) == MIXED_ENDS:
                raise
            return plain
        return plain if optional and merged else strict

    def blocks(self, size: int) -> Iterator[Any]:
        """Arrow record batches of up to `size` rows."""
        return _stream(f"SELECT * FROM {self._source()}", self.path, self.width, size)

    def _census(self) -> tuple[int, ...]:
        """How many rows seem to have swallowed another, and how many cells each column has."""
        merged = "regexp_matches(concat(*COLUMNS(*)), '\\t.*\\n')"
        query = f"SELECT count(*) FILTER ({merged}), count(COLUMNS(*)) FROM {self._source()}"
        return _first(query, self.path, self.width)

    def _source(self) -> str:
        columns = ", ".join(f"'c{position}': 'VARCHAR'" for position in range(self.width))
        return (
            f"read_csv($path, {OPTIONS}, auto_detect = false, hive_partitioning = false, "
            f"columns = {{{columns}}}, null_padding = true, parallel = false, nullstr = '\x1e', "
            f"delim = '{self.delimiter}', quote = '{self.quote}', escape = '{self.escape}', "
            f"strict_mode = {self.strict})"
        )


def _bytes(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(2**22):
            yield chunk


def _first(query: str, path: Path, width: int) -> tuple[Any, ...]:
    (block,) = _stream(query, path, width, 1)
    return tuple(column[0].as_py() for column in block.columns)


def _stream(query: str, path: Path, width: int, size: int) -> Iterator[Any]:
    # An absolute path cannot be taken for a URL, nor an escaped one for a pattern.
    literal = "'" + glob.escape(str(path.absolute())).replace("'", "''") + "'"
    # DuckDB keeps what it has read of a file up to its memory limit, so that starts low. Where
    # long rows need more, the query runs again and goes on from where it stopped.
    done = 0
    for megabytes in (48 + width // 8, 256 + width // 4, 1024 + width, 8192):
        try:
            limit = {"memory_limit": f"{megabytes}MB"}
            with duckdb.connect(config=SETTINGS | limit) as connection:
                connection.execute("SET enable_progress_bar = false")
                reader = connection.sql(query.replace("$path", literal)).to_arrow_reader(size)
                for block in islice(reader, done, None):
                    done += 1
                    yield block
            return
        except (duckdb.Error, OSError, MemoryError, UnicodeError) as error:
            failure = error
            if "Out of Memory" not in str(error):
                break
    raise DataError(_explain(str(failure))) from failure


def _explain(message: str) -> str:
    """DuckDB's message without its advice, which is about options that our users do not have."""
    line = re.search(r"Error on Line: (\d+)", message)
    where = f"line {line[1]}" if line else "the file"
    if re.search("invalid unicode|utf-8 encoded|can't decode", message, re.IGNORECASE):
        return f"{where} is not UTF-8 text; save the file as CSV UTF-8"
    if "unterminated quote" in message:
        return f"{where} has a stray quote; {QUOTING}"
    if "reached an invalid state" in message:
        return MIXED_ENDS
    if "Expected Number of Columns" in message:
        return f"{where} has more cells than the header"
    if "Maximum line size" in message:
        return f"{where} has over 2 MiB of text in one row"
    return f"{where} cannot be read as a table ({message.strip().splitlines()[0]})"
