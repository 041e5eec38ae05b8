"""The kept windows of a stream, each scored once until its rows or its reference change."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streameval.api.window import Window
from streameval.monitor.config import DRIFT, MonitorConfig
from streameval.monitor.pane_tree import PaneTree
from streameval.monitor.period_scores import PeriodScorer, PeriodScores, Series, Verdicts
from streameval.monitor.periods import Period
from streameval.monitor.references import Pin, References


class Reviewed(NamedTuple):
    start: int
    window: Window
    scores: PeriodScores
    verdicts: Verdicts
    drifted: set[Series]
    basis: object  # All that it was computed from.


@dataclass
class DriftMemory:
    """What the choice of references depends on, beside the kept windows."""

    accepted: list[int] = field(default_factory=list)  # Windows that the operator has accepted.
    pins: dict[str, Pin] = field(default_factory=dict)  # By the `repr` of their series.
    pinned: dict[int, Period] = field(default_factory=dict)  # The windows that the pins name.

    def to_json(self) -> dict[str, Any]:
        pins = {series: list(pin) for series, pin in self.pins.items()}
        return {"accepted": list(self.accepted), "pins": pins, "pinned": list(self.pinned)}

    @classmethod
    def from_json(cls, saved: dict[str, Any], periods: Iterable[Period]) -> DriftMemory:
        pins = {series: Pin(*pin) for series, pin in saved["pins"].items()}
        return cls(list(saved["accepted"]), pins, dict(zip(saved["pinned"], periods, strict=False)))


class Windows:
    def __init__(self, config: MonitorConfig, scorer: PeriodScorer, drift: DriftMemory) -> None:
        assert config.windowing is not None
        self._windowing, self._config = config.windowing, config
        self._scorer, self._drift = scorer, drift
        self._tree = PaneTree(config.windowing)
        self._scores: dict[int, PeriodScores] = {}
        self._reviewed: dict[int, Reviewed] = {}
        self._references: dict[Series, References] = {}  # As the last review left them.

    def invalidate(self, panes: Collection[int]) -> None:
        """Forget what was computed from these panes, which have changed or expired."""
        for start in panes:
            self._tree.invalidate(start)
        for start in self._windowing.starts(panes) if self._scores else ():
            self._scores.pop(start, None)
            self._reviewed.pop(start, None)

    def review(
        self, panes: Mapping[int, Period], horizon: int, position: int, closed_only: bool = False
    ) -> list[Reviewed]:
        """The windows from ``horizon`` on that have rows, oldest first."""
        windowing, ordered = self._windowing, sorted(panes)
        # A window of batches appears only when it is within one step of closing.
        end = 2**63 if windowing.time else position + windowing.slide - 1
        starts = windowing.starts(ordered, horizon, position if closed_only else end)
        self._references = {}
        for start in starts:
            if start not in self._scores:
                self._scores[start] = self._scorer.scores(self._tree.window(start, panes, ordered))
        for start, period in self._drift.pinned.items():
            if start not in self._scores:
                self._scores[start] = self._scorer.scores(period)
        return [self._review(start, position) for start in starts]

    def _review(self, start: int, position: int) -> Reviewed:
        scores, end = self._scores[start], start + self._windowing.width
        sizes = scores.predicted_rows if self._config.baseline is None else {}
        chosen = {series: self._references_of(series).choose(start) for series in sizes}
        before = {series: self._scores[at] for series, at in chosen.items() if at is not None}
        join = self._config.join if self._config.is_timed else None
        basis = scores, before, end <= position, join is None or end + join.within <= position
        found = self._reviewed.get(start)
        if found is None or found.basis != basis:
            found = self._reviewed[start] = self._compare(start, *basis)
        if is_accepted := start in self._drift.accepted:
            for references in self._references.values():
                references.start_afresh()
        for series, rows in sizes.items():
            if rows >= self._config.min_rows or self._config.min_rows <= 1:
                crossed = series in found.drifted and not is_accepted
                self._references[series].record(start, rows, chosen[series], crossed)
        return found

    def _references_of(self, series: Series) -> References:
        if series not in self._references:
            pin = self._drift.pins.get(repr(series))
            self._references[series] = References(self._windowing.width, pin)
        return self._references[series]

    def _compare(
        self,
        start: int,
        scores: PeriodScores,
        before: dict[Series, PeriodScores],
        closed: bool,
        truth_is_due: bool,
    ) -> Reviewed:
        earlier = {
            series: each.snapshots[series]
            for series, each in before.items()
            if series in each.snapshots
        }
        report = self._scorer.compared(scores, self._scorer.baseline or earlier)
        window = Window(
            report._results,
            _by=report._by,
            _slices=report._slices,  # type: ignore[arg-type]
            start=self._windowing.shown(start),
            end=self._windowing.shown(start + self._windowing.width),
            closed=closed,
        )
        by_series = self._scorer.judge(report, scores, window._title, truth_is_due)
        verdicts = {check: alert for each in by_series.values() for check, alert in each.items()}
        drifted = {
            series
            for series, each in by_series.items()
            if any(alert is not None and alert.score in DRIFT for alert in each.values())
        }
        basis = scores, before, closed, truth_is_due
        return Reviewed(start, window, scores, verdicts, drifted, basis)

    def expire(self, panes: Mapping[int, Period], old: int, new: int, position: int) -> None:
        """Before the horizon moves from ``old`` to ``new``, pin the references still needed."""
        drift, pins = self._drift, {}
        if self._config.follows_drift:
            closed = self.review(panes, old, position, closed_only=True)
            last = closed[-1].start if closed else old - 1
            pins = {} if closed else dict(drift.pins)
            for series, references in self._references.items():
                if (pin := references.pin(new, last)) is not None:
                    pins[repr(series)] = pin
        ordered = sorted(panes) if pins else []
        drift.pins = pins
        drift.pinned = {
            at: drift.pinned.get(at) or self._tree.window(at, panes, ordered)
            for at in sorted({pin.reference for pin in pins.values()})
        }
        drift.accepted = [start for start in drift.accepted if start >= new]
        for start in panes:
            if start < new:
                self._tree.invalidate(start)
        self._reviewed = {at: each for at, each in self._reviewed.items() if at >= new}
        self._scores = {
            at: each for at, each in self._scores.items() if at >= new or at in drift.pinned
        }
