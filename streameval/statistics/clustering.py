"""The clusters that the feature scores count, and which of them each row belongs to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streameval.data.batch import Batch
from streameval.data.vocabulary import Vocabulary
from streameval.errors import InputError
from streameval.kernels.compile import Array, frozen
from streameval.scores.centroids import Centroids
from streameval.statistics.moments import ClusterMoments
from streameval.statistics.policy import KEPT, Policy

_SMALLEST_SCALE = 1e-140


@dataclass(frozen=True, eq=False)
class Membership:
    column: int  # Among the predicted columns.
    policy: Policy
    vocabulary: Vocabulary
    counts: Array

    def codes(self, batch: Batch) -> Array:
        """Each row's cluster, or -1 if the feature scores leave the row out."""
        column = batch.pred[self.column]
        codes = column.spread(self.vocabulary.find(column.labels))
        if (left_out := self.policy.left_out(batch)) is not None:
            codes[left_out] = -1
        return codes

    def members(self, batch: Batch) -> tuple[Array, Array, Array]:
        """The rows that are counted: their positions, features and clusters."""
        assert batch.features is not None
        codes = self.codes(batch)
        rows = np.flatnonzero(codes >= 0)
        if len(rows) == batch.rows:
            return rows, batch.features, codes
        return rows, frozen(batch.features[rows]), codes[rows]


@dataclass(frozen=True, eq=False)
class Clustering:
    membership: Membership
    centroids: Centroids

    @classmethod
    def of(cls, moments: ClusterMoments, policy: Policy, column: int = 0) -> Clustering:
        labels, found = moments.clusters()
        kept = np.flatnonzero(policy.fates(labels, true=False) == KEPT)
        if len(kept) < len(found):
            arrays = found.counts, found.anchors, found.offsets, found.squares
            labels, found = labels.take(kept), Centroids(*(array[kept] for array in arrays))
        tight = found.within <= _SMALLEST_SCALE**2
        if tight and 0 < np.abs(found.anchors).max(initial=0) < _SMALLEST_SCALE:
            raise InputError(
                f"The features are all below {_SMALLEST_SCALE:g}, where their squares vanish. "
                "Scale them up."
            )
        return cls(Membership(column, policy, Vocabulary(labels), found.counts), found)
