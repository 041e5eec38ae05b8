"""A few columns of labels with arrays beside them: table cells, sampled rows, rows to join."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streameval.data.batch import Batch
from streameval.data.label_column import LabelColumn
from streameval.data.labels import NO_KEYS, Labels
from streameval.errors import InputError
from streameval.kernels import counting, partition
from streameval.kernels.compile import Array, frozen

_EXTRA = "extra:"


@dataclass(frozen=True, eq=False)
class Rows:
    labels: tuple[Labels, ...]
    counts: Array | None = None  # How many times each row occurs; once, if None.
    arrays: dict[str, Any] = field(default_factory=dict)  # NumPy or Arrow.

    def __len__(self) -> int:
        return len(self.labels[0])

    def __sizeof__(self) -> int:
        """Dask asks this to decide what to spill."""
        columns = (*self.labels, self.counts, *self.arrays.values())
        return sum(column.nbytes for column in columns if column is not None)

    @property
    def weights(self) -> Array:
        return np.ones(len(self), np.int64) if self.counts is None else self.counts

    def __getitem__(self, rows: slice) -> Rows:
        return Rows(
            tuple(labels[rows] for labels in self.labels),
            None if self.counts is None else self.counts[rows],
            {name: array[rows] for name, array in self.arrays.items()},
        )

    def take(self, rows: Array) -> Rows:
        return Rows(
            tuple(labels.take(rows) for labels in self.labels),
            None if self.counts is None else self.counts[rows],
            {
                name: array[rows] if isinstance(array, np.ndarray) else array.take(rows)
                for name, array in self.arrays.items()
            },
        )

    @staticmethod
    def concat(parts: Sequence[Rows], spans: Sequence[slice] | None = None) -> Rows:
        """The parts end to end, or a span of each. A copy, which keeps no larger array alive."""
        cuts = list(zip(parts, spans or [slice(None)] * len(parts), strict=True))
        counts = None
        if any(part.counts is not None for part in parts):
            counts = np.concatenate(
                [
                    part[span].weights if part.counts is None else part.counts[span]
                    for part, span in cuts
                ]
            )
        columns = zip(*(part.labels for part in parts), strict=True)
        return Rows(
            tuple(Labels.concat(column, spans) for column in columns),
            counts,
            {
                name: _concat([part.arrays[name][span] for part, span in cuts])
                for name in parts[0].arrays
            },
        )

    def combined(self) -> Rows:
        """Each distinct row of labels once, with its total count."""
        if not len(self):
            return self
        first, *others = self.labels
        groups = first.keys if others and not len(first.words) else None
        for labels in self.labels if groups is None else others:
            groups, firsts = labels.group(NO_KEYS if groups is None else groups)
        if len(firsts) == len(self):
            return self
        counts = np.zeros(len(firsts), np.int64)
        counting.add_at(counts, groups, None if self.counts is None else frozen(self.counts))  # type: ignore[arg-type]
        return Rows(tuple(labels.take(firsts) for labels in self.labels), counts)

    def dealt(self, keys: int, count: int, salt: int) -> tuple[Rows, Array]:
        """The rows in ``count`` buckets by a hash of their first ``keys`` labels; the bounds."""
        first = self.labels[0].keys
        for labels in self.labels[1 : keys - 1]:
            first = frozen(first * 0x2545F4914F6CDD1D + labels.keys)
        buckets, bounds = np.empty(len(self), np.uint16), np.zeros(count + 1, np.int64)
        last = self.labels[keys - 1].keys if keys > 1 else NO_KEYS
        partition.choose_buckets(first, last, salt, buckets, bounds)

        def deal(values: Array) -> Array:
            dealt = np.empty_like(values)
            partition.deal(frozen(values), buckets, bounds.copy(), dealt)
            return dealt

        if self.arrays:
            return self.take(deal(np.arange(len(self)))), bounds
        dealt = tuple(labels.deal(buckets, bounds) for labels in self.labels)
        return Rows(dealt, None if self.counts is None else deal(self.counts)), bounds

    @classmethod
    def of(cls, batch: Batch) -> Rows:
        """A batch's keys, predicted labels and true label, in that order, and its arrays."""
        columns = (*batch.keys, *batch.pred, *([] if batch.true is None else [batch.true]))
        arrays = {_EXTRA + name: values for name, values in batch.extras.items()}
        if batch.features is not None:
            incomplete = (
                np.zeros(batch.rows, bool) if batch.incomplete is None else batch.incomplete
            )
            arrays |= {"features": batch.features, "incomplete": incomplete}
        return cls(tuple(column.per_row() for column in columns), arrays=arrays)

    def to_batch(self, preds: int, origin: str) -> Batch:
        """The inverse of ``of``, for rows without keys."""
        columns = [LabelColumn(labels, None) for labels in self.labels]
        extras = {
            name.removeprefix(_EXTRA): values
            for name, values in self.arrays.items()
            if name.startswith(_EXTRA)
        }
        true = columns[preds] if len(columns) > preds else None
        batch = Batch(origin, 0, len(self), tuple(columns[:preds]), true, extras=extras)
        if "features" not in self.arrays:
            return batch
        incomplete = self.arrays["incomplete"]
        features = frozen(self.arrays["features"])
        return replace(
            batch, features=features, incomplete=incomplete if incomplete.any() else None
        )


def _concat(arrays: list[Any]) -> Any:
    if not isinstance(arrays[0], np.ndarray):
        try:
            tables = [pa.table({"values": array}) for array in arrays]
            return pa.concat_tables(tables, promote_options="permissive")[0].combine_chunks()
        except pa.ArrowException as error:
            raise InputError(f"The id column changes its type between parts: {error}.") from None
    if arrays[0].ndim == 2:  # A batch whose lists were all null has no width of its own.
        widths = {array.shape[1] for array in arrays} - {0} or {0}
        if len(widths) > 1:
            raise InputError(f"Some rows have {min(widths)} features and others {max(widths)}.")
        width = widths.pop()
        arrays = [a if a.shape[1] else np.full((len(a), width), np.nan, a.dtype) for a in arrays]
    return np.concatenate(arrays)
