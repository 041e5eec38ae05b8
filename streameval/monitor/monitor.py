"""``Monitor``: scores, windows and alerts for a consumer loop."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from streameval.api.accumulators import Accumulator
from streameval.api.report import Report
from streameval.api.window import Window
from streameval.data.batch import Selection
from streameval.data.checking import check
from streameval.data.raw import RawBatch
from streameval.data.tables import as_table, raw_columns
from streameval.errors import InputError
from streameval.execution.folds import run_fold
from streameval.inputs.opening import as_names, one_name, select_in_table
from streameval.monitor.batch_ids import BatchIds
from streameval.monitor.timeline import MonitorConfig, Timeline
from streameval.monitor.windowed import SplitByTime, WindowedSummary
from streameval.monitor.windowing import Windowing
from streameval.outputs.saved import Saved
from streameval.results.thresholds import Alert, Thresholds
from streameval.scores.table import Settings
from streameval.statistics.policy import Policy
from streameval.statistics.summary import Summary, SummarySpec

_ORIGIN = "the batch"


class Monitor:
    """Follows a stream of batches with the one-pass scores. docs/monitoring.md has the options.

    ``window`` is a number of batches or, with a ``time`` column, a duration such as ``"1h"``.

    >>> monitor = Monitor(pred="cluster", true="label", window=1, fail_under={"adjusted_rand": 0.8})
    >>> monitor.update({"label": [0, 0, 1, 1], "cluster": [5, 5, 7, 7]})
    >>> monitor.alerts()
    []
    >>> monitor.update({"label": [0, 0, 1, 1], "cluster": [5, 7, 5, 7]})
    >>> print(*monitor.alerts())
    adjusted_rand of 'cluster' (batches 1 to 2) is -0.5, under the limit of 0.8.
    """

    def __init__(
        self,
        *,
        pred: str | Iterable[str],
        true: str | None = None,
        features: str | Iterable[str] | None = None,
        time: str | None = None,
        window: int | str | timedelta | None = None,
        slide: int | str | timedelta | None = None,
        retention: int | str | timedelta | None = None,
        baseline: Any = None,
        fail_under: Mapping[str, float] | None = None,
        fail_over: Mapping[str, float] | None = None,
        min_rows: int = 1,
        metrics: str | Iterable[str] | None = None,
        missing: str = "error",
        noise: str = "cluster",
        true_noise: str = "cluster",
        noise_label: Any = -1,
        average_method: str = "arithmetic",
        beta: float = 1.0,
    ) -> None:
        config = MonitorConfig(
            Windowing.parse(one_name("time", time), window, slide, retention),
            None if metrics is None else list(as_names("metrics", metrics)),
            Settings(average_method, beta),
            Thresholds(fail_under, fail_over),
            baseline_summary(baseline),
            min_rows,
        )
        policy = Policy(missing, noise, true_noise, noise_label)
        spec = SummarySpec(
            as_names("pred", pred), one_name("true", true), as_names("features", features), policy
        )
        if not spec.pred:
            raise InputError("pred is empty. Name at least one column.")
        self._start(spec, config)

    def _start(self, spec: SummarySpec, config: MonitorConfig) -> None:
        self._timeline = Timeline(spec, config)
        self._ids = BatchIds()
        self._batches = 0

    def __repr__(self) -> str:
        return (
            f"<Monitor of {self._timeline.windowed.total.rows:,} rows in {self._batches:,} batches>"
        )

    def update(self, batch: Any, batch_id: Any = None) -> None:
        """Add a data frame, an Arrow batch or a dict of arrays.

        A ``batch_id`` seen before changes nothing, and neither does a batch that is refused.
        """
        if batch_id is not None and batch_id in self._ids:
            return
        timeline, table = self._timeline, as_table(batch, "A batch")
        windowing = timeline.config.windowing
        selection = selection_for(timeline.spec, windowing)
        if not self._batches:  # The first batch settles what the patterns mean.
            selection = select_in_table(table, selection)
            timeline = Timeline(SummarySpec.of(selection, timeline.spec.policy), timeline.config)
        raw = RawBatch(_ORIGIN, 0, raw_columns(table, selection.columns, "The batch"))
        if len(raw):
            summary = run_fold(
                check(raw, selection), SplitByTime(timeline.spec, windowing, timeline.horizon)
            )
            if windowing is not None and windowing.time is None:
                summary.panes = {self._batches - self._batches % windowing.pane: summary.total}
                summary.latest = summary.latest_past = self._batches + 1
            timeline.add(summary)
            timeline.expire()
            self._timeline, self._batches = timeline, self._batches + 1
        if batch_id is not None:
            self._ids.add(batch_id)

    def report(self, *, details: bool = False) -> Report:
        """All rows so far. Those that came too late for retention are counted, not scored."""
        return self._timeline.report(details)

    def windows(self) -> list[Window]:
        """A report for each kept window that has rows, oldest first, with the drift signals."""
        return self._timeline.windows()

    def alerts(self) -> list[Alert]:
        """The thresholds crossed by the latest closed window, or without windows by all rows."""
        return self._timeline.alerts()

    @property
    def idle_seconds(self) -> float:
        """The time since rows last arrived."""
        return self._timeline.idle_seconds

    def reset(self, *, baseline: Any = None) -> None:
        """Start afresh for a retrained model: forget the rows, batch ids and baseline."""
        config = replace(self._timeline.config, baseline=baseline_summary(baseline))
        self._start(self._timeline.spec, config)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole monitor atomically, for ``streameval.load``."""
        self._saved().write(path)

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle, (self._saved().to_bytes(),)

    def _saved(self) -> Saved:
        timeline, config = self._timeline, self._timeline.config
        return timeline.windowed.saved(
            "monitor",
            [] if config.baseline is None else [config.baseline],
            windowing=config.windowing and asdict(config.windowing),
            metrics=config.metrics,
            settings=asdict(config.settings),
            thresholds=config.thresholds.limits,
            min_rows=config.min_rows,
            horizon=timeline.horizon,
            last_arrival=timeline.last_arrival,
            batches=self._batches,
            batch_ids=self._ids.to_json(),
        )

    @classmethod
    def _restored(cls, saved: Saved) -> Monitor:
        details, summary = saved.details, WindowedSummary.restored(saved)
        config = MonitorConfig(
            details["windowing"] and Windowing(**details["windowing"]),
            details["metrics"],
            Settings(**details["settings"]),
            Thresholds(**details["thresholds"]),
            saved.summaries[-1] if len(saved.summaries) > 1 + len(summary.panes) else None,
            details["min_rows"],
        )
        monitor = cls.__new__(cls)
        monitor._start(summary.total.spec, config)
        monitor._timeline.restart(summary)
        monitor._timeline.horizon, monitor._timeline.last_arrival = (
            details["horizon"],
            details["last_arrival"],
        )
        monitor._batches, monitor._ids = details["batches"], BatchIds(details["batch_ids"])
        return monitor


def _unpickle(content: bytes) -> Monitor:
    return Monitor._restored(Saved.from_bytes(content, "The pickle"))


def selection_for(spec: SummarySpec, windowing: Windowing | None) -> Selection:
    time = (windowing.time,) if windowing and windowing.time else ()
    allow_missing = spec.policy.missing != "error"
    return Selection(spec.pred, spec.true, spec.features, extras=time, allow_missing=allow_missing)


def baseline_summary(baseline: Any) -> Summary | None:
    """A copy, so that later updates to the original move no baseline."""
    if baseline is None:
        return None
    if isinstance(baseline, str | os.PathLike):
        return Saved.read(baseline).summaries[0]
    if isinstance(baseline, Monitor):
        return Summary.merged([baseline._timeline.windowed.total])
    if isinstance(baseline, Accumulator):
        return Summary.merged([baseline._summary])
    raise InputError(
        "baseline must be the path of a saved state, or a Moments, Contingency or Monitor, "
        f"not {type(baseline).__name__}."
    )
