"""The contingency table: a dense array while the labels are few, hashed cells beyond that."""

from __future__ import annotations

import numpy as np

from streameval.data.label_column import LabelColumn, common_kind
from streameval.data.rows import Rows
from streameval.data.vocabulary import Vocabulary, enlarged, pair_keys
from streameval.errors import InputError
from streameval.kernels import counting
from streameval.kernels.compile import Array, frozen

_LARGEST_DENSE = 1 << 22


class ContingencyTable:
    """Missing and noise labels are counted like any other; a ``Policy`` applies when scoring."""

    def __init__(self) -> None:
        self.rows = 0
        self.kinds: tuple[str | None, str | None] = None, None
        self._true, self._pred = Vocabulary(), Vocabulary()
        self._pairs: Vocabulary | None = None
        self._counts = np.zeros((0, 0), np.int64)  # By both codes, or else by code in `_pairs`.

    @classmethod
    def of(cls, cells: Rows, kinds: tuple[str | None, str | None]) -> ContingencyTable:
        table = cls()
        true, pred = (LabelColumn(*side) for side in zip(cells.labels, kinds, strict=True))
        table.add(true, pred, cells.weights)
        return table

    def __reduce__(self) -> tuple[object, ...]:
        return ContingencyTable.of, (self.cells(), self.kinds)

    def __sizeof__(self) -> int:
        return self._counts.nbytes + 64 * (self.hashed_cells + len(self._true) + len(self._pred))

    @property
    def hashed_cells(self) -> int:
        return 0 if self._pairs is None else len(self._pairs)

    def check(
        self, kinds: tuple[str | None, str | None], rows: int
    ) -> tuple[str | None, str | None]:
        """Raise if such rows cannot be added; else give the kinds that the table would hold."""
        if self.rows + rows >= 2**63:
            raise InputError("The table would hold 2^63 rows or more, which is the limit.")
        return (
            common_kind(self.kinds[0], kinds[0], "The true column"),
            common_kind(self.kinds[1], kinds[1], "A predicted column"),
        )

    def add(self, true: LabelColumn, pred: LabelColumn, counts: Array | None = None) -> None:
        rows = len(true) if counts is None else exact_sum(counts)
        self.kinds = self.check((true.kind, pred.kind), rows)
        self.rows += rows
        true_codes, pred_codes = self._true.lookup(true), self._pred.lookup(pred)
        self._make_room()
        plain = self._pairs is None and counts is None
        if plain and true.indices is not None and pred.indices is not None:
            starts = true_codes * self._counts.shape[1]
            table = self._counts.reshape(-1)
            counting.count_pairs(
                true.indices, true.base, starts, pred.indices, pred.base, pred_codes, table
            )
        else:
            self._add_coded(true.spread(true_codes), pred.spread(pred_codes), counts)

    def merge(self, other: ContingencyTable) -> None:
        self.kinds = self.check(other.kinds, other.rows)
        self.rows += other.rows
        true, pred, counts = other._coded()
        true_codes, pred_codes = (
            self._true.add(other._true.labels),
            self._pred.add(other._pred.labels),
        )
        self._make_room()
        self._add_coded(true_codes[true], pred_codes[pred], counts)

    def cells(self) -> Rows:
        """The occupied cells: true label, predicted label and count."""
        true, pred, counts = self._coded()
        return Rows((self._true.labels.take(true), self._pred.labels.take(pred)), counts)

    def _coded(self) -> tuple[Array, Array, Array]:
        flat = self._counts.reshape(-1)
        occupied = np.flatnonzero(flat)
        if self._pairs is None:
            return *np.divmod(occupied, max(self._counts.shape[1], 1)), flat[occupied]
        keys = self._pairs.labels.keys[occupied]
        return keys >> 32, keys & 0xFFFFFFFF, flat[occupied]

    def _add_coded(self, true: Array, pred: Array, counts: Array | None) -> None:
        if self._pairs is None:
            cells = true * self._counts.shape[1] + pred
        else:
            cells = self._pairs.add(pair_keys(true, pred))
            self._counts = enlarged(self._counts, len(self._pairs))
        amounts = None if counts is None else frozen(counts)
        counting.add_at(self._counts.reshape(-1), frozen(cells), amounts)

    def _make_room(self) -> None:
        height, width = len(self._true), len(self._pred)
        if (
            self._pairs is None
            and height <= self._counts.shape[0]
            and width <= self._counts.shape[1]
        ):
            return
        dense = height * width <= min(_LARGEST_DENSE, max(64 * self.rows, 1 << 14))
        if dense or self._pairs is None:
            coded = self._coded()
            self._pairs = None if dense else Vocabulary()
            # Spare room keeps labels that arrive one by one from costing a copy each.
            shape = (height + height // 4, width + width // 8) if dense else (0,)
            self._counts = np.zeros(shape, np.int64)
            self._add_coded(*coded)


def exact_sum(counts: Array) -> int:
    """The sum of non-negative int64s, even past 2^63."""
    return (int((counts >> 32).sum()) << 32) + int((counts & 0xFFFFFFFF).sum())
