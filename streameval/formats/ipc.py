"""Arrow IPC, in its file (Feather) and stream forms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.ipc

from streameval.data.batch import Selection
from streameval.data.raw import RawColumn
from streameval.formats.base import Format, Outline
from streameval.storage.locations import DataFile

_LARGEST_EMPTY = 1 << 18  # Only reading tells whether there are rows, so large files are not asked.


class Ipc(Format):
    def outline(self, file: DataFile, stream: pa.NativeFile, wanted: Selection) -> Outline:
        reader = _open(stream, [])
        empty = file.size <= _LARGEST_EMPTY and not any(map(len, _batches(reader)))
        return Outline(reader.schema.names, reader.schema.types, [] if empty else None)

    def read(
        self,
        file: DataFile,
        stream: pa.NativeFile,
        selection: Selection,
        positions: Mapping[str, int],
        groups: Sequence[int],
    ) -> Iterator[tuple[int, dict[str, RawColumn]]]:
        for batch in _batches(_open(stream, sorted(positions.values()))):
            # The kernels trust offsets and indices; this reader does too.
            batch.validate(full=True)
            yield batch.num_rows, {name: batch.column(name) for name in positions}


def _batches(reader: Any) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.RecordBatchFileReader):
        return map(reader.get_batch, range(reader.num_record_batches))
    return iter(reader)


def _open(stream: pa.NativeFile, fields: list[int]) -> Any:
    opener = pa.ipc.open_file if stream.read(6) == b"ARROW1" else pa.ipc.open_stream
    stream.seek(0)
    return opener(stream, options=pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False))
