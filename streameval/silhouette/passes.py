"""Find the silhouettes of several labelings: exactly, or from a sample."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streameval.data.batch import Batch
from streameval.execution.folds import Fold
from streameval.execution.scan import Scan
from streameval.kernels.compile import Array
from streameval.scores.score import Score
from streameval.silhouette.exact import Sink, blocked_sums, linear_sums
from streameval.silhouette.linear import direction_scales
from streameval.silhouette.options import SilhouetteOptions
from streameval.silhouette.sampled import Sampled, Sampler, first_draw
from streameval.silhouette.values import LINEAR_DISTANCES
from streameval.statistics.clustering import Clustering
from streameval.statistics.moments import ClusterMoments
from streameval.statistics.summary import SummarySpec


def first_pass_folds(scan: Scan, options: SilhouetteOptions, spec: SummarySpec) -> dict[Any, Fold]:
    """What the first pass must gather for the silhouette."""
    folds: dict[Any, Fold] = {}
    if options.distance == "cosine":
        folds["directions"] = _SumDirections(spec)
    if options.method != "exact":
        folds["sample"] = first_draw(options.seed, options.tolerance, scan.rows)
    return folds


@dataclass(frozen=True)
class _SumDirections:
    spec: SummarySpec

    def start(self) -> dict[str, ClusterMoments]:
        return {pred: ClusterMoments() for pred in self.spec.pred}

    def add(self, moments: dict[str, ClusterMoments], batch: Batch) -> None:
        assert batch.features is not None
        scales = direction_scales(batch.features)
        left_out = self.spec.policy.left_out(batch, self.spec.true_column)
        for pred, own in moments.items():
            own.add(
                [batch.labels[pred]], batch.features, batch.origin, left_out, scales, batch.counts
            )


@dataclass
class Silhouettes:
    scores: dict[str, Score] = field(default_factory=dict)
    per_cluster: dict[str, dict[str, Array]] = field(default_factory=dict)
    emitted: list[Any] = field(default_factory=list)  # What the sink returned, in row order.


def in_silhouette_space(
    clusterings: Sequence[Clustering], distance: str, states: Mapping[Any, Any]
) -> Sequence[Clustering]:
    if distance != "cosine":
        return clusterings
    members = [clustering.membership for clustering in clusterings]
    return [
        Clustering.of(states["directions"][each.column], each.policy, each.statistic)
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
    """``states`` are those of ``first_pass_folds``."""
    found = Silhouettes()
    clusterings = in_silhouette_space(clusterings, options.distance, states)
    if not options.is_exact(clusterings, scan.rows or 0):
        sampler = Sampler(scan, clusterings, options.distance, options.seed, states["sample"])
        for sampled in sampler.run(options.tolerance, details):
            column = sampled.clustering.membership.column
            found.scores[column] = _estimated_score(sampled, options.tolerance)
            found.per_cluster[column] = sampled.per_cluster()
        return found
    exact_sums = linear_sums if options.distance in LINEAR_DISTANCES else blocked_sums
    totals = exact_sums(scan, clusterings, options.distance, sink)
    sums = totals["sums"]
    for clustering in clusterings:
        column, centroids = clustering.membership.column, clustering.centroids
        found.scores[column] = Score(math.fsum(sums[column]) / centroids.rows, rows=centroids.rows)
        found.per_cluster[column] = {"silhouette": sums[column] / centroids.counts}
    found.emitted = [value for _, value in sorted(totals["emitted"], key=lambda item: item[0])]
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
