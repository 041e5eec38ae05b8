"""Labelled points that are made to break a bound on distances."""

import numpy as np
from hypothesis import strategies as st


def _near_ties(random, points, labels):
    """Clusters that are copies of two, moved by less than float32 can tell."""
    nudges = random.standard_normal((labels.max() + 1, points.shape[1])) * 1e-9
    return points[labels % 2] + points[np.arange(len(points)) % 3] / 4 + nudges[labels]


def _huge_coordinate(random, points, labels):
    points[:, 0] *= 10.0 ** random.integers(2, 13)
    return points


def _far_off(random, points, labels):
    return points + (labels % random.integers(2, 9) == 1)[:, None] * 10.0 ** random.integers(3, 60)


def _mixed_scales(random, points, labels):
    return points * 10.0 ** random.integers(-30, 30, labels.max() + 1)[labels, None]


def _zero_vectors(random, points, labels):
    return points * (random.random((len(points), 1)) < 0.7)


def _aligned_errors(random, points, labels):
    """All coordinates but one lie just short of halfway between two 8-bit steps."""
    signs = np.where(labels % 3 == 0, 0, random.choice([-1, 1], len(labels)))[:, None]
    return signs * np.r_[127, np.full(points.shape[1] - 1, random.integers(0, 126) + 0.499)]


def _two_places(random, points, labels):
    """Each cluster lies at two of a few places, where Hölder's inequality has no slack."""
    return points[(labels + (random.random(len(labels)) < 0.3)) % 3]


DISTORTIONS = {
    "plain": lambda random, points, labels: points,
    "ties": lambda random, points, labels: points.round(),
    "duplicates": lambda random, points, labels: points[labels % len(points)],
    "heavy tails": lambda random, points, labels: points + random.standard_cauchy(points.shape),
    "on a line": lambda random, points, labels: points[:, :1] * points[0],
    "near-ties": _near_ties,
    "one huge coordinate": _huge_coordinate,
    "far-off clusters": _far_off,
    "mixed scales": _mixed_scales,
    "zero vectors": _zero_vectors,
    "aligned errors": _aligned_errors,
    "two places": _two_places,
}


@st.composite
def labelled_points(draw, distortion, shifted=True):
    """Points, and labels that run from 0 without a gap."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    rows, width = int(random.integers(4, 400)), random.choice([1, 3, 13, 20, 40, 90])
    labels = random.zipf(1.2, rows) % random.integers(2, min(rows - 1, 90))
    labels[:2] = 0, 1
    labels = np.unique(labels, return_inverse=True)[1]
    centres = random.standard_normal((rows, width))[labels] * random.choice([0, 1, 10])
    spectrum = np.arange(1, width + 1) ** -random.choice([0.0, 1.0])
    points = (centres + random.standard_normal((rows, width))) * spectrum
    points = DISTORTIONS[distortion](random, points, labels)
    if np.abs(points).max() < 1e30 and random.random() < 0.3:
        return points.astype(np.float32), labels
    points = points * random.choice([1, 2.0**-300, 2.0**200])
    return points + shifted * random.choice([0, 2.0**27]) * np.abs(points).max(), labels
