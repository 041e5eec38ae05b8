"""Inputs that arrive in order, in this process: Arrow streams, and iterators of batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa

from streameval.data.batch import Batch, Selection
from streameval.data.checking import check
from streameval.data.missing import mark_missing
from streameval.data.names import resolve
from streameval.data.raw import RawBatch, is_from
from streameval.data.tables import as_table, column_names, raw_columns
from streameval.errors import InputError
from streameval.inputs.dataset import DataSet, Mapper, Piece, Source
from streameval.limits import limits

ORIGIN = "the stream"


@dataclass(frozen=True, kw_only=True)
class _Stream(Piece):
    tables: Callable[[], Iterable[Any]]
    na_values: tuple[str, ...]

    def read(self, selection: Selection, *needed: Any) -> Iterator[Batch]:
        row = 0
        for table in self.tables():
            columns = raw_columns(table, selection.columns, "A batch")
            raw = RawBatch(ORIGIN, row, mark_missing(columns, selection, self.na_values))
            yield from check(raw, selection)
            row += len(raw)


class StreamSource(Source):
    title = "a stream"
    portable = False

    def __init__(self, data: Any, wanted: Selection, na_values: tuple[str, ...] = ()) -> None:
        self._data, self._na_values = data, na_values
        if is_from("duckdb", data, "DuckDBPyRelation") or is_from(
            "pyarrow.dataset", data, "Dataset"
        ):
            names = data.columns if hasattr(data, "columns") else data.schema.names
        elif is_from("polars", data, "LazyFrame"):
            names = data.collect_schema().names()
        else:
            self.repeatable = isinstance(data, list | tuple)
            tables = iter(_arrow_batches(data) if hasattr(data, "__arrow_c_stream__") else data)
            first = next(tables, None)
            if first is None:
                raise InputError("The stream has no rows. A stream can be read only once.")
            self._data = data if self.repeatable else chain([first], tables)
            names = column_names(as_table(first, "A batch"))
        self.selection = resolve(wanted, names, "The stream", loose=False)

    def open(self, run: Mapper) -> DataSet:
        size, again = limits().largest_piece_bytes, self.repeatable
        piece = _Stream(
            rows=None, size=size, indivisible=True, tables=self._tables, na_values=self._na_values
        )
        return DataSet(self.selection, (piece,), repeatable=again, portable=False, recomputed=again)

    def _tables(self) -> Iterable[Any]:
        data, columns = self._data, self.selection.columns
        if is_from("duckdb", data, "DuckDBPyRelation"):
            quoted = ('"' + name.replace('"', '""') + '"' for name in columns)
            return _arrow_batches(data.project(", ".join(quoted)))
        if is_from("pyarrow.dataset", data, "Dataset"):
            return _dataset_batches(data, columns)
        if is_from("polars", data, "LazyFrame"):
            return iter(data.select(columns).collect_batches())
        return iter(data)


def _dataset_batches(dataset: Any, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """At its defaults a scanner reads far ahead, and keeps each file's buffers to its end."""
    from pyarrow.dataset import ParquetFileFormat, ParquetFragmentScanOptions

    options = {"batch_readahead": 1, "fragment_readahead": 1}
    if isinstance(getattr(dataset, "format", None), ParquetFileFormat):
        lean = ParquetFragmentScanOptions(
            pre_buffer=False, use_buffered_stream=True, buffer_size=1 << 20
        )
        options["fragment_scan_options"] = lean
    return iter(dataset.to_batches(columns=columns, **options))


def _arrow_batches(data: Any) -> Iterator[pa.RecordBatch]:
    return iter(pa.RecordBatchReader.from_stream(data))
