"""Charts of scores: across labelings, across the number of clusters, and over time."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from streameval.errors import check_choice
from streameval.kernels.compile import Array
from streameval.render.axes import (
    BEST,
    MAIN,
    MUTED,
    as_text,
    bar_height,
    name_ticks,
    prepared,
    score_title,
)
from streameval.render.wording import score_cell
from streameval.results.ranking import leaders
from streameval.results.results import Results
from streameval.scores.score import Score


def _values(scores: Sequence[Score]) -> tuple[Array, Array | None]:
    """Values to draw, without stand-ins, and their error bars if any is an estimate."""
    values = np.array([None if score.stand_in else score.value for score in scores], float)
    if all(score.exact for score in scores):
        return values, None
    low, high = np.array([(score.low, score.high) for score in scores], float).T
    return values, np.nan_to_num([values - low, high - values])


def compare(report: Results, score: str, *, kind: str = "bar", ax: Axes | None = None) -> Axes:
    """One score of every labeling, as bars or stems. The best are green."""
    check_choice("kind", kind, ("bar", "stem"))
    scores = {pred: result[score] for pred, result in report.items()}
    best = leaders(score, scores) if len(scores) > 1 else []
    values, errors = _values(list(scores.values()))
    places, colours = np.arange(len(scores)), [BEST if pred in best else MAIN for pred in scores]
    ax = prepared(ax, height=bar_height(len(scores)))
    if kind == "bar":
        ax.barh(places, np.nan_to_num(values), 0.7, color=colours)
    else:
        ax.hlines(places, 0, np.nan_to_num(values), colours)
        ax.scatter(values, places, c=colours, zorder=3)
    if errors is not None:
        ax.errorbar(values, places, xerr=errors, fmt="none", ecolor="black", capsize=3)
    for place, found in enumerate(scores.values()):
        end = 0 if found.stand_in else max(found.high or found.value or 0, 0)
        ax.annotate(
            score_cell(found).value,
            (end, place),
            (6, 0),
            textcoords="offset points",
            va="center",
            size=8,
        )
    name_ticks(ax.yaxis, scores)
    ax.axvline(0, color=MUTED, linewidth=0.8)
    ax.margins(x=0.2)
    ax.locator_params(axis="x", nbins=5)
    ax.set_ylim(len(scores) - 0.4, -0.6)
    ax.set_title(score_title(score), size=10)
    return ax


def against_k(report: Results, score: str = "silhouette", *, ax: Axes | None = None) -> Axes:
    """A score against the number of clusters, with any intervals. Use "inertia" for the elbow."""
    preds = sorted(report, key=lambda pred: report[pred].n_clusters)
    counts = np.array([report[pred].n_clusters for pred in preds])
    scores = {pred: report[pred][score] for pred in preds}
    values, errors = _values(list(scores.values()))
    ax = prepared(ax)
    ax.errorbar(counts, values, errors, color=MAIN, marker="o", markersize=4, capsize=3)
    if score != "inertia":  # More clusters always lower it, so its least value says nothing.
        best = np.isin(preds, leaders(score, scores))
        ax.scatter(
            counts[best],
            values[best],
            130,
            facecolors="none",
            edgecolors=BEST,
            linewidths=2,
            zorder=3,
        )
    if counts[-1] > 50 * max(counts[0], 1):
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.3)
    ax.set_xlabel("clusters")
    ax.set_title(
        "inertia (look for the elbow)" if score == "inertia" else score_title(score), size=10
    )
    return ax


def over_time(monitor: Any, score: str, *, ax: Axes | None = None) -> Axes:
    """A score or a signal in each window of a ``Monitor``, or of a list of its windows."""
    windows: Sequence[Any] = monitor.windows() if hasattr(monitor, "windows") else monitor
    if not windows:
        raise ValueError("There are no windows to draw. Give the monitor a window, and some rows.")
    ax = prepared(ax, height=3.2)
    ends: list[Any] = [window.end for window in windows]
    marker = "o" if len(windows) < 60 else ""
    lines = [
        ax.plot(
            ends,
            _values([window[pred][score] for window in windows])[0],
            marker=marker,
            markersize=3,
        )[0]
        for pred in windows[0]
    ]
    if isinstance(ends[0], datetime):
        ax.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=7, minticks=3))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        ax.set_xlabel("end of window (UTC)")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("batches seen")
    if len(lines) > 1:
        ax.legend(lines, [" " + as_text(pred) for pred in windows[0]], frameon=False, fontsize=8)
    ax.grid(alpha=0.3)
    ax.set_title(score_title(score), size=10)
    return ax
