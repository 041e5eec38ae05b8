"""Inputs that arrive in order, in this process: Arrow streams, and iterators of batches."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa

from streameval.errors import InputError
from streameval.sources.base import Layout, Mapper, Piece, Source
from streameval.sources.batch import Batch, Selection, check
from streameval.sources.names import resolve
from streameval.sources.raw import RawBatch, is_from
from streameval.sources.tables import as_table, column_names, raw_columns

ORIGIN = "the stream"


@dataclass(frozen=True, kw_only=True)
class _Stream(Piece):
    tables: Callable[[], Iterable[Any]]
    compare_passes: bool
    checksums: dict[str, int] = field(default_factory=dict)

    def read(self, selection: Selection, *needed: Any) -> Iterator[Batch]:
        row, checksums = 0, dict.fromkeys(("features", *selection.pred), 0)
        for table in self.tables():
            raw = RawBatch(ORIGIN, row, raw_columns(table, selection.columns, "A batch"))
            for batch in check(raw, selection):
                if self.compare_passes and batch.features is not None:
                    contents = (batch.features, *(column.per_row().keys for column in batch.pred))
                    for name, content in zip(checksums, contents, strict=False):
                        checksums[name] = zlib.crc32(content.tobytes(), checksums[name])
                yield batch
            row += len(raw)
        # A query may sample, or return its rows in another order, each time that it runs.
        if any(
            self.checksums.setdefault(name, value) != value for name, value in checksums.items()
        ):
            raise InputError(
                "The input gave other rows, or another order, when it was read again. "
                "Give the query an ORDER BY, or write its result to Parquet."
            )


class StreamSource(Source):
    title = "a stream"
    portable = False

    def __init__(self, data: Any, wanted: Selection) -> None:
        self._data = data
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

    def cut(self, run: Mapper, largest_piece: int) -> Layout:
        compare = self.repeatable and not isinstance(self._data, list | tuple)
        return Layout(
            [
                _Stream(
                    rows=None,
                    size=largest_piece,
                    whole=True,
                    tables=self._tables,
                    compare_passes=compare,
                )
            ]
        )

    def _tables(self) -> Iterable[Any]:
        data, columns = self._data, self.selection.columns
        if is_from("duckdb", data, "DuckDBPyRelation"):
            quoted = ('"' + name.replace('"', '""') + '"' for name in columns)
            return _arrow_batches(data.project(", ".join(quoted)))
        if is_from("pyarrow.dataset", data, "Dataset"):
            return iter(data.to_batches(columns=columns))
        if is_from("polars", data, "LazyFrame"):
            return iter(data.select(columns).collect_batches())
        return iter(data)


def _arrow_batches(data: Any) -> Iterator[pa.RecordBatch]:
    return iter(pa.RecordBatchReader.from_stream(data))
