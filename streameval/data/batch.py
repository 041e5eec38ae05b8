"""Checked batches: what every pass, accumulator and monitor reads."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import pyarrow as pa

from streameval.data.label_column import LabelColumn
from streameval.kernels.compile import Array, frozen


@dataclass(frozen=True)
class Selection:
    """The columns to read, by role."""

    pred: tuple[str, ...] = ()
    true: str | None = None
    features: tuple[str, ...] = ()
    true_alias: str | None = None  # The true column's name in batches, if a labeling has its own.
    keys: tuple[str, ...] = ()  # To join on.
    by: tuple[str, ...] = ()  # To slice by. Their labels may always be missing.
    counts: str | None = None  # Each row's multiplicity.
    attached: tuple[str, ...] = ()  # Labels that a join has brought from another data set.
    extras: tuple[str, ...] = ()  # Passed along as they are: an id, a time.
    locate: bool = False  # Give each row's file and number as its extras.
    normalize: bool = False  # Scale each row of features to unit length.
    allow_missing: bool = False
    sampled: bool = False  # The true label is missing outside a sample.
    lenient: bool = False  # Only warn of floats that are unsafe as labels, as scikit-learn does.

    @property
    def labels(self) -> tuple[str, ...]:
        true = () if self.true is None else (self.true,)
        return (*self.pred, *true, *self.keys, *self.by, *self.attached)

    @property
    def columns(self) -> list[str]:
        counts = () if self.counts is None else (self.counts,)
        return list(dict.fromkeys((*self.labels, *self.features, *counts, *self.extras)))

    def may_be_missing(self, name: str) -> bool:
        required = (*self.pred, None if self.sampled else self.true, *self.keys)
        return self.allow_missing or name not in required

    def within(self, stored: Selection) -> Selection:
        """What is still wanted of ``stored``, to which a join has added this selection's labels."""

        def wanted(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(name for name in names if name in self.labels)

        narrowed = replace(
            stored,
            pred=wanted(stored.pred),
            true=stored.true if stored.true in self.labels else None,
            features=stored.features if self.features else (),
            keys=wanted(stored.keys),
            by=wanted(stored.by),
            attached=wanted(stored.attached),
            extras=stored.extras if self.extras else (),
            locate=False,
        )
        return narrowed if narrowed.columns else stored  # Something must count the rows.

    def unused_name(self, name: str) -> str:
        while name in self.columns:
            name += "_"
        return name


@dataclass(frozen=True, eq=False)
class Batch:
    origin: str
    first_row: int
    rows: int
    labels: dict[str, LabelColumn] = field(default_factory=dict)
    features: Array | None = None
    incomplete: Array | None = None  # Marks the rows that lack a feature, if any does.
    extras: dict[str, pa.Array] = field(default_factory=dict)
    counts: Array | None = None  # How many rows each one stands for; one, if None.
    stream: int = 0  # With the row number, this tells a row from every other of the input.

    def __sizeof__(self) -> int:
        """Dask asks this to decide what to spill."""
        columns = self.labels.values()
        arrays = [self.features, self.counts, *self.extras.values()]
        arrays += [part for column in columns for part in (column.labels, column.indices)]
        return sum(array.nbytes for array in arrays if array is not None)

    def __getitem__(self, rows: slice) -> Batch:
        kept = range(self.rows)[rows]
        return replace(
            self,
            first_row=self.first_row + kept.start,
            rows=len(kept),
            labels={name: _slice(column, rows) for name, column in self.labels.items()},
            counts=None if self.counts is None else self.counts[rows],
            features=None if self.features is None else self.features[rows],
            incomplete=None if self.incomplete is None else self.incomplete[rows],
            extras={name: values[rows] for name, values in self.extras.items()},
        )

    def take(self, rows: Array) -> Batch:
        return replace(
            self,
            rows=len(rows),
            labels={name: column.take(rows) for name, column in self.labels.items()},
            counts=None if self.counts is None else self.counts[rows],
            features=None if self.features is None else frozen(self.features[rows]),
            incomplete=None if self.incomplete is None else self.incomplete[rows],
            extras={name: values.take(rows) for name, values in self.extras.items()},
        )


def _slice(column: LabelColumn, rows: slice) -> LabelColumn:
    if column.indices is None:
        return LabelColumn(column.labels[rows], column.kind)
    return LabelColumn(column.labels, column.kind, column.indices[rows], column.base)
