"""Pair rows by key, within one task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streameval.data.batch import Batch
from streameval.data.key_vocabulary import KeyVocabulary
from streameval.data.labels import Labels, missing_label
from streameval.data.rows import Rows
from streameval.errors import InputError
from streameval.kernels.compile import Array


@dataclass(frozen=True)
class JoinSpec:
    left_on: tuple[str, ...]
    right_on: tuple[str, ...]
    columns: Mapping[str, str]  # The right side's labels to attach, each with its new name.
    keep: tuple[str, ...]  # The left side's labels to keep.
    left_name: str = "the data"  # What messages call the two sides.
    right_name: str = "true_data"

    def right_rows(self, batch: Batch) -> Rows:
        """The keys under the left side's names, and the attached columns under their new ones."""
        labels = keyed_rows(batch, self.right_on).labels
        names = [*zip(self.right_on, self.left_on, strict=True), *self.columns.items()]
        return Rows({new: labels[old] for old, new in names})


def keyed_rows(batch: Batch, keys: Sequence[str]) -> Rows:
    """The batch's rows that have a whole key."""
    rows = Rows.of(batch)
    if all(batch.labels[name].first_missing is None for name in keys):
        return rows
    present = np.ones(batch.rows, bool)
    for name in keys:
        present[rows.labels[name].find(missing_label())] = False
    return rows.take(np.flatnonzero(present))


class KeyIndex:
    """The right side's rows, by key. A key's code is its row."""

    def __init__(self, rows: Rows, spec: JoinSpec) -> None:
        self.rows, self.spec = rows, spec
        self._keys = KeyVocabulary(len(spec.left_on), room=max(len(rows), 32))
        self._refuse_repeats(self._keys.add(self._keys_of(rows)), rows, spec.right_name)

    def __reduce__(self) -> tuple[object, ...]:
        return KeyIndex, (self.rows, self.spec)

    def look_up(self, rows: Rows) -> tuple[Rows, Array]:
        """The joined rows, and the codes that they matched. Many threads may call this at once."""
        codes = self._keys.find(self._keys_of(rows))
        return self._attach(rows, codes), codes[codes >= 0]

    def refuse_repeated_matches(self, codes: Array) -> None:
        if len(codes) and np.bincount(codes).max() > 1:
            self._refuse_repeats(codes, self.rows.take(codes), self.spec.left_name)

    def match_all(self, rows: Rows) -> Rows:
        """The joined rows, given every left row that could share a key with one of these."""
        codes = self._keys.add(self._keys_of(rows))
        self._refuse_repeats(codes, rows, self.spec.left_name)
        return self._attach(rows, codes)

    def _keys_of(self, rows: Rows) -> list[Labels]:
        return [rows.labels[name] for name in self.spec.left_on]

    def _attach(self, rows: Rows, codes: Array) -> Rows:
        rows = rows.select(self.spec.keep)
        matched = np.flatnonzero((codes >= 0) & (codes < len(self.rows)))
        if len(matched) < len(codes):
            rows, codes = rows.take(matched), codes[matched]
        attached = self.rows.select(self.spec.columns.values()).take(codes)
        return replace(rows, labels=rows.labels | attached.labels)

    def _refuse_repeats(self, codes: Array, rows: Rows, side: str) -> None:
        seen = np.bincount(codes)
        if len(codes) and seen.max() > 1:
            example = rows.take(np.flatnonzero(codes == seen.argmax())[:1])
            (key,) = example.select(self.spec.left_on).to_tuples()
            raise InputError(
                f"The key {key if len(key) > 1 else key[0]!r} is repeated in {side}, so its rows "
                "cannot be paired. Join on columns that tell all rows apart."
            )
