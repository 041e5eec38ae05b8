"""What every kind of input offers the engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from streameval.data.batch import Batch, Selection
from streameval.inputs.dask_graphs import Upstream
from streameval.storage.locations import DataFile

SMALLEST_PIECE = 4 << 20
USUAL_PIECES = 48


class Mapper(Protocol):
    def __call__(
        self,
        name: str,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        upstream: Upstream | None = None,
    ) -> list[Any]:
        """Apply a function to items in parallel. With ``upstream``, they are keys of its tasks."""


@dataclass(frozen=True, kw_only=True)
class Piece(ABC):
    """A stretch of the input that one task can read. It names its data and holds none."""

    rows: int | None  # Known before reading, where the format says.
    size: int  # About how many bytes its checked rows take.
    needs: tuple[Hashable, ...] = ()  # Keys of the Dask graph, whose values `read` is given.
    own_numbering: bool = False  # Its rows are numbered within a file or partition, not overall.
    whole: bool = False  # Its size is a guess: give it a task of its own, and never split it.

    @abstractmethod
    def read(self, selection: Selection, *needed: Any) -> Iterator[Batch]: ...


@dataclass
class Layout:
    """An input, cut into pieces."""

    pieces: list[Piece]
    upstream: Upstream | None = None  # Makes what the pieces need.
    data: dict[Any, Any] = field(default_factory=dict)  # What they need that is already in memory.
    computed: bool = False  # Its rows are made anew for each read, and might differ.
    passes: int = 0  # The reads it took to find this out.


class Source(ABC):
    """An input whose columns are known."""

    selection: Selection
    title = "data in memory"  # Safe to show.
    files: Sequence[DataFile] = ()
    repeatable = True  # Whether it can be read again.
    portable = True  # Whether its pieces can be read in another process, and several at once.

    @abstractmethod
    def cut(self, run: Mapper, largest_piece: int) -> Layout:
        """Check what can be checked without reading the rows, and list the pieces."""


def piece_size(total: int, largest: int, pieces: int = USUAL_PIECES) -> int:
    """Enough pieces to balance, each worth a task. The data alone decides, never the workers."""
    return min(max(total // pieces, SMALLEST_PIECE), largest)
