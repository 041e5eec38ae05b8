"""Group an input's pieces into parts, one for each task."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from streameval.data.batch import Batch, Selection
from streameval.execution.fingerprint import Witness
from streameval.execution.progress import Meter
from streameval.inputs.dataset import Piece

_PIECES_PER_PART = 256  # Opening a small file costs more than its rows do.


@dataclass(frozen=True)
class Part:
    """What one task reads."""

    pieces: tuple[Piece, ...]
    witness: Witness | None = None  # From the first pass.
    in_order: bool = False  # Whether the rows must also keep their order.

    @property
    def rows(self) -> int | None:
        if self.witness is not None:
            return self.witness.rows
        counts = [piece.rows for piece in self.pieces]
        return None if None in counts else sum(count or 0 for count in counts)

    def read(
        self, selection: Selection, locate: bool, meter: Meter, needed: Sequence[Any]
    ) -> Iterator[Batch]:
        values = iter(needed)
        seen = Witness(self.witness is not None and self.witness.fingerprinted)
        for piece in self.pieces:
            for batch in piece.read(selection, *islice(values, len(piece.needs))):
                seen.see(batch)
                yield _located(batch, piece) if locate else batch
                meter(batch.rows)
        if self.witness is not None:
            self.witness.confirm(seen, self.in_order)


def _located(batch: Batch, piece: Piece) -> Batch:
    """Add where each row lies, for output that has no id to go by."""
    extras = {"row": pa.array(np.arange(batch.first_row, batch.first_row + batch.rows))}
    if piece.own_numbering:
        name = pa.scalar(batch.origin, pa.large_string())
        extras = {"file": pa.repeat(name, batch.rows), **extras}
    return replace(batch, extras=extras)


@dataclass(frozen=True, kw_only=True)
class _Share(Piece):
    """The same slice of every batch of a piece that is too large to hold and cannot be cut."""

    piece: Piece
    index: int
    shares: int

    def read(self, selection: Selection, *needed: Any) -> Iterator[Batch]:
        for batch in self.piece.read(selection, *needed):
            start, stop = (batch.rows * at // self.shares for at in (self.index, self.index + 1))
            if start < stop:
                yield replace(batch.take(np.arange(start, stop)), first_row=batch.first_row + start)


def _shares_of(piece: Piece, size: int) -> list[Piece]:
    count = 1 if piece.whole else math.ceil(piece.size / size / 1.5)
    if count < 2:
        return [piece]
    first = _Share(
        rows=None,
        size=size,
        needs=piece.needs,
        own_numbering=piece.own_numbering,
        whole=True,
        piece=piece,
        index=0,
        shares=count,
    )
    return [replace(first, index=index) for index in range(count)]


def group_pieces(pieces: Sequence[Piece], size: int, strict: bool) -> list[Part]:
    groups: list[list[Piece]] = [[]]
    held = 0
    for piece in (
        [share for each in pieces for share in _shares_of(each, size)] if strict else pieces
    ):
        full = held + piece.size / 2 > size or len(groups[-1]) == _PIECES_PER_PART
        if groups[-1] and (full or piece.whole):
            groups.append([])
            held = 0
        groups[-1].append(piece)
        held += piece.size
    return [Part(tuple(group)) for group in groups]
