"""What one batch or one file adds to a stream: a summary of it all, and one for each pane."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streameval.data.batch import Batch, locating
from streameval.data.raw import BadColumnError
from streameval.data.times import NO_TIME, read_times
from streameval.kernels.compile import Array
from streameval.kernels.counting import by_cluster
from streameval.monitor.windowing import Windowing
from streameval.outputs.saved import Saved
from streameval.statistics.summary import Excluded, Summary, SummarySpec

NEVER = int(NO_TIME)
_CLOCK_SKEW = 86400 * 10**6


@dataclass
class WindowedSummary:
    total: Summary
    panes: dict[int, Summary] = field(default_factory=dict)  # By their start.
    latest: int = NEVER
    latest_past: int = NEVER  # Leaving out times in the future, which come of a wrong clock.

    @classmethod
    def merged(cls, shares: Sequence[WindowedSummary]) -> WindowedSummary:
        merged = cls(Summary(shares[0].total.spec))
        for share in shares:
            merged.merge(share)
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
    """A pass that makes a share. Rows before ``late_before`` are only counted."""

    spec: SummarySpec
    windowing: Windowing | None
    late_before: int = NEVER

    def start(self) -> WindowedSummary:
        return WindowedSummary(Summary(self.spec))

    def add(self, share: WindowedSummary, batch: Batch) -> None:
        if self.windowing is None or self.windowing.time is None:
            share.total.add(batch)
            return
        times = self._times(batch, self.windowing.time)
        untimed = int((times == NO_TIME).sum())
        rows = np.flatnonzero((times >= self.late_before) & (times != NO_TIME))
        share.total.excluded += Excluded(
            missing_keys=untimed, late=batch.rows - len(rows) - untimed
        )
        if not len(rows):
            return
        if len(rows) < batch.rows:
            batch, times = batch.take(rows), times[rows]
        share.total.add(batch)
        share.latest = max(share.latest, int(times.max()))
        past = times <= time.time_ns() // 1000 + _CLOCK_SKEW
        share.latest_past = int(times.max(where=past, initial=share.latest_past))
        # However the stream goes on, it keeps no pane before this.
        horizon = self.windowing.horizon(share.latest_past) if share.latest_past > NEVER else NEVER
        starts, codes = np.unique(times - times % self.windowing.pane, return_inverse=True)
        bounds, order = by_cluster(codes, len(starts))
        for index in range(int(starts.searchsorted(horizon)), len(starts)):
            inside = (
                batch if len(starts) == 1 else batch.take(order[bounds[index] : bounds[index + 1]])
            )
            share.pane(int(starts[index])).add(inside)
        share.panes = {start: pane for start, pane in share.panes.items() if start >= horizon}

    def _times(self, batch: Batch, column: str) -> Array:
        with locating(batch.origin, column, batch.first_row):
            times = read_times(batch.extras[column])
            if self.spec.policy.missing == "error" and (times == NO_TIME).any():
                problem = "the time is missing. Set missing to 'drop' to leave such rows out"
                raise BadColumnError(problem, int(times.argmin()))
        return times
