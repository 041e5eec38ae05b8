"""``Contingency`` and ``Moments``: the summaries that users update themselves."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from streameval.api.report import report_of
from streameval.data.batch import Batch, Selection
from streameval.data.checking import check
from streameval.data.raw import RawBatch, as_column
from streameval.data.tables import (
    check_indexes,
    check_lengths,
    column_names,
    get_column,
    is_table,
)
from streameval.errors import InputError, some_of
from streameval.inputs.arrays import ORIGIN, is_lazy
from streameval.kernels.compile import Array
from streameval.outputs.saved import Saved
from streameval.results.scoring import Scoring
from streameval.scores.score import Score
from streameval.scores.table import Settings
from streameval.statistics.policy import Policy
from streameval.statistics.summary import Summary, SummarySpec


class Accumulator:
    """What ``Contingency``, ``Moments`` and a loaded ``State`` share."""

    _holds: ClassVar[str]

    def __init__(self, summary: Summary) -> None:
        self._summary = summary

    @classmethod
    def _of(cls, summary: Summary) -> Self:
        restored = cls.__new__(cls)
        Accumulator.__init__(restored, summary)
        return restored

    @property
    def rows(self) -> int:
        """The rows given so far, including any that the options leave out."""
        return self._summary.rows

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.rows:,} rows>"

    def __add__(self, other: Self) -> Self:
        if type(other) is not type(self):
            return NotImplemented
        return self._of(Summary.merged([self._summary, other._summary]))

    def __radd__(self, other: int) -> Self:
        """``sum()`` starts from 0."""
        return self.__copy__() if type(other) is int and other == 0 else NotImplemented

    def __iadd__(self, other: Self) -> Self:
        if type(other) is not type(self):
            return NotImplemented
        self._summary.merge(other._summary)
        return self

    def __copy__(self) -> Self:
        return self._of(Summary.merged([self._summary]))

    def __reduce__(self) -> tuple[object, ...]:
        # The saved format outlives changes to the classes inside.
        return _unpickle, (type(self), self._saved().to_bytes())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state atomically, for ``streameval.load`` and ``streameval merge``."""
        self._saved().write(path)

    def _saved(self) -> Saved:
        return Saved(self._holds, [self._summary])

    def _scores(self, metrics: str | Iterable[str] | None, settings: Settings) -> dict[str, Score]:
        scoring = Scoring.one_pass(self._summary.spec, metrics, settings)
        (result,) = report_of(self._summary, scoring).values()
        return dict(result)

    def _checked(self, columns: dict[str, Any], selection: Selection) -> Iterator[Batch]:
        for name, values in columns.items():
            if is_lazy(values):
                raise InputError(f"{name} is a Dask collection. Give it to streameval.evaluate.")
        check_indexes(columns)
        raw = {name: as_column(values, name) for name, values in columns.items()}
        check_lengths({name: len(values) for name, values in raw.items()})
        return check(RawBatch(ORIGIN, 0, raw), selection)

    def _add_all(self, batches: Iterator[Batch]) -> None:
        first, second = next(batches, None), next(batches, None)
        if first is not None and second is None:
            self._summary.add(first)
        elif first is not None and second is not None:
            staged = Summary(self._summary.spec)  # A later batch may yet be refused.
            for part in ([first, second], batches):
                for batch in part:
                    staged.add(batch)
            self._summary.merge(staged)


def _unpickle(kind: type[Accumulator], content: bytes) -> Accumulator:
    return kind._of(Saved.from_bytes(content, "The pickle").summaries[0])


class Contingency(Accumulator):
    """The contingency table of true and predicted labels, built a chunk at a time.

    Tables merge with ``+`` and ``sum``, in any order, to the same scores bit for bit. The options
    are those of ``streameval.evaluate``.

    >>> table = Contingency()
    >>> table.update(["a", "a"], [0, 0])
    >>> table.update(["b", "b"], [1, 2])
    >>> round(table.scores()["adjusted_rand"].value, 4)
    0.5714
    """

    _holds = "contingency"

    def __init__(
        self,
        *,
        missing: str = "error",
        noise: str = "cluster",
        true_noise: str = "cluster",
        noise_label: Any = -1,
    ) -> None:
        policy = Policy(missing, noise, true_noise, noise_label)
        super().__init__(Summary(SummarySpec(("pred",), "true", (), policy)))

    def update(self, true: Any, pred: Any, *, counts: Any = None) -> None:
        """Add rows, each ``counts`` times if given. If it raises, the table is unchanged."""
        spec = self._summary.spec
        selection = Selection(("pred",), "true", allow_missing=spec.policy.missing != "error")
        batches = self._checked({"true": true, "pred": pred}, selection)
        if counts is not None:
            weights = whole_counts(counts)
            check_indexes({"true": true, "counts": counts})
            check_lengths({"true": len(true), "counts": len(weights)})
            batches = (
                replace(batch, counts=weights[batch.first_row : batch.first_row + batch.rows])
                for batch in batches
            )
        self._add_all(batches)

    def scores(
        self,
        metrics: str | Iterable[str] | None = None,
        *,
        average_method: str = "arithmetic",
        beta: float = 1.0,
    ) -> dict[str, Score]:
        """The nine label scores, or those named, of the rows so far; ``None`` if there are none."""
        return self._scores(metrics, Settings(average_method, beta))


class Moments(Accumulator):
    """Each cluster's count, mean and sum of squares, built a chunk at a time.

    >>> moments = Moments()
    >>> moments.update([[0], [1], [10], [11]], [0, 0, 1, 1])
    >>> moments.scores()["calinski_harabasz"].value
    200.0
    """

    _holds = "moments"
    _columns: list[str] | None = None

    def __init__(
        self, *, missing: str = "error", noise: str = "cluster", noise_label: Any = -1
    ) -> None:
        policy = Policy(missing, noise, noise_label=noise_label)
        super().__init__(Summary(SummarySpec(("pred",), None, ("X",), policy)))

    def update(self, X: Any, labels: Any) -> None:
        """Add rows of features with their labels. If it raises, the moments are unchanged.

        A frame's columns are matched by name with those of the first frame given to this object.
        """
        features, names = {"X": X}, self._columns
        if is_table(X):
            names = names or column_names(X)
            if sorted(names) != sorted(column_names(X)):
                raise InputError(
                    f"X has the columns {some_of(column_names(X))}, not {some_of(names)}."
                )
            features = {f"X[{name}]": get_column(X, name, "X") for name in names}
        allow_missing = self._summary.spec.policy.missing != "error"
        selection = Selection(("pred",), features=tuple(features), allow_missing=allow_missing)
        self._add_all(self._checked({**features, "pred": labels}, selection))
        self._columns = names

    def scores(self, metrics: str | Iterable[str] | None = None) -> dict[str, Score]:
        """Calinski-Harabasz and the RMS Davies-Bouldin, or the one-pass feature scores named."""
        return self._scores(metrics, Settings())


def whole_counts(counts: Any) -> Array:
    values = np.asarray(as_column(counts, "counts"))
    try:
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
        fit = (
            values.ndim == 1
            and values.dtype.kind in "biufO"
            and ((whole == values) & (whole >= 0)).all()
        )
    except (TypeError, ValueError, OverflowError):
        fit = False
    if not fit:
        raise InputError("counts must hold one whole number from 0 to 2^63 - 1 for each row.")
    return whole
