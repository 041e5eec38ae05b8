"""Pair rows with their true labels by key, within one task."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streameval.data.batch import Batch
from streameval.data.labels import missing_label
from streameval.data.rows import Rows
from streameval.data.vocabulary import Vocabulary, pair_keys
from streameval.errors import InputError
from streameval.kernels.compile import Array


def keyed_rows(batch: Batch) -> Rows:
    """The batch's rows that have a whole key. The keys are their first labels."""
    rows = Rows.of(batch)
    if all(column.first_missing is None for column in batch.keys):
        return rows
    present = np.ones(batch.rows, bool)
    for labels in rows.labels[: len(batch.keys)]:
        present[labels.find(missing_label())] = False
    return rows.take(np.flatnonzero(present))


class Truth:
    """Rows of keys and a true label. A key's code is its row."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._columns = [Vocabulary(room=max(len(rows), 32)) for _ in rows.labels[:-1]]
        self._prefixes = [Vocabulary(room=max(len(rows), 32)) for _ in self._columns[1:]]
        self._refuse_repeats(self._encode(rows, Vocabulary.add), rows, "true_data")

    def __reduce__(self) -> tuple[object, ...]:
        return Truth, (self.rows,)

    def look_up(self, rows: Rows) -> tuple[Rows, Array]:
        """The matched rows, labelled, and the codes they matched. Many threads may do this."""
        codes = self._encode(rows, Vocabulary.find)
        return self._attach(rows, codes), codes[codes >= 0]

    def refuse_repeated_matches(self, codes: Array) -> None:
        if len(codes) and np.bincount(codes).max() > 1:
            self._refuse_repeats(codes, self.rows.take(codes), "the data")

    def match_all(self, rows: Rows) -> Rows:
        """The matched rows, labelled, given *every* row that could share a key with these."""
        codes = self._encode(rows, Vocabulary.add)
        self._refuse_repeats(codes, rows, "the data")
        return self._attach(rows, codes)

    def _encode(self, rows: Rows, look_up: Callable[..., Array]) -> Array:
        codes, *others = map(look_up, self._columns, rows.labels)
        for prefixes, other in zip(self._prefixes, others, strict=True):
            codes = look_up(prefixes, pair_keys(codes, other))
        return codes

    def _attach(self, rows: Rows, codes: Array) -> Rows:
        rows = replace(rows, labels=rows.labels[len(self._columns) :])
        matched = np.flatnonzero((codes >= 0) & (codes < len(self.rows)))
        if len(matched) < len(rows):
            rows, codes = rows.take(matched), codes[matched]
        return replace(rows, labels=(*rows.labels, self.rows.labels[-1].take(codes)))

    def _refuse_repeats(self, codes: Array, rows: Rows, side: str) -> None:
        seen = np.bincount(codes)
        if len(codes) and seen.max() > 1:
            witness = rows.take(np.flatnonzero(codes == seen.argmax())[:1])
            key = tuple(labels.to_list()[0] for labels in witness.labels[: len(self._columns)])
            raise InputError(
                f"The key {key if len(key) > 1 else key[0]!r} is repeated in {side}, so its rows "
                "cannot be paired. Join on columns that tell all rows apart."
            )
