"""What a file format must offer, so that partitions, names and checks are written once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from streameval.data.batch import Selection
from streameval.data.raw import RawColumn
from streameval.storage.locations import DataFile


@dataclass(frozen=True)
class Outline:
    """What a file's footer or header says."""

    columns: list[str]
    types: list[pa.DataType] | None  # Untyped text has none, and its names match loosely.
    groups: list[int] | None = None  # The rows in each part that can be read by itself.
    row_bytes: int = 0

    @property
    def is_empty(self) -> bool:
        return self.groups is not None and not any(self.groups)


class Format(ABC):
    @abstractmethod
    def outline(self, file: DataFile, stream: pa.NativeFile, wanted: Selection) -> Outline: ...

    @abstractmethod
    def read(
        self,
        file: DataFile,
        stream: pa.NativeFile,
        selection: Selection,
        positions: Mapping[str, int],
        groups: Sequence[int],
    ) -> Iterator[tuple[int, dict[str, RawColumn]]]:
        """Batches of the columns at ``positions``, each with its row count."""
