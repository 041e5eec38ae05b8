"""A stream so far, and the reports and alerts that follow from it."""

from __future__ import annotations

import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from streameval.api.report import Report, report_of
from streameval.api.window import Window
from streameval.data.names import is_pattern
from streameval.errors import InputError, warn
from streameval.monitor import signals
from streameval.monitor.signals import Snapshot
from streameval.monitor.windowed import NEVER, WindowedSummary
from streameval.monitor.windowing import Windowing
from streameval.results.result import Result
from streameval.results.scoring import Scoring
from streameval.results.thresholds import COUNTS, Alert, Thresholds
from streameval.scores.score import Score
from streameval.scores.table import Settings
from streameval.statistics.summary import Summary, SummarySpec

_FIRST_WINDOW = Score(None, note="There is no earlier window to compare with.")


@dataclass(frozen=True)
class MonitorConfig:
    """What to compute of a stream, and what to object to."""

    windowing: Windowing | None
    metrics: Any
    settings: Settings
    thresholds: Thresholds
    baseline: Summary | None = None
    min_rows: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.min_rows, int) or self.min_rows < 0:
            raise InputError(f"min_rows must be a whole number from 0 up, not {self.min_rows!r}.")
        drift = {"size_drift", "centroid_shift"} & set(self.thresholds.names)
        windowing = self.windowing
        if (
            drift
            and self.baseline is None
            and windowing
            and windowing.retention < 2 * windowing.width
        ):
            raise InputError(
                "A threshold on drift needs a baseline, or a retention of two windows."
            )

    def comparisons(self, spec: SummarySpec) -> list[str]:
        """The signals that compare with an earlier period."""
        if self.baseline is None and self.windowing is None:
            return []
        if not spec.features or (self.baseline is not None and not self.baseline.moments):
            return ["size_drift"]
        return [
            "size_drift",
            "centroid_shift",
            *(["baseline_mse"] if self.baseline is not None else []),
        ]


