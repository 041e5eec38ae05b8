"""Parquet, read with ``ParquetFile``: the dataset readers pass over faults silently."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from streameval.data.batch import Selection
from streameval.data.checking import batch_rows
from streameval.data.raw import RawColumn
from streameval.formats.base import Format, Outline
from streameval.formats.parquet_sizes import RowSizes
from streameval.limits import limits
from streameval.storage.locations import DataFile

_LOCAL_BUFFER = 1 << 20
_REMOTE_BUFFER = 16 << 20  # A store answers a request of this size about as soon as a small one.


class Parquet(Format):
    def outline(self, file: DataFile, stream: pa.NativeFile, wanted: Selection) -> Outline:
        parquet = pq.ParquetFile(stream)
        footer, schema = parquet.metadata, parquet.schema_arrow
        groups = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
        if sum(groups) != footer.num_rows:
            raise OSError("its footer's row counts disagree")
        sizes = RowSizes(stream, parquet, wanted)
        total = sum(rows * sizes.row_bytes(group) for group, rows in enumerate(groups) if rows)
        return Outline(schema.names, schema.types, groups, max(total // max(sum(groups), 1), 8))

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
