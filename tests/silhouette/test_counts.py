"""Rows that count several times."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import streameval as se
from streameval.silhouette.sampled import Sampler
from streameval.silhouette.values import DISTANCES
from tests.support import close

pytestmark = pytest.mark.usefixtures("pruned")


def grouped(random, rows, width):
    labels = random.integers(0, 12, rows)
    points = 2 * random.standard_normal((12, width))[labels] + random.standard_t(3, (rows, width))
    return {"x": points, "p": labels, "s": np.arange(rows) % 2, "n": random.zipf(1.5, rows) % 9 + 1}


def silhouette(data, **options):
    report = se.evaluate(data, pred="p", features="x", counts="n", metrics="silhouette", **options)
    return report["p"]["silhouette"]


@pytest.mark.parametrize("width", [3, 90])
@pytest.mark.parametrize("distance", DISTANCES)
def test_the_scores_are_those_of_the_repeated_rows(distance, width, random, small_pieces):
    data = grouped(random, 400, width)
    repeated = {name: values.repeat(data["n"], axis=0) for name, values in data.items()}
    options = {"pred": "p", "features": "x", "distance": distance, "by": "s"}
    found, expected = se.evaluate(data, counts="n", **options), se.evaluate(repeated, **options)
    for ours, theirs in (found, expected), (found.slices[1], expected.slices[1]):
        for name in "silhouette", "davies_bouldin", "calinski_harabasz":
            assert ours["p"][name].value == close(theirs["p"][name].value)


@pytest.mark.parametrize("held", [True, False], ids=["held", "out of core"])
def test_huge_counts_are_exact_without_being_repeated(held, random, limit):
    data = grouped(random, 600, 20)
    data["x"] += 1e8
    data["n"] = 10 ** random.integers(0, 15, 600)
    if not held:
        limit(task_bytes=20_000)
    members = (data["p"][:, None] == np.arange(12)) * data["n"][:, None]
    means = cdist(data["x"], data["x"]) @ members / (members.sum(axis=0) - (members > 0))
    a, b = means[members > 0], np.where(members > 0, np.inf, means).min(axis=1)
    found = silhouette(data)
    assert found.exact
    assert found.value == close(np.average((b - a) / np.maximum(a, b), weights=data["n"]))


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_intervals_cover_the_value_when_a_few_rows_hold_most_counts(distance, random, monkeypatch):
    monkeypatch.setattr(Sampler, "_cheapest_pruning", lambda *_: "screen")
    data = grouped(random, 3000, 4)
    data["n"] = (1e9 / np.arange(1, 3001) ** 1.2).astype(int)
    exact, covered = silhouette(data, distance=distance).value, 0
    for seed in range(20):
        found = silhouette(data, distance=distance, silhouette="sampled", tolerance=0.01, seed=seed)
        assert (found.rows, found.exact) == (data["n"].sum(), False)
        assert found.high - found.low <= 0.02
        covered += found.low <= exact <= found.high
    assert covered >= 18


def test_dropped_rows_do_not_crowd_out_the_sample(random):
    data = grouped(random, 300, 4)
    data["p"][0], data["n"][0] = -1, 10**15
    found = silhouette(data, noise="drop", silhouette="sampled")
    assert found.low <= silhouette(data, noise="drop").value <= found.high