class Timeline:
    def __init__(self, spec: SummarySpec, config: MonitorConfig) -> None:
        self.spec, self.config = spec, config
        self.windowed = WindowedSummary(Summary(spec))
        self.horizon = NEVER  # Panes before it have been let go, so rows before it are late.
        self.last_arrival = time.time()
        self.files = 0
        self._comparisons = config.comparisons(spec)
        config.thresholds.require([*self._comparisons, "idle_seconds"])
        asked = config.thresholds.with_their_scores(config.metrics)
        # Labels alone still give the signals.
        scorable = spec.true is not None or spec.features or asked != ["default"]
        settings = config.settings
        self._scoring = (
            Scoring.one_pass(spec, asked, settings) if scorable else Scoring([], settings)
        )
        self._window_scoring = self._scoring
        if spec.features:
            self._window_scoring = Scoring.one_pass(spec, [*asked, "explained_variance"], settings)
        # Patterns stand for names that are not known until the first rows come.
        if config.baseline is not None and not any(map(is_pattern, spec.pred + spec.features)):
            self._baseline()
        self._windows: dict[int, tuple[Report, list[Snapshot]]] = {}

    @property
    def position(self) -> int:
        windowed = self.windowed
        return windowed.latest_past if windowed.latest_past > NEVER else windowed.latest

    @property
    def idle_seconds(self) -> float:
        return max(time.time() - self.last_arrival, 0.0)

    def add(self, windowed: WindowedSummary) -> None:
        self.windowed.merge(windowed, self.horizon)
        if windowed.total.rows or windowed.total.excluded.late:
            self.last_arrival = time.time()
        if windowed.latest > windowed.latest_past:
            warn("Some times lie over a day in the future. They close and expire no other window.")
        if (windowing := self.config.windowing) is not None:
            for start in windowing.starts(windowed.panes, self.horizon, 2**63):
                self._windows.pop(start, None)

    def restart(self, windowed: WindowedSummary) -> None:
        self.windowed, self._windows = windowed, {}

    def expire(self) -> None:
        """Let go of the panes that retention no longer covers."""
        if (windowing := self.config.windowing) is None or self.windowed.latest_past == NEVER:
            return
        horizon = windowing.horizon(self.windowed.latest_past)
        if horizon > self.horizon:
            self.horizon = horizon
            self.windowed.panes = {
                at: pane for at, pane in self.windowed.panes.items() if at >= horizon
            }
            self._windows = {at: window for at, window in self._windows.items() if at >= horizon}

    def report(self, details: bool = False) -> Report:
        total = self.windowed.total
        report = report_of(total, replace(self._scoring, details=details), self.files)
        if self.config.baseline is None or not total.rows:
            return report
        return replace(
            report,
            _results=self._with_signals(report, self._snapshots(total), self._baseline(), ()),
        )

    def windows(self) -> list[Window]:
        """Oldest first. Those without rows are left out."""
        starts = self._starts()
        baseline = self._baseline() if starts else None
        return [self._window(starts, index, baseline) for index in range(len(starts))]

    def judged(self) -> Report | None:
        """What thresholds apply to: the latest closed window with enough rows, or all rows."""
        windowing, least = self.config.windowing, self.config.min_rows
        if windowing is None:
            return self.report() if self.windowed.total.rows >= max(least, 1) else None
        starts = self._starts()
        for index, start in reversed(list(enumerate(starts))):
            if start + windowing.width <= self.position and self._is_large(start):
                return self._window(starts, index, self._baseline())
        return None

    def alerts(self) -> list[Alert]:
        thresholds = self.config.thresholds
        report = self.judged() if thresholds.names else None
        alerts = thresholds.judge(report, self.idle_seconds)
        # A first window has nothing to drift from.
        return [
            replace(alert, window=report._title) if report and alert.pred else alert
            for alert in alerts
            if alert.note != _FIRST_WINDOW.note
        ]

    def _starts(self) -> list[int]:
        windowing = self.config.windowing
        return (
            []
            if windowing is None
            else windowing.starts(self.windowed.panes, self.horizon, self.position)
        )

    def _baseline(self) -> list[Snapshot] | None:
        baseline = self.config.baseline
        return None if baseline is None else signals.baseline_snapshots(baseline, self.spec)

    def _snapshots(self, summary: Summary) -> list[Snapshot]:
        return [Snapshot.of(summary, pred, self.spec.policy) for pred in self.spec.pred]

    def _summarized(self, start: int) -> tuple[Report, list[Snapshot]]:
        """Panes are only ever merged: subtracting one would leave its rounding behind."""
        assert self.config.windowing is not None
        if start not in self._windows:
            panes = sorted(self.windowed.panes)
            inside = panes[
                bisect_left(panes, start) : bisect_left(panes, start + self.config.windowing.width)
            ]
            summary = Summary.merged((self.windowed.panes[at] for at in inside), self.spec)
            report = report_of(summary, self._window_scoring)
            self._windows[start] = report, self._snapshots(summary)
        return self._windows[start]

    def _window(self, starts: list[int], index: int, baseline: list[Snapshot] | None) -> Window:
        windowing = self.config.windowing
        assert windowing is not None
        start, end = starts[index], starts[index] + windowing.width
        report, now = self._summarized(start)
        before = baseline or self._before(starts, index)
        results = self._with_signals(report, now, before, COUNTS)
        return Window(
            results,
            start=windowing.shown(start),
            end=windowing.shown(end),
            closed=end <= self.position,
        )

    def _is_large(self, start: int) -> bool:
        scored = max(result.rows for result in self._summarized(start)[0].values())
        # A window whose every row was dropped is no quiet one, and its scores are undefined.
        return scored >= self.config.min_rows or self.config.min_rows <= 1

    def _before(self, starts: list[int], index: int) -> list[Snapshot] | None:
        """The last large window that shares no rows with this one, else the first that does."""
        assert self.config.windowing is not None
        apart = bisect_right(starts, starts[index] - self.config.windowing.width)
        earlier = (starts[at] for at in chain(reversed(range(apart)), range(apart, index)))
        return next(
            (self._summarized(start)[1] for start in earlier if self._is_large(start)), None
        )

    def _with_signals(
        self,
        report: Mapping[str, Result],
        now: list[Snapshot],
        before: list[Snapshot] | None,
        counts: Iterable[str],
    ) -> dict[str, Result]:
        results = {}
        for column, (pred, result) in enumerate(report.items()):
            found = {name: Score(getattr(result, name), rows=result.rows) for name in counts}
            for name in self._comparisons:
                compare = getattr(signals, name)
                found[name] = (
                    _FIRST_WINDOW if before is None else compare(now[column], before[column])
                )
            results[pred] = replace(result, _scores={**result, **found})
        return results
