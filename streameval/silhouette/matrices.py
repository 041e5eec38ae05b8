"""Silhouettes where rows are not dense points: a sparse matrix, or distances already computed."""

from typing import Any

import numpy as np

from streameval.kernels.compile import Array, frozen
from streameval.kernels.counting import by_cluster
from streameval.kernels.sparse import sparse_distances
from streameval.silhouette.values import silhouettes


def from_distances(distances: Array, queries: Array, codes: Array, counts: Array) -> Array:
    """The silhouettes of ``queries``, given their distances to every row."""
    bounds, order = by_cluster(codes, len(counts))
    means = np.add.reduceat(distances[:, order], bounds[:-1], axis=1, dtype=float) / counts
    cells = np.arange(len(queries)), codes[queries]
    own = means[cells]
    means[cells] = np.inf
    return silhouettes(own, means.min(axis=1), counts[codes[queries]])


class SparsePoints:
    def __init__(self, matrix: Any, distance: str) -> None:
        self._distance = distance
        self._matrix = matrix.tocsr().astype(float, copy=True)
        self._matrix.sum_duplicates()
        if distance == "cosine":
            lengths = np.sqrt(np.asarray(self._matrix.power(2).sum(axis=1)).ravel())
            self._zero = lengths == 0
            self._matrix.data /= np.repeat(
                np.where(self._zero, 1, lengths), np.diff(self._matrix.indptr)
            )

    def distances(self, queries: Array) -> Array:
        matrix = self._matrix
        found = np.empty((len(queries), matrix.shape[0]))
        arrays = frozen(matrix.indptr), frozen(matrix.indices), frozen(matrix.data)
        sparse_distances(
            *arrays,
            np.zeros(matrix.shape[1]),
            frozen(queries),
            self._distance == "manhattan",
            found,
        )
        if self._distance == "cosine":
            found /= 2
            found[self._zero[queries]] = found[:, self._zero] = 1
            found[np.arange(len(queries)), queries] = 0
        return np.sqrt(found, out=found) if self._distance == "euclidean" else found
