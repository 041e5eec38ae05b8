"""Everything that has been gathered about one predicted column."""

from __future__ import annotations

from dataclasses import dataclass, field

from streameval.kernels.compile import Array
from streameval.scores.score import Score
from streameval.statistics.clustering import Clustering
from streameval.statistics.marginals import Depth, reduce_table
from streameval.statistics.summary import Kind, Summary
from streameval.statistics.table_statistics import TableStatistics


@dataclass(frozen=True, eq=False)
class LabelingStatistics:
    table: TableStatistics
    clustering: Clustering | None = None  # None without features.
    # These need a second read.
    scatters: Array | None = None
    silhouette: Score | None = None
    per_cluster: dict[str, Array] = field(default_factory=dict)  # More columns for the details.

    def why_no_feature_scores(self) -> str | None:
        if singletons := self.table.tally.pred_singletons:
            return (
                f"{singletons:,} noise or unlabelled rows are clusters of their own, "
                "whose features are not kept. Drop them to get this score."
            )
        if self.clustering is None or not self.clustering.centroids.rows:
            return "No rows with features are left to score."
        return None


def clustering_in(summary: Summary, pred: str) -> Clustering | None:
    spec, moments = summary.spec, summary.cluster_moments(pred)
    if moments is None:
        return None
    return Clustering.of(moments, spec.policy, spec.statistic(Kind.MOMENTS, pred))


def labelings_in(summary: Summary, depth: Depth) -> dict[str, LabelingStatistics]:
    """The statistics of each predicted column, from a summary that holds its tables."""
    return {
        pred: LabelingStatistics(
            reduce_table(summary.table(pred).cells(), summary.spec.policy, depth)[0].whole(),
            clustering_in(summary, pred),
        )
        for pred in summary.spec.pred
    }
