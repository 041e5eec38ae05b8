"""Limits on scores and signals, and the alerts for those that are crossed."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from streameval.errors import InputError, suggestion
from streameval.results.results import Results
from streameval.scores.score import Score
from streameval.scores.table import SCORES

COUNTS = ("n_clusters", "noise_share")  # Every result has them.
_NEEDS = {
    "size_drift": "a watcher or monitor with a window or a baseline",
    "centroid_shift": "a watcher or monitor with features, and a window or a baseline",
    "baseline_mse": "a watcher or monitor with features, and a baseline that has them too",
    "idle_seconds": "a watcher or monitor",
}


@dataclass(frozen=True)
class Alert:
    """A crossed threshold. It has a ``note`` if the score is undefined or a stand-in."""

    pred: str | None
    score: str
    value: float | None
    side: str  # "under" or "over"
    limit: float
    window: str | None = None
    note: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        subject = self.score if self.pred is None else f"{self.score} of {self.pred!r}"
        subject += f" ({self.window})" if self.window else ""
        if self.note:
            return f"{subject} has no value to hold against {self.limit:g}. {self.note}"
        return f"{subject} is {self.value:.6g}, {self.side} the limit of {self.limit:g}."


class Thresholds:
    def __init__(self, under: Mapping[str, float] | None, over: Mapping[str, float] | None) -> None:
        self.limits: dict[str, dict[str, float]] = {"under": {}, "over": {}}
        known = [*SCORES, *COUNTS, *_NEEDS]
        for side, limits in (("under", under), ("over", over)):
            if not isinstance(limits or {}, Mapping):
                raise InputError(f"fail_{side} must be a dict such as {{'adjusted_rand': 0.8}}.")
            for name, limit in (limits or {}).items():
                if name not in known:
                    raise InputError(
                        f"There is no score or signal {name!r}. {suggestion(name, known)}"
                    )
                if not isinstance(limit, numbers.Real) or not math.isfinite(limit):
                    raise InputError(f"The threshold on {name} must be a number, not {limit!r}.")
                self.limits[side][name] = float(limit)

    @property
    def names(self) -> list[str]:
        return [name for limits in self.limits.values() for name in limits]

    def require(self, signals: Collection[str]) -> None:
        """Refuse a threshold on any signal but these."""
        for name in self.names:
            if name in _NEEDS and name not in signals:
                raise InputError(f"A threshold on {name} needs {_NEEDS[name]}.")

    def with_their_scores(self, metrics: Iterable[str] | None) -> list[str]:
        """The scores to compute: those asked for, and those that have a threshold."""
        asked = ["default"] if metrics is None else list(metrics)
        return asked + [name for name in self.names if name in SCORES]

    def judge(self, report: Results | None, idle_seconds: float | None = None) -> list[Alert]:
        window = None if report is None else report._title
        alerts = []
        for side, limits in self.limits.items():
            for name, limit in limits.items():
                for pred, score in _scores_named(name, report, idle_seconds).items():
                    undefined = score.value is None or score.stand_in
                    if undefined or (
                        float(score) < limit if side == "under" else float(score) > limit
                    ):
                        place, note = (
                            None if pred is None else window,
                            score.note if undefined else None,
                        )
                        alerts.append(Alert(pred, name, score.value, side, limit, place, note))
        return alerts


def _scores_named(
    name: str, report: Results | None, idle_seconds: float | None
) -> dict[str | None, Score]:
    if name == "idle_seconds":
        return {None: Score(idle_seconds)}
    results = {} if report is None else report
    return {
        pred: Score(getattr(result, name)) if name in COUNTS else result[name]
        for pred, result in results.items()
    }
