import numpy as np
import pytest
from sklearn.datasets import make_blobs

import streameval as se
from streameval import metrics
from streameval.silhouette.values import DISTANCES
from tests.support import close

pytestmark = pytest.mark.usefixtures("pruned")


def silhouette(points, labels, **options):
    options = {"silhouette": "sampled", "metrics": "silhouette"} | options
    return se.evaluate(points, pred=labels, **options)["pred"]["silhouette"]


def data_set(kind):
    random = np.random.default_rng(0)
    points, labels = make_blobs(4000, 4, centers=8, random_state=0)
    if kind == "random labels":
        return points, random.permutation(labels)
    if kind == "heavy tails":
        return points + random.standard_t(1.5, points.shape), labels
    if kind == "small clusters":
        labels = np.arange(4000) // 10
        return random.uniform(-20, 20, (400, 4))[labels] + random.standard_normal(
            points.shape
        ), labels
    if kind == "giant cluster":
        return points, np.where(random.random(4000) < 0.01, 1 + labels, 0)
    return points[np.argsort(labels)], np.sort(labels)


@pytest.mark.parametrize(
    "kind", ["sorted blobs", "random labels", "heavy tails", "small clusters", "giant cluster"]
)
def test_intervals_cover_the_exact_value(kind):
    points, labels = data_set(kind)
    covered = []
    for distance in DISTANCES:
        exact = silhouette(points, labels, distance=distance, silhouette="exact").value
        for seed in range(10):
            found = silhouette(points, labels, distance=distance, tolerance=0.01, seed=seed)
            assert not found.exact
            assert 0 < max(found.high - found.value, found.value - found.low) <= 0.01
            covered.append(found.low <= exact <= found.high)
    assert sum(covered) >= 36


def test_a_rare_cluster_never_breaks_the_estimate(random):
    labels = np.repeat([0, 1], [9990, 10])
    points = random.standard_normal((10_000, 2)) + 9 * labels[:, None]
    exact = metrics.silhouette_score(points, labels)
    found = [
        metrics.silhouette_score(points, labels, sample_size=100, random_state=seed)
        for seed in range(30)
    ]
    assert len(set(found)) == 30
    assert np.mean(found) == close(exact, 0.005)


def test_the_seed_alone_decides_the_estimate(blob_files, small_pieces):
    def estimates(pred=("good", "coarse"), **options):
        report = se.evaluate(blob_files, pred=pred, features="x", silhouette="sampled", **options)
        return report["good"]["silhouette"]

    assert estimates(workers=1) == estimates(workers=5) != estimates(seed=1)


def test_labelings_share_their_sampled_rows(blobs):
    pred = {"a": blobs["good"], "b": 10 - blobs["good"]}
    report = se.evaluate(blobs["x"], pred=pred, silhouette="sampled")
    assert report["a"]["silhouette"].value == close(report["b"]["silhouette"].value, 1e-12)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_more_rows_are_drawn_when_the_first_do_not_suffice(distance, limit):
    limit(sample_bytes=8000)
    points, labels = data_set("heavy tails")
    labels = np.where(np.arange(4000) % 4, -1, labels)
    options = {"distance": distance, "noise": "drop"}
    found = silhouette(points, labels, tolerance=1e-5, **options)
    assert (found.rows, found.exact) == (1000, False)
    assert found.value == close(silhouette(points, labels, silhouette="exact", **options).value)


def test_auto_goes_by_the_shape_of_the_data():
    points, labels = make_blobs(150_000, 2, centers=50, random_state=0)
    assert silhouette(points[:5000], labels[:5000], silhouette="auto").exact
    assert silhouette(points, labels, silhouette="auto", distance="cosine").exact
    assert "sampled rows" in silhouette(points, labels, silhouette="auto").note
