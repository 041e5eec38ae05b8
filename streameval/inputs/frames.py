"""A Dask data frame, read a partition at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from streameval.data.batch import Batch, Selection
from streameval.data.checking import check
from streameval.data.missing import mark_missing
from streameval.data.raw import RawBatch
from streameval.data.tables import raw_columns
from streameval.inputs.dask_graphs import shared_graph
from streameval.inputs.dataset import DataSet, Mapper, Piece, Source
from streameval.limits import limits


@dataclass(frozen=True, kw_only=True)
class _Partition(Piece):
    number: int
    na_values: tuple[str, ...]
    own_numbering: bool = True
    indivisible: bool = True

    def read(self, selection: Selection, *needed: Any) -> Iterator[Batch]:
        origin = f"partition {self.number}"
        columns = raw_columns(needed[0], selection.columns, origin)
        columns = mark_missing(columns, selection, self.na_values)
        return check(RawBatch(origin, 0, columns), selection, self.number)


class FrameSource(Source):
    title = "a Dask data frame"

    def __init__(self, frame: Any, selection: Selection, na_values: tuple[str, ...] = ()) -> None:
        self.selection, self._na_values = selection, na_values
        # Projecting first lets Dask read only these columns from storage.
        self._frame = frame[[name for name in frame.columns if str(name) in selection.columns]]

    def open(self, run: Mapper) -> DataSet:
        upstream, (keys,) = shared_graph([self._frame])
        size = limits().largest_piece_bytes
        pieces = tuple(
            _Partition(
                rows=None, size=size, needs=tuple(row), number=number, na_values=self._na_values
            )
            for number, row in enumerate(keys)
        )
        return DataSet(self.selection, pieces, (upstream,), recomputed=True)
