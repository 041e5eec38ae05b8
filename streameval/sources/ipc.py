"""Arrow IPC, in its file (Feather) and stream forms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.ipc

from streameval.sources.batch import Selection
from streameval.sources.formats import Format, Outline
from streameval.sources.locations import DataFile
from streameval.sources.raw import RawColumn


class Ipc(Format):
    def outline(self, file: DataFile, stream: pa.NativeFile, wanted: Selection) -> Outline:
        schema = _open(stream, []).schema
        return Outline(schema.names, schema.types)

    def read(
        self,
        file: DataFile,
        stream: pa.NativeFile,
        selection: Selection,
        positions: Mapping[str, int],
        groups: Sequence[int],
    ) -> Iterator[tuple[int, dict[str, RawColumn]]]:
        batches = reader = _open(stream, sorted(positions.values()))
        if isinstance(reader, pa.RecordBatchFileReader):
            batches = map(reader.get_batch, range(reader.num_record_batches))
        for batch in batches:
            batch.validate(
                full=True
            )  # The kernels trust offsets and indices; this reader does too.
            yield batch.num_rows, {name: batch.column(name) for name in positions}


def _open(stream: pa.NativeFile, fields: list[int]) -> Any:
    opener = pa.ipc.open_file if stream.read(6) == b"ARROW1" else pa.ipc.open_stream
    stream.seek(0)
    return opener(stream, options=pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False))
