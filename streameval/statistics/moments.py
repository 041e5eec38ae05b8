"""Each cluster's count, mean and centred sum of squares, by label."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from streameval.data.label_column import LabelColumn
from streameval.data.labels import Labels
from streameval.data.vocabulary import Vocabulary, enlarged
from streameval.errors import InputError
from streameval.kernels import moments
from streameval.kernels.compile import Array, frozen
from streameval.scores.centroids import Centroids

MOST_VALUES = 1 << 27  # Clusters times features: 2 GiB of means, and room for 50,000 x 2,048.


class ClusterMoments:
    def __init__(self) -> None:
        self.width = 0
        self.origin = ""  # Where the width was first seen.
        self._labels = Vocabulary()
        self._counts = np.zeros(0, np.int64)
        self._anchors = self._offsets = np.zeros((0, 0))
        self._squares = np.zeros((0, 2))

    @classmethod
    def of(cls, labels: Labels, centroids: Centroids, origin: str) -> ClusterMoments:
        restored = cls()
        restored._add_clusters(labels, centroids, origin)
        return restored

    @classmethod
    def merged(cls, parts: Iterable[ClusterMoments]) -> ClusterMoments:
        total = cls()
        for part in parts:
            total.merge(part)
        return total

    def __reduce__(self) -> tuple[object, ...]:
        return ClusterMoments.of, (*self.clusters(), self.origin)

    def __sizeof__(self) -> int:
        return 2 * self._anchors.nbytes + 64 * len(self._labels)

    def check(self, labels: Labels, width: int, origin: str) -> None:
        """Raise if rows of this width, with these labels, cannot be added."""
        if self.width and width and width != self.width:
            raise InputError(
                f"Rows have {self.width} features in {self.origin} but {width} in {origin}. "
                "Give every row the same features."
            )
        if (len(self._labels) + len(labels)) * width > MOST_VALUES:
            new = labels.take(np.flatnonzero(self._labels.find(labels) < 0))
            clusters = len(self._labels) + len(new.group()[1])
            if clusters * width > MOST_VALUES:
                raise InputError(
                    f"{clusters:,} or more clusters of {width:,} features pass the limit of "
                    f"{MOST_VALUES:,} for clusters times features. Check that the column holds "
                    "cluster labels, or leave out the features."
                )

    def check_merge(self, other: ClusterMoments) -> None:
        self.check(other._labels.labels, other.width, other.origin)

    def add(
        self,
        column: LabelColumn,
        features: Array,
        origin: str,
        left_out: Array | None = None,
        residuals: Array | None = None,
    ) -> None:
        if left_out is not None and left_out.all():
            return
        self.check(column.labels, features.shape[1], origin)
        codes = column.spread(self._labels.lookup(column))
        if left_out is not None:
            codes[left_out] = -1
        moments.add_rows(features, residuals, codes, *self._room(features.shape[1], origin))

    def merge(self, other: ClusterMoments) -> None:
        self._add_clusters(*other.clusters(), other.origin)

    def clusters(self) -> tuple[Labels, Centroids]:
        """A copy of the occupied clusters, in an order that does not depend on their arrival."""
        occupied = np.flatnonzero(self._counts)
        order = occupied[np.argsort(self._labels.labels.keys[occupied], kind="stable")]
        means = self._anchors[order], self._offsets[order]
        squares = self._squares[order].sum(axis=1)
        return self._labels.labels.take(order), Centroids(self._counts[order], *means, squares)

    def _add_clusters(self, labels: Labels, new: Centroids, origin: str) -> None:
        if len(new):
            self.check(labels, new.width, origin)
            codes = self._labels.add(labels)
            arrays = map(frozen, (new.counts, new.anchors, new.offsets, new.squares))
            moments.add_clusters(*arrays, codes, *self._room(new.width, origin))  # type: ignore[call-arg]

    def _room(self, width: int, origin: str) -> tuple[Array, Array, Array, Array]:
        if not self.width:
            self.width, self.origin = width, origin
            self._anchors, self._offsets = np.zeros((0, width)), np.zeros((0, width))
        arrays = self._counts, self._anchors, self._offsets, self._squares
        self._counts, self._anchors, self._offsets, self._squares = (
            enlarged(array, len(self._labels)) for array in arrays
        )
        return self._counts, self._anchors, self._offsets, self._squares
