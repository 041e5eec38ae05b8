import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import streameval as se
from streameval import charts
from tests.support import close


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def ticks(axis):
    axis.axes.figure.canvas.draw()
    return [label.get_text() for label in axis.get_ticklabels()]


@pytest.fixture(scope="module")
def report(blobs):
    pred = {r"$\nope$": blobs["good"], "coarse": blobs["coarse"], "one": np.zeros(2000)}
    return se.evaluate(
        blobs["x"], pred=pred, true=blobs["true"], metrics="all", silhouette="sampled", details=True
    )


def test_bars_and_stems(report):
    ax = charts.compare(report, "silhouette")
    assert [bar.get_width() for bar in ax.patches] == [
        result["silhouette"].value or 0 for result in report.values()
    ]
    assert ticks(ax.yaxis) == [r"\$\nope\$", "coarse", "one"]
    assert charts.compare(report, "rand", kind="stem", ax=ax) is ax


def test_against_k(report):
    assert charts.against_k(report, "inertia").lines[0].get_xdata().tolist() == [1, 3, 7]
    assert charts.against_k(report).containers[0].has_yerr


def sweep(counts, true_count):
    rows = np.arange(6000)
    return se.evaluate(
        pred={f"k{k}": rows * k // 6000 for k in counts}, true=rows * true_count // 6000
    )


@pytest.mark.parametrize(
    ("counts", "log", "scale"),
    [
        ((10, 30, 100, 300), None, "log"),
        ((10, 30, 100, 300), False, "linear"),
        (range(2, 50, 3), None, "linear"),
        ((2, 3, 4), True, "log"),
    ],
)
def test_a_wide_sweep_has_a_log_axis(counts, log, scale):
    ax = charts.against_k(sweep(counts, 30), "ari", log=log)
    assert ax.get_xscale() == scale
    assert scale == "linear" or ticks(ax.xaxis) == [str(k) for k in counts]


@pytest.mark.parametrize(
    ("true_count", "remarks"),
    [
        (4, ["the best is at the edge of the sweep: try fewer clusters"]),
        (8, []),
        (32, ["the best is at the edge of the sweep: try more clusters"]),
    ],
)
def test_it_says_when_the_best_is_at_the_edge(true_count, remarks):
    title = charts.against_k(sweep((16, 4, 8), true_count), "ari").get_title()
    assert title.splitlines() == ["adjusted_rand (higher is better)", *remarks]


def test_the_heat_map_of_agreement():
    runs = {"$a^$": [0, 0, 1], "one": [0, 0, 0], "alone": [0, 1, 2]}
    matrix = se.agreement(runs, metric="pair_precision")
    ax = charts.agreement(matrix)
    np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), matrix)
    assert ticks(ax.yaxis) == ticks(ax.xaxis) == [r"\$a^\$", "one", "alone"]
    assert [text.get_text() for text in ax.texts[:3]] == ["1.00", "0.33", "n/a"]


def test_matches_lie_on_the_diagonal(blobs):
    names = np.array(["$x^$", "c", "a", "f", "b", "e"])
    result = se.evaluate(pred=names[blobs["true"]], true=blobs["good"], details=True)["pred"]
    counts = charts.contingency(result).images[0].get_array()
    assert counts.sum() == 2000
    assert counts.argmax(axis=0).tolist() == list(range(6))


def test_clusters_by_silhouette_and_size(report):
    result = report["coarse"]
    assert [bar.get_width() for bar in charts.sizes(result).patches] == result.per_cluster[
        "size"
    ].tolist()
    widths = [bar.get_width() for bar in charts.silhouettes(result).patches]
    assert widths == close(sorted(result.per_cluster["silhouette"], reverse=True))


def test_fifty_thousand_clusters_show_the_largest_and_the_worst(random):
    true = np.append(np.arange(100_000) // 2, np.arange(20).repeat(10))
    pred = np.where(true == 40_001, 40_000, true)
    points = true + random.random(len(true)) / 10
    result = se.evaluate(points, pred=pred, true=true, details=True, distance="sqeuclidean")["pred"]
    for shown in (ticks(charts.contingency(result).xaxis), ticks(charts.silhouettes(result).yaxis)):
        assert len(shown) == 30 and {"0", "40000"} <= set(shown)
    assert "49,999 clusters" in charts.sizes(result).get_title()


def test_scores_over_time():
    monitor = se.Monitor(pred="p", true="t", time="at", window="1h")
    for hour, pred in enumerate(([0, 0, 1, 1], [0, 1, 0, 1])):
        monitor.update({"t": [0, 0, 1, 1], "p": pred, "at": [3600 * hour] * 4})
    assert charts.over_time(monitor, "adjusted_rand").lines[0].get_ydata().tolist() == [1, -0.5]


@pytest.mark.parametrize("signal", ["size_drift", "centroid_shift", "n_clusters", "noise_share"])
def test_a_signal_is_drawn_but_has_no_best(signal):
    monitor = se.Monitor(pred=["a", "b"], features="x", window=1)
    for labels in ([0, 0, 1, 1], [0, 1, 1, 1]):
        monitor.update({"a": labels, "b": [0, 0, 1, 1], "x": [0.0, 1.0, 10.0, 11.0]})
    window = monitor.windows()[-1]
    values = [window[pred][signal].value for pred in window]
    bars = charts.compare(window, signal, ax=Figure().add_subplot()).patches
    assert [bar.get_width() for bar in bars] == values
    assert charts.against_k(window, signal, ax=Figure().add_subplot()).get_title() == signal
    with pytest.raises(ValueError, match=f"{signal} is a signal"):
        window.best(signal)
