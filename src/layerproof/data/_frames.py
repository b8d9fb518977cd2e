"""Data frames in memory, such as pandas', Polars' and Arrow's, read as the same file would be."""

from typing import Any

from layerproof.data._dataset import Columns, Dataset, check_lengths


def from_frame(frame: Any, labels: Any, name: str, wanted: Columns, *, stored: bool) -> Dataset:
    """Columns are found by name. Separate `labels` stand in for any label column."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from layerproof.data._parquet import ParquetTable

    table, sink = pa.table(frame), pa.BufferOutputStream()
    if labels is not None:
        check_lengths(len(table), len(labels))
        label = wanted.label or "label"
        table = table.select([n for n in table.column_names if n.casefold() != label.casefold()])
        table = table.append_column(label, pa.array(labels))
    pq.write_table(table, sink, compression="none", row_group_size=max(1, len(table)))
    return ParquetTable(sink.getvalue(), name, wanted, stored=stored)
