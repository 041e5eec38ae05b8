"""Three numbers per cluster that bound how much a row's distances to it can vary.

With z a member less its centroid, in units of the cluster's radius, they are the largest eigenvalue
of Cov(z), the length of E[z |z|^2], and Var |z|^2.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streameval.data.batch import Batch
from streameval.kernels.compile import Array
from streameval.kernels.counting import by_cluster
from streameval.kernels.moments import add_shapes
from streameval.limits import limits
from streameval.scores.centroids import Centroids
from streameval.statistics.clustering import Clustering

_ROUNDING = 1e-9


def worst_shapes(centroids: Centroids) -> Array:
    """What holds of any cluster, since no member's |z|^2 exceeds the cluster's size."""
    spread = centroids.counts - 1.0
    return np.column_stack([np.ones(len(centroids)), np.sqrt(spread), spread])


def worth_measuring(centroids: Centroids) -> list[Array]:
    """The clusters whose shapes save more than they cost, in groups whose covariances fit."""
    width = centroids.width
    large = centroids.counts >= max(8, 50 * width**2 / centroids.rows)
    chosen = np.flatnonzero(large & (centroids.squares > 0) & (centroids.rows > 4 * width))
    step = limits().covariance_values // width**2
    return [chosen[start : start + step] for start in range(0, len(chosen), step)] if step else []


@dataclass(frozen=True)
class ShapeSums:
    """A pass that measures the ``chosen`` clusters."""

    clustering: Clustering
    chosen: Array

    def start(self) -> dict[str, Array]:
        count, width = len(self.chosen), self.clustering.centroids.width
        shapes = {"scatter": (count, width, width), "skew": (count, width), "fourth": (count,)}
        return {name: np.zeros(shape) for name, shape in shapes.items()}

    def add(self, sums: dict[str, Array], batch: Batch) -> None:
        assert batch.features is not None
        centroids, chosen = self.clustering.centroids, self.chosen
        places = np.full(len(centroids) + 1, -1)  # The last serves code -1.
        places[chosen] = np.arange(len(chosen))
        groups = by_cluster(places[self.clustering.membership.codes(batch)], len(chosen))
        means = centroids.anchors[chosen], centroids.offsets[chosen]
        scales = centroids.variances[chosen] ** -0.5
        add_shapes(
            batch.features, *groups, *means, scales, sums["scatter"], sums["skew"], sums["fourth"]
        )

    def shapes(self, sums: dict[str, Array]) -> Array:
        counts = self.clustering.centroids.counts[self.chosen]
        stretch = np.linalg.eigvalsh(sums["scatter"])[:, -1] / counts
        skew = np.linalg.norm(sums["skew"], axis=1) / counts
        spread = sums["fourth"] / counts - 1
        return np.column_stack([stretch, skew, spread]) * (1 + _ROUNDING) + _ROUNDING
