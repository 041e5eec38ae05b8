"""Silhouettes from the moments alone: exact for squared Euclidean and cosine distances.

A row's mean squared distance to a cluster is its squared distance to the centroid plus the
cluster's variance. Cosine distance is half the squared distance between directions.
"""

import numpy as np

from streameval.data.batch import Batch
from streameval.kernels.compile import Array, frozen
from streameval.kernels.moments import to_directions
from streameval.kernels.neighbours import mean_squared_distances
from streameval.silhouette.values import LINEAR_DISTANCES, Scored, silhouettes
from streameval.statistics.clustering import Clustering

# Directions of parallel rows differ by the rounding of their lengths, up to this when squared.
_PARALLEL = 1e-29


def directions(features: Array) -> tuple[Array, Array]:
    """Rows of length one with a coordinate that marks zero vectors, and their rounding errors."""
    rounded, residuals = np.empty((2, len(features), features.shape[1] + 1))
    to_directions(features, rounded, residuals)
    return frozen(rounded), frozen(residuals)


def from_moments(clustering: Clustering, batch: Batch, distance: str, name_nearest: bool) -> Scored:
    """For cosine, ``clustering`` is of the directions. For the other two distances, a stand-in.

    That stand-in takes root-mean-square distances for mean ones. Sampling uses it as a control.
    """
    rows, features, codes = clustering.membership.members(batch)
    centroids = clustering.centroids
    own, other = np.empty((2, len(rows)))
    nearest = np.empty(len(rows) if name_nearest else 0, np.int64)
    if not len(rows):
        return Scored(rows, codes, own, nearest)
    if distance == "cosine":
        points, residuals = directions(features)
    else:
        points, residuals = (
            frozen(features.astype(float, copy=False)),
            frozen(np.empty((len(rows), 0))),
        )
    variances = centroids.padded(centroids.variances)
    mean_squared_distances(
        points, residuals, codes, centroids.targets, variances, own, other, nearest
    )
    sizes = centroids.counts[codes]
    if distance not in LINEAR_DISTANCES:
        own, other = np.sqrt(own * (sizes - 1) / sizes), np.sqrt(other)
    values = silhouettes(own, other, sizes)
    if distance == "cosine":  # A zero vector is equally far from every row.
        values[(points[:, -1] == 1) | (np.maximum(own, other) < _PARALLEL)] = 0
    return Scored(rows, codes, values, nearest)
