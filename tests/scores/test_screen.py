import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streameval.kernels.tiles import MULTIPLIES_BYTES
from streameval.scores.centroids import Centroids
from streameval.scores.overlaps import Overlaps, overlaps, search_overlaps
from streameval.scores.screen import Screen
from tests.awkward import DISTORTIONS, labelled_points


def bounds_of(screen, rows):
    tables = [table.astype(float) for _, table in screen.tables(rows)]
    return np.concatenate(tables) / screen.unit / screen.unit


@pytest.mark.parametrize("distortion", DISTORTIONS)
@given(data=st.data())
def test_no_bound_is_above_its_distance(distortion, data):
    points, _ = data.draw(labelled_points(distortion))
    targets = points[::3].astype(float)
    exact = ((points[:, None] - targets) ** 2).sum(axis=2)
    for in_bytes in (True, False):
        for extras in (None, exact[-1]):
            bounds = bounds_of(Screen(targets, 0 * targets, extras, in_bytes), points)
            assert (bounds[:, : len(targets)] <= exact + (0 if extras is None else extras)).all()
            assert np.isnan(bounds[:, len(targets) :]).all()


@pytest.mark.parametrize("distortion", DISTORTIONS)
@given(data=st.data())
def test_the_screened_overlaps_are_those_of_all_pairs(distortion, data):
    points, labels = data.draw(labelled_points(distortion))
    points = points[:150].astype(float)
    scale = np.abs(points[0] - points[-1]).max()
    squares = (scale * (labels[:150] % 4) ** 5) ** 2
    offsets = (points[::-1] - points) * 2.0**-30 * (labels[-1] % 2)
    clusters = Centroids(np.ones(len(points), np.int64), points, offsets, squares)

    def search(span):
        return search_overlaps(clusters, [0 * squares, clusters.radii], span)[1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streameval.scores.overlaps._UNSCREENED", np.inf)
        expected = search(slice(None))
        patch.setattr("streameval.scores.overlaps._UNSCREENED", 0)
        patch.setattr("streameval.scores.overlaps._STRETCH", 32)
        first = search(slice(None))
        clusters.centroid_screen.in_bytes = False
        second = Overlaps.concat([search(slice(0, 3)), search(slice(3, None))])
    np.testing.assert_equal(first, second)
    np.testing.assert_allclose(first.worst, expected.worst, rtol=1e-13)
    np.testing.assert_allclose(first.distances, expected.distances, rtol=1e-13)
    np.testing.assert_equal(first.coincide, expected.coincide)
    gaps = (points - points[first.nearest]) + (offsets - offsets[first.nearest])
    np.testing.assert_allclose(np.linalg.norm(gaps, axis=1), expected.distances, rtol=1e-13)


@pytest.mark.parametrize("in_bytes", [True, False])
def test_the_screen_leaves_few_targets_beside_a_far_off_one(in_bytes, random):
    targets, rows = 1e9 + random.standard_normal((2, 300, 96))
    targets[7] += 1e12
    nearest = ((rows[:, None] - targets) ** 2).sum(axis=2).min(axis=1, keepdims=True)
    left = bounds_of(Screen(targets, 0 * targets, in_bytes=in_bytes), rows) <= nearest
    assert 1 <= left.sum(axis=1).mean() < (4 if in_bytes else 1.1)


@pytest.mark.skipif(not MULTIPLIES_BYTES, reason="This processor screens in float32 alone.")
@pytest.mark.parametrize(("stretch", "stays"), [(1, True), (300, False)])
def test_bytes_give_way_to_float32_where_they_cannot_decide(stretch, stays, random):
    anchors = random.standard_normal((1000, 32))
    anchors[:, 0] = np.arange(1000) % 3 * stretch
    clusters = Centroids(np.full(1000, 2), anchors, 0 * anchors, np.ones(1000))
    overlaps(clusters, clusters.radii)
    assert clusters.centroid_screen.in_bytes == stays
