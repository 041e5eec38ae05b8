"""The scores that read the rows again: Davies-Bouldin and the silhouette."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streameval.data.batch import Batch
from streameval.errors import InputError, check_choice
from streameval.execution.folds import Fold
from streameval.execution.scan import Scan
from streameval.kernels.compile import Array
from streameval.kernels.moments import add_distances
from streameval.scores.score import Score
from streameval.silhouette.blocks import pair_cost
from streameval.silhouette.exact import Sink, blocked_sums, linear_sums
from streameval.silhouette.linear import directions
from streameval.silhouette.sampled import Sampled, Sampler, first_draw
from streameval.silhouette.values import DISTANCES, LINEAR_DISTANCES
from streameval.statistics.clustering import Clustering
from streameval.statistics.moments import ClusterMoments
from streameval.statistics.policy import Policy

# The work that "auto" accepts: about ten seconds of one core if no pair can be pruned. A linear
# pass may take longer, since sampling would have to read every row as well.
_CHEAP_PAIRS = 2e11
_CHEAP_LINEAR = 2e12


@dataclass(frozen=True)
class SilhouetteOptions:
    distance: str = "euclidean"
    method: str = "auto"
    tolerance: float = 0.005
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("distance", self.distance, DISTANCES)
        check_choice("silhouette", self.method, ("auto", "exact", "sampled"))
        if not isinstance(self.tolerance, numbers.Real) or not 1e-6 <= self.tolerance <= 1:
            raise InputError(f"tolerance must lie between 1e-6 and 1, not {self.tolerance!r}.")
        if not isinstance(self.seed, numbers.Integral) or not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be a whole number from 0 to 2^63 - 1, not {self.seed!r}.")
        object.__setattr__(self, "seed", int(self.seed))

    def first_pass_folds(self, scan: Scan, policy: Policy) -> dict[Any, Fold]:
        """What the first pass must gather for the silhouette."""
        folds: dict[Any, Fold] = {}
        if self.distance == "cosine":
            folds["directions"] = _SumDirections(policy, len(scan.selection.pred))
        if self.method != "exact":
            folds["sample"] = first_draw(self.seed, self.tolerance, scan.rows)
        return folds

    def is_exact(self, clusterings: Sequence[Clustering]) -> bool:
        if self.method != "auto":
            return self.method == "exact"
        found = [clustering.centroids for clustering in clusterings]
        if self.distance in LINEAR_DISTANCES:
            return max(each.rows * len(each) * each.width for each in found) <= _CHEAP_LINEAR
        return max(each.rows**2 * pair_cost(each.width) for each in found) <= _CHEAP_PAIRS


@dataclass(frozen=True)
class _SumDirections:
    policy: Policy
    preds: int

    def start(self) -> dict[int, ClusterMoments]:
        return {column: ClusterMoments() for column in range(self.preds)}

    def add(self, moments: dict[int, ClusterMoments], batch: Batch) -> None:
        assert batch.features is not None
        points, residuals = directions(batch.features)
        for column, pred in enumerate(batch.pred):
            moments[column].add(pred, points, batch.origin, self.policy.left_out(batch), residuals)


@dataclass(frozen=True)
class SumDistances:
    """Each cluster's total distance from its centroid, as a sum and its compensation."""

    clustering: Clustering

    def start(self) -> Array:
        return np.zeros((len(self.clustering.centroids), 2))

    def add(self, sums: Array, batch: Batch) -> None:
        assert batch.features is not None
        centroids, codes = self.clustering.centroids, self.clustering.membership.codes(batch)
        add_distances(batch.features, codes, centroids.anchors, centroids.offsets, sums)

    def scatters(self, sums: Array) -> Array:
        return sums.sum(axis=1) / self.clustering.centroids.counts


@dataclass
class Silhouettes:
    scores: dict[int, Score] = field(default_factory=dict)
    per_cluster: dict[int, dict[str, Array]] = field(default_factory=dict)
    emitted: list[Any] = field(default_factory=list)  # What the sink returned, in row order.


def in_silhouette_space(
    clusterings: Sequence[Clustering], distance: str, states: Mapping[Any, Any]
) -> Sequence[Clustering]:
    if distance != "cosine":
        return clusterings
    members = [clustering.membership for clustering in clusterings]
    return [
        Clustering.of(states["directions"][each.column], each.policy, each.column)
        for each in members
    ]


def find_silhouettes(
    scan: Scan,
    clusterings: Sequence[Clustering],
    options: SilhouetteOptions,
    states: Mapping[Any, Any],
    details: bool = False,
    sink: Sink | None = None,
) -> Silhouettes:
    """``states`` are those of ``options.first_pass_folds``."""
    found = Silhouettes()
    clusterings = in_silhouette_space(clusterings, options.distance, states)
    if not options.is_exact(clusterings):
        sampler = Sampler(scan, clusterings, options.distance, options.seed, states["sample"])
        for sampled in sampler.run(options.tolerance, details):
            column = sampled.clustering.membership.column
            found.scores[column] = _estimated_score(sampled, options.tolerance)
            found.per_cluster[column] = sampled.per_cluster()
        return found
    exact_sums = linear_sums if options.distance in LINEAR_DISTANCES else blocked_sums
    sums = exact_sums(scan, clusterings, options.distance, sink)
    for clustering in clusterings:
        column, centroids = clustering.membership.column, clustering.centroids
        found.scores[column] = Score(math.fsum(sums[column]) / centroids.rows, rows=centroids.rows)
        found.per_cluster[column] = {"silhouette": sums[column] / centroids.counts}
    found.emitted = [value for _, value in sorted(sums["emitted"], key=lambda item: item[0])]
    return found


def _estimated_score(sampled: Sampled, tolerance: float) -> Score:
    found = sampled.estimate(tolerance)
    value = min(max(found.value, -1.0), 1.0)
    return Score(
        value,
        exact=False,
        rows=sampled.clustering.centroids.rows,
        low=max(value - found.half_width, -1.0),
        high=min(value + found.half_width, 1.0),
        note=f"Estimated from {len(sampled.exact):,} sampled rows, each scored against all rows.",
    )
