"""Parquet, read with ``ParquetFile``: the dataset readers pass over faults silently."""

from itertools import groupby
from typing import ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from streameval.data.batch import Selection
from streameval.data.checking import batch_rows
from streameval.formats.base import Batches, Block, Format, Outline, Request
from streameval.formats.parquet_sizes import RowSizes
from streameval.limits import limits
from streameval.storage.locations import DataFile

_LOCAL_BUFFER = 1 << 20
_REMOTE_BUFFER = 16 << 20  # A store answers a request of this size about as soon as a small one.


class Parquet(Format):
    title = "Parquet"
    suffixes: ClassVar[tuple[str, ...]] = (".parquet", ".parq", ".pq")
    signature: ClassVar[bytes | None] = rb"PAR1"
    bracket = b"PAR1"

    def outline(self, file: DataFile, stream: pa.NativeFile, wanted: Selection) -> Outline:
        parquet = pq.ParquetFile(stream)
        footer, schema = parquet.metadata, parquet.schema_arrow
        groups = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
        if sum(groups) != footer.num_rows:
            raise OSError("its footer's row counts disagree")
        sizes = RowSizes(stream, parquet, wanted)
        total = sum(rows * sizes.row_bytes(group) for group, rows in enumerate(groups) if rows)
        blocks = [Block(rows, group, group + 1) for group, rows in enumerate(groups)]
        return Outline(schema.names, schema.types, blocks, max(total // max(sum(groups), 1), 8))

    def read(self, file: DataFile, stream: pa.NativeFile, request: Request) -> Batches:
        selection, groups = request.selection, [block.start for block in request.blocks]
        parquet = pq.ParquetFile(stream)
        footer, names = parquet.metadata, list(request.positions)
        sizes = RowSizes(stream, parquet, selection)
        chunks = (footer.row_group(group).column(leaf) for group in groups for leaf in sizes.leaves)
        prefetch = (
            file.store is not None
            and sum(chunk.total_compressed_size for chunk in chunks) <= limits().prefetch_bytes
        )
        buffer_size = (_REMOTE_BUFFER if file.store else _LOCAL_BUFFER) // (1 + len(names) // 16)
        widths = {
            group: sizes.row_bytes(group) for group in groups if footer.row_group(group).num_rows
        }
        # One row group says nothing of the next, so only those that are alike are read together.
        for (dictionaries, _), run in groupby(
            widths, lambda group: (sizes.as_dictionaries(group), widths[group].bit_length())
        ):
            alike = list(run)
            # Memory is bounded only with a buffer size and without prefetching.
            parquet = pq.ParquetFile(
                stream,
                metadata=footer,
                read_dictionary=dictionaries,
                pre_buffer=prefetch,
                buffer_size=buffer_size,
                page_checksum_verification=True,
            )
            rows = batch_rows(max(widths[group] for group in alike), selection)
            for batch in parquet.iter_batches(rows, alike, names, use_threads=False):
                yield batch.num_rows, {name: batch.column(name) for name in names}
