"""Where a watcher stands after a round: as JSON, as a table of trends, and for Prometheus."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from streameval.api.report import Report
from streameval.api.window import Window
from streameval.errors import printable
from streameval.monitor.timeline import Timeline
from streameval.monitor.watcher import Round
from streameval.render import wording
from streameval.render.terminal import plain_table
from streameval.results.result import ACCOUNT, Result
from streameval.results.thresholds import COUNTS, Alert
from streameval.scores.score import Score

TREND_LENGTH = 16
_BARS = "▁▂▃▄▅▆▇█"


@dataclass(frozen=True)
class Status:
    report: Report
    windows: list[Window]
    judged: Report | None
    alerts: list[Alert]
    round: Round
    last_arrival: float

    @classmethod
    def of(cls, timeline: Timeline, round: Round) -> Status:
        judged = timeline.judged() if timeline.config.windowing else None
        return cls(
            timeline.report(),
            timeline.windows(),
            judged,
            timeline.alerts(),
            round,
            timeline.last_arrival,
        )

    @property
    def idle_seconds(self) -> float:
        return max(time.time() - self.last_arrival, 0.0)

    def to_dict(self) -> dict[str, Any]:
        return self.report.to_dict() | {
            "windows": [window.to_dict() for window in self.windows],
            "alerts": [alert.to_dict() for alert in self.alerts],
            "skipped": [{"file": name, "reason": why} for name, why in self.round.skipped.items()],
            "waiting": self.round.waiting,
            "idle_seconds": round(self.idle_seconds, 3),
        }

    def complaints(self) -> list[str]:
        return [
            *map(str, self.alerts),
            *(f"Skipped {name}. {why}" for name, why in self.round.skipped.items()),
        ]

    def table(self, history: Sequence[Report]) -> RenderableType:
        """Each score over all rows, in the last window, and its trend by window or round."""
        periods = [*(self.windows or history)][-TREND_LENGTH:]
        waiting = f", {len(self.round.waiting)} waiting" if self.round.waiting else ""
        files = wording.plural(self.report.files, "file")
        rows = wording.plural(self.report.rows, "row")
        truth = wording.true_column(self.report)
        heading = f"{rows} in {files}{waiting}{truth}; idle for {self.idle_seconds:,.0f} s"
        parts: list[RenderableType] = [Text(heading, style="bold")]
        for last in self.windows[-1:]:
            parts.append(Text(f"Last window: {last._title}{'' if last.closed else ' (open)'}"))
        for pred, result in self.report.items():
            table = plain_table()
            table.add_column(Text(wording.shortened(pred, 28)))
            for title in ["all rows", *(["last window"] if self.windows else [])]:
                table.add_column(title, justify="right")
            table.add_column("trend", style="cyan")
            for name in dict.fromkeys([*result, *periods[-1][pred], *COUNTS]):
                values = [
                    _shown(name, report, pred) for report in (self.report, *self.windows[-1:])
                ]
                alarmed = any((alert.pred, alert.score) == (pred, name) for alert in self.alerts)
                trend = _sparkline(
                    [_score(name, period[pred]) for period in periods if pred in period]
                )
                table.add_row(name, *values, trend, style="bold red" if alarmed else None)
            for name in ACCOUNT:
                if count := getattr(result, name):
                    table.add_row(name, f"{count:,}", style="dim")
            parts += ["", table]
        return Group(*parts, *(Text(printable(line), style="red") for line in self.complaints()))


def _score(name: str, result: Result) -> Score | None:
    return Score(getattr(result, name)) if name in COUNTS else result.get(name)


def _shown(name: str, report: Report, pred: str) -> str:
    score = _score(name, report[pred])
    return (
        ""
        if score is None
        else f"{score.value:,}"
        if name == "n_clusters"
        else wording.score_cell(score).value
    )


def _sparkline(scores: Sequence[Score | None]) -> str:
    values = [None if score is None or score.stand_in else score.value for score in scores]
    known = [value for value in values if value is not None] or [0.0]
    # A floor on the range keeps mere noise from looking like a collapse.
    low, span = min(known), max(max(known) - min(known), 0.05 * max(map(abs, known)), 1e-300)
    return "".join(
        " " if v is None else _BARS[round((v - low) / span * (len(_BARS) - 1))] for v in values
    )


class Exporter:
    """A prometheus-client collector of the latest status."""

    status: Status | None = None

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import GaugeMetricFamily as Gauge

        if (status := self.status) is None:
            return
        scores = Gauge(
            "streameval_score",
            "A score or signal; NaN if undefined.",
            labels=["pred", "score", "scope"],
        )
        for scope, report in (("total", status.report), ("window", status.judged)):
            for pred, result in (report or {}).items():
                for name in dict.fromkeys([*result, *COUNTS]):
                    score = _score(name, result)
                    defined = score is not None and score.value is not None and not score.stand_in
                    scores.add_metric(
                        [printable(pred), name, scope],
                        float(score) if score and defined else math.nan,
                    )
        rows = Gauge(
            "streameval_rows", "Rows read, by what became of them.", labels=["pred", "fate"]
        )
        for pred, result in status.report.items():
            for fate in ("rows", *ACCOUNT):
                rows.add_metric(
                    [printable(pred), "scored" if fate == "rows" else fate], getattr(result, fate)
                )
        files = Gauge("streameval_files", "Files, by what became of them.", labels=["fate"])
        for fate, count in (
            ("counted", status.report.files),
            ("waiting", len(status.round.waiting)),
            ("skipped", len(status.round.skipped)),
        ):
            files.add_metric([fate], count)
        alerts = Gauge(
            "streameval_alert",
            "1 for each threshold that is crossed.",
            labels=["pred", "score", "side"],
        )
        for alert in status.alerts:
            alerts.add_metric([printable(alert.pred or ""), alert.score, alert.side], 1)
        yield from (scores, rows, files, alerts)
        yield Gauge("streameval_alerts", "Thresholds that are crossed.", len(status.alerts))
        yield Gauge(
            "streameval_idle_seconds", "The time since rows last arrived.", status.idle_seconds
        )
