"""Everything that one read of the data gives, for several predicted columns at once."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

from streameval.data.batch import Batch, Selection
from streameval.data.label_column import LabelColumn
from streameval.data.labels import Labels
from streameval.errors import InputError
from streameval.statistics.contingency import ContingencyTable
from streameval.statistics.moments import ClusterMoments
from streameval.statistics.policy import Policy


@dataclass(frozen=True)
class SummarySpec:
    """What a summary is of. Only summaries of one spec merge."""

    pred: tuple[str, ...]
    true: str | None
    features: tuple[str, ...]
    policy: Policy

    @classmethod
    def of(cls, selection: Selection, policy: Policy) -> SummarySpec:
        return cls(selection.pred, selection.true, selection.features, policy)

    def options(self) -> dict[str, Any]:
        columns = {"pred": list(self.pred), "true": self.true, "features": list(self.features)}
        return columns | asdict(self.policy)

    def differences(self, other: SummarySpec) -> str:
        ours, theirs = self.options(), other.options()
        return "; ".join(
            f"{name} is {ours[name]!r} in one and {theirs[name]!r} in the other"
            for name in ours
            if ours[name] != theirs[name]
        )


class Summary:
    """``add`` and ``merge`` check everything first, so a refusal changes nothing."""

    def __init__(self, spec: SummarySpec) -> None:
        self.spec = spec
        self.tables = [ContingencyTable() for _ in spec.pred]
        self.moments = [ClusterMoments() for _ in spec.pred] if spec.features else []
        self.excluded = Excluded()

    def __sizeof__(self) -> int:
        return sum(part.__sizeof__() for part in (*self.tables, *self.moments))

    @property
    def rows(self) -> int:
        return self.tables[0].rows

    @classmethod
    def merged(cls, summaries: Iterable[Summary], spec: SummarySpec | None = None) -> Summary:
        """A new summary of them all; none of them changes."""
        total = None if spec is None else cls(spec)
        for summary in summaries:
            total = cls(summary.spec) if total is None else total
            total.merge(summary)
        assert total is not None
        return total

    def add(self, batch: Batch, count: bool = True) -> None:
        """Without ``count`` the tables only note the kinds of label: the caller counts them."""
        true, features = truth_of(batch), batch.features
        tables = list(zip(self.tables, batch.pred, strict=True))
        kinds = [table.check((true.kind, pred.kind), batch.rows) for table, pred in tables]
        if self.moments and features is not None:
            left_out = self.spec.policy.left_out(batch)
            for moments, pred in zip(self.moments, batch.pred, strict=True):
                moments.check(pred.labels, features.shape[1], batch.origin)
            for moments, pred in zip(self.moments, batch.pred, strict=True):
                moments.add(pred, features, batch.origin, left_out)
        for (table, pred), kind in zip(tables, kinds, strict=True):
            table.kinds = kind
            if count:
                table.add(true, pred)

    def check_merge(self, other: Summary) -> None:
        if other.spec != self.spec:
            raise InputError(f"These do not belong together: {self.spec.differences(other.spec)}.")
        for table, theirs in zip(self.tables, other.tables, strict=True):
            table.check(theirs.kinds, theirs.rows)
        for moments, their_moments in zip(self.moments, other.moments, strict=True):
            moments.check_merge(their_moments)

    def merge(self, other: Summary) -> None:
        self.check_merge(other)
        for table, theirs in zip(self.tables, other.tables, strict=True):
            table.merge(theirs)
        for moments, their_moments in zip(self.moments, other.moments, strict=True):
            moments.merge(their_moments)
        self.excluded += other.excluded


@dataclass(frozen=True)
class Excluded:
    """Rows that never reached the table."""

    unmatched_pred: int = 0
    unmatched_true: int = 0
    missing_keys: int = 0  # With nothing to join on, or no time to window by.
    late: int = 0

    def __add__(self, other: Excluded) -> Excluded:
        return Excluded(*map(operator.add, vars(self).values(), vars(other).values()))


# With no true labels, one class holds every row. It must be a label that no noise label can equal.
_NO_TRUTH = -0.5


def truth_of(batch: Batch) -> LabelColumn:
    if batch.true is not None:
        return batch.true
    return LabelColumn.constant(_no_truth(), batch.rows)


@cache
def _no_truth() -> Labels:
    return Labels.of([_NO_TRUTH])
