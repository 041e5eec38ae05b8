"""What one batch or one file adds to a stream: a summary of it all, and one for each pane."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streameval.data.batch import Batch
from streameval.data.checking import locating
from streameval.data.label_column import LabelColumn
from streameval.data.labels import Labels
from streameval.data.raw import BadColumnError
from streameval.data.times import NO_TIME, read_times
from streameval.kernels.compile import Array
from streameval.monitor.windowing import Windowing
from streameval.outputs.saved import Saved
from streameval.statistics.summary import Excluded, Summary, SummarySpec

NEVER = int(NO_TIME)
_PANE = "\0pane"  # No column of a user has this name.
_CLOCK_SKEW = 86400 * 10**6


@dataclass
class WindowedSummary:
    total: Summary
    panes: dict[int, Summary] = field(default_factory=dict)  # By their start.
    latest: int = NEVER
    latest_past: int = NEVER  # Leaving out times in the future, which come of a wrong clock.

    @classmethod
    def merged(cls, summaries: Sequence[WindowedSummary]) -> WindowedSummary:
        merged = cls(Summary(summaries[0].total.spec))
        for windowed in summaries:
            merged.merge(windowed)
        return merged

    def merge(self, other: WindowedSummary, horizon: int = NEVER) -> None:
        """If the total accepts the rows then so do its panes, so a refusal changes nothing."""
        self.total.merge(other.total)
        for start, pane in other.panes.items():
            if start >= horizon:
                self.pane(start).merge(pane)
        self.latest = max(self.latest, other.latest)
        self.latest_past = max(self.latest_past, other.latest_past)

    def pane(self, start: int) -> Summary:
        if start not in self.panes:
            self.panes[start] = Summary(self.total.spec)
        return self.panes[start]

    def saved(self, holds: str, more: Sequence[Summary] = (), **details: Any) -> Saved:
        details |= {
            "panes": list(self.panes),
            "latest": self.latest,
            "latest_past": self.latest_past,
        }
        return Saved(holds, [self.total, *self.panes.values(), *more], details)

    @classmethod
    def restored(cls, saved: Saved) -> WindowedSummary:
        panes = dict(zip(saved.details["panes"], saved.summaries[1:], strict=False))
        return cls(saved.summaries[0], panes, saved.details["latest"], saved.details["latest_past"])


@dataclass(frozen=True)
class SplitByTime:
    """A pass that makes a windowed summary. Rows before ``late_before`` are only counted."""

    spec: SummarySpec
    windowing: Windowing | None
    late_before: int = NEVER

    def start(self) -> WindowedSummary:
        return WindowedSummary(Summary(self.spec))

    def add(self, windowed: WindowedSummary, batch: Batch) -> None:
        if self.windowing is None or self.windowing.time is None:
            windowed.total.add(batch)
            return
        times = self._times(batch, self.windowing.time)
        untimed = int((times == NO_TIME).sum())
        rows = np.flatnonzero((times >= self.late_before) & (times != NO_TIME))
        windowed.total.excluded += Excluded(
            missing_keys=untimed, late=batch.rows - len(rows) - untimed
        )
        if not len(rows):
            return
        if len(rows) < batch.rows:
            batch, times = batch.take(rows), times[rows]
        windowed.total.add(batch)
        windowed.latest = max(windowed.latest, int(times.max()))
        past = times <= time.time_ns() // 1000 + _CLOCK_SKEW
        windowed.latest_past = int(times.max(where=past, initial=windowed.latest_past))
        # However the stream goes on, it keeps no pane before this.
        horizon = (
            self.windowing.horizon(windowed.latest_past) if windowed.latest_past > NEVER else NEVER
        )
        starts = times - times % self.windowing.pane
        if len(kept := np.flatnonzero(starts >= horizon)):
            self._add_to_panes(
                windowed, batch if len(kept) == batch.rows else batch.take(kept), starts[kept]
            )
        windowed.panes = {start: pane for start, pane in windowed.panes.items() if start >= horizon}

    def _add_to_panes(self, windowed: WindowedSummary, batch: Batch, starts: Array) -> None:
        """A pane is a group of rows like any other, whose label is its start."""
        if starts.min() == starts.max():
            windowed.pane(int(starts[0])).add(batch)
            return
        grouped = Summary(
            self.spec,
            [each._replace(group=(_PANE, *each.group)) for each in self.spec.statistics()],
        )
        grouped.add(
            replace(batch, labels=batch.labels | {_PANE: LabelColumn(Labels(starts), None)})
        )
        for start, pane in grouped.split(self.spec).items():
            assert isinstance(start, int)
            if windowed.panes.setdefault(start, pane) is not pane:
                windowed.panes[start].merge(pane)

    def _times(self, batch: Batch, column: str) -> Array:
        with locating(batch.origin, column, batch.first_row):
            times = read_times(batch.extras[column])
            if self.spec.policy.missing == "error" and (times == NO_TIME).any():
                problem = "the time is missing. Set missing to 'drop' to leave such rows out"
                raise BadColumnError(problem, int(times.argmin()))
        return times
