"""Attacks on the bounds that rule clusters out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import streameval as se
from streameval import metrics
from streameval.silhouette import exact
from streameval.silhouette.blocks import PairScreen, QueryBlock
from streameval.silhouette.candidates import Candidates
from streameval.silhouette.sampled import Sampler
from tests import reference
from tests.awkward import DISTORTIONS, labelled_points
from tests.support import close

pytestmark = pytest.mark.usefixtures("pruned")
few_examples = settings(max_examples=max(settings().max_examples // 8, 1))


def measured(points, labels):
    """The clustering and the shapes of a run, and each row's cluster in that run's order."""
    found, measure = [], exact.measure_shapes

    def spy(scan, clusterings):
        found.extend([*clusterings, *measure(scan, clusterings)])
        return found[1:]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact, "measure_shapes", spy)
        metrics.silhouette_score(points, labels)
    clustering, shapes = found
    return (
        clustering.centroids,
        shapes,
        clustering.membership.vocabulary.labels.keys.argsort()[labels],
    )


def as_mask(candidates):
    mask = np.zeros((len(candidates), len(candidates.counts)), bool)
    clusters = np.repeat(np.arange(len(candidates.counts)), np.diff(candidates.bounds))
    mask[candidates.queries, clusters] = True
    return mask


@pytest.mark.parametrize("distortion", DISTORTIONS)
@few_examples
@given(data=st.data())
def test_no_cluster_is_ruled_out_that_lies_under_the_ceiling(distortion, data):
    points, labels = data.draw(labelled_points(distortion))
    # Repeated rows leave the mean distances as they are, and make shapes worth measuring.
    centroids, shapes, codes = measured(np.tile(points, (4, 1)), np.tile(labels, 4))
    codes = codes[: len(points)]
    members = codes[:, None] == np.arange(len(centroids))
    distances = cdist(points, points)
    means, squares = (each @ members / members.sum(axis=0) for each in (distances, distances**2))
    ceilings = np.where(members, np.inf, squares).min(axis=1)
    for in_bytes in (centroids.member_screen.in_bytes, False):
        centroids.member_screen.in_bytes = in_bytes
        found = Candidates.of(centroids, shapes, points, codes, means.size)
        np.testing.assert_allclose(found.ceilings, ceilings, rtol=1e-10)
        assert as_mask(found)[members | (means**2 <= ceilings[:, None] * (1 + 1e-9))].all()


@pytest.mark.parametrize("distortion", DISTORTIONS)
@few_examples
@given(data=st.data(), distance=st.sampled_from(["euclidean", "sqeuclidean", "cosine"]))
def test_both_screens_give_the_values_of_the_definition(distortion, data, distance):
    # The rounding of directions decides among rows that are parallel but for rounding.
    if distance == "cosine" and distortion in (
        "on a line",
        "far-off clusters",
        "one huge coordinate",
    ):
        distance = "sqeuclidean"
    points, labels = data.draw(labelled_points(distortion, shifted=distance != "cosine"))
    points, labels = points[:200].astype(float), labels[:200]
    found = metrics.silhouette_samples(points, labels, metric=distance)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streameval.scores.screen.MULTIPLIES_BYTES", False)
        assert (metrics.silhouette_samples(points, labels, metric=distance) == found).all()
    np.testing.assert_allclose(found, reference.silhouettes(points, labels, distance), atol=1e-9)


@pytest.mark.parametrize("distortion", DISTORTIONS)
@few_examples
@given(data=st.data())
def test_the_screen_of_pairs_changes_no_sampled_value(distortion, data):
    points, labels = data.draw(labelled_points(distortion))
    values = []
    for method in (None, "screen"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Sampler, "_cheapest_pruning", lambda *_, method=method: method)
            size = len(points) - 1
            values.append(
                metrics.silhouette_score(points, labels, sample_size=size, random_state=0)
            )
    assert values[0] == values[1]


@pytest.mark.parametrize(("rows", "width"), [(6, 40), (30, 40), (300, 40), (900, 40), (300, 3)])
def test_a_shape_bounds_its_covariance_closely(rows, width, random, small_pieces):
    labels = np.arange(20 * rows) % 20
    points = 1e6 + random.exponential(size=(len(labels), width)) / np.arange(1, width + 1) ** 0.5
    _, shapes, codes = measured(points, labels)
    for cluster in range(20):
        z = points[codes == cluster] - 1e6
        z -= z.mean(axis=0)
        z /= np.sqrt((z**2).sum(axis=1).mean())
        covariance, lengths = z.T @ z / rows, (z**2).sum(axis=1)
        first, count = shapes.spans[cluster]
        skew, *directions = shapes.vectors[first : first + count, :width].astype(float)
        top, rest, skew_length, spread = shapes.bounds[cluster]
        spectrum = np.r_[np.linalg.eigvalsh(covariance)[::-1], np.zeros(48)]
        left = np.linalg.eigvalsh(covariance - np.transpose(directions) @ directions)[-1]
        assert spectrum[0] <= top <= 1.4 * spectrum[0]
        assert left <= rest + 1e-6 <= 2 * spectrum[count - 1] + 1e-5
        np.testing.assert_allclose(skew, lengths @ z / rows, atol=1e-6)
        assert np.linalg.norm(lengths @ z / rows) <= skew_length
        assert lengths.var() <= spread == close(lengths.var(), 1e-5)


@pytest.fixture(scope="module")
def overlapping():
    """Rows with a decaying spectrum, labelled by the nearest of 100 of them, as embeddings are."""
    random = np.random.default_rng(0)
    points = random.standard_normal((8000, 128)) / np.arange(1, 129) ** 0.5
    return points, cdist(points, points[:100]).argmin(axis=1)


def test_few_of_many_overlapping_clusters_are_left(overlapping):
    points, labels = overlapping
    centroids, shapes, codes = measured(points, labels)
    assert len(Candidates.of(centroids, shapes, points, codes, 10**6).queries) < 12 * len(points)


def test_a_wide_sample_is_screened_against_every_row(overlapping, monkeypatch):
    left, narrowed = [], PairScreen.narrowed

    def spy(screen, sums) -> QueryBlock:
        left.append(narrowed(screen, sums))
        return left[-1]

    monkeypatch.setattr(PairScreen, "narrowed", spy)
    points, labels = overlapping
    report = se.evaluate(points, pred=labels, silhouette="sampled")
    found = report["pred"]["silhouette"]
    assert found.low <= metrics.silhouette_score(points, labels) <= found.high
    assert len(left[0].candidates["pred"].queries) < 12 * len(left[0])
    assert report.passes == 3
