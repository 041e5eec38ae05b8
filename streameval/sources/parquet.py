"""Parquet, read with ``ParquetFile``: the dataset readers pass over faults silently."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streameval.sources.batch import Selection, batch_rows
from streameval.sources.formats import Format, Outline
from streameval.sources.locations import DataFile
from streameval.sources.raw import RawColumn

_LOCAL_BUFFER = 1 << 20
_REMOTE_BUFFER = 16 << 20  # A store answers a request of this size about as soon as a small one.
_LARGEST_PREFETCH = 128 << 20


class Parquet(Format):
    def outline(self, file: DataFile, stream: pa.NativeFile, wanted: Selection) -> Outline:
        parquet = pq.ParquetFile(stream)
        footer, schema = parquet.metadata, parquet.schema_arrow
        groups = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
        if sum(groups) != footer.num_rows:
            raise OSError("its footer's row counts disagree")
        chunks = _chunks(parquet, wanted.columns, _first_filled(footer, range(len(groups))))
        return Outline(schema.names, schema.types, groups, _row_bytes(chunks, footer))

    def read(
        self,
        file: DataFile,
        stream: pa.NativeFile,
        selection: Selection,
        positions: Mapping[str, int],
        groups: Sequence[int],
    ) -> Iterator[tuple[int, dict[str, RawColumn]]]:
        parquet = pq.ParquetFile(stream)
        footer, names = parquet.metadata, list(positions)
        chunks = _chunks(parquet, names, _first_filled(footer, groups))
        prefetch = (
            file.store is not None
            and sum(chunk.total_compressed_size for _, _, chunk in _chunks(parquet, names, groups))
            <= _LARGEST_PREFETCH
        )
        # Memory is bounded only with a buffer size and without prefetching.
        parquet = pq.ParquetFile(
            stream,
            metadata=footer,
            read_dictionary=[
                name for name, _, chunk in chunks if name in selection.labels and _repeats(chunk)
            ],
            pre_buffer=prefetch,
            buffer_size=(_REMOTE_BUFFER if file.store else _LOCAL_BUFFER) // (1 + len(names) // 16),
            page_checksum_verification=True,
        )
        rows = batch_rows(_row_bytes(chunks, footer), selection)
        for batch in parquet.iter_batches(rows, list(groups), names, use_threads=False):
            yield batch.num_rows, {name: batch.column(name) for name in names}


def _first_filled(footer: pq.FileMetaData, groups: Sequence[int]) -> list[int]:
    return next(([group] for group in groups if footer.row_group(group).num_rows), [])


def _chunks(
    parquet: pq.ParquetFile, names: Sequence[str], groups: Sequence[int]
) -> list[tuple[str, int, Any]]:
    """The name, row group and metadata of each stored column under the given names."""
    wanted, footer = set(names), parquet.metadata
    return [
        (path[0], group, footer.row_group(group).column(index))
        for index, path in enumerate(parquet.reader.column_paths)
        if path[0] in wanted
        for group in groups
    ]


def _row_bytes(chunks: list[tuple[str, int, Any]], footer: pq.FileMetaData) -> int:
    size = 0.0
    for _, group, chunk in chunks:
        decoded = chunk.num_values * 8
        if chunk.physical_type == "BYTE_ARRAY" and not _repeats(chunk):
            decoded += chunk.num_values * 8 + chunk.total_uncompressed_size
        size += decoded / footer.row_group(group).num_rows
    return max(round(size), 8)


def _repeats(chunk: Any) -> bool:
    """Whether text is stored as a small dictionary, which is then cheaper to read than the rows."""
    return bool(
        chunk.physical_type == "BYTE_ARRAY"
        and chunk.has_dictionary_page
        and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)
        and chunk.total_uncompressed_size < 3 * chunk.num_values
    )
