"""Everything that has been gathered about one predicted column."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from streameval.data.labels import Label
from streameval.estimates import Labeling, Sample
from streameval.kernels.compile import Array
from streameval.scores.scatter_bounds import DistanceSums
from streameval.scores.score import Score
from streameval.statistics.clustering import Clustering
from streameval.statistics.contingency import PRED
from streameval.statistics.marginals import Reduction, reduce_table
from streameval.statistics.policy import KEPT
from streameval.statistics.summary import Kind, Statistic, Summary
from streameval.statistics.table_statistics import Key, TableStatistics, TableTotals


@dataclass(frozen=True, eq=False)
class LabelingStatistics:
    table: TableStatistics
    clustering: Clustering | None = None  # None without features.
    # These need a second read.
    scatters: Array | None = None
    silhouette: Score | None = None
    per_cluster: dict[str, Array] = field(default_factory=dict)  # More columns for the details.
    sample: tuple[Sample, Labeling] | None = None  # If only a sample of the rows has true labels.
    distances: DistanceSums | None = None  # From given centroids, for each cluster.

    def why_no_feature_scores(self) -> str | None:
        if singletons := self.table.tally.pred_singletons:
            return (
                f"{singletons:,} noise or unlabelled rows are clusters of their own, "
                "whose features are not kept. Drop them to get this score."
            )
        if self.clustering is None or not self.clustering.centroids.rows:
            return "No rows with features are left to score."
        return None


Labelings: TypeAlias = dict[str, LabelingStatistics]


def clustering_in(summary: Summary, pred: str) -> Clustering | None:
    spec, moments = summary.spec, summary.cluster_moments(pred)
    if moments is None:
        return None
    return Clustering.of(moments, spec.policy, spec.statistic(Kind.MOMENTS, pred))


def distances_in(summary: Summary, pred: str) -> DistanceSums | None:
    moments = summary.cluster_moments(pred)
    if moments is None or (found := moments.distances()) is None:
        return None
    fates = summary.spec.policy.fates(moments.clusters()[0].labels[PRED], true=False)
    return found.take(fates == KEPT)


def totals_in(summary: Summary, reduction: Reduction) -> dict[Statistic, TableTotals]:
    """Reduce the tables of a summary that holds them."""
    return {
        each: reduce_table(table.cells(), reduction.of_groups() if each.group else reduction)[0]
        for each, table in summary.tables.items()
    }


def labelings_in(summary: Summary, totals: Mapping[Statistic, TableTotals]) -> Labelings:
    """The statistics of each predicted column, over all rows."""
    return {
        pred: LabelingStatistics(
            totals[summary.spec.statistic(Kind.TABLE, pred)].whole(),
            clustering_in(summary, pred),
            distances=distances_in(summary, pred),
        )
        for pred in summary.spec.pred
    }


def slices_in(
    summary: Summary,
    totals: Mapping[Statistic, TableTotals],
    scatters: Mapping[str, Array] | None = None,
) -> dict[Key, Labelings]:
    """The same for each slice, in the order of their values, with the null last."""
    spec = summary.spec
    found: dict[Key, Labelings] = defaultdict(dict)
    for pred in spec.pred if spec.by else ():
        clusters: dict[Key, dict[str, Any]] = {}
        if (moments := summary.cluster_moments(pred, spec.by)) is not None:
            statistic = spec.statistic(Kind.MOMENTS, pred, spec.by)
            distances = moments.distances()
            for key, clustering, places in Clustering.by_group(moments, spec.policy, statistic):
                clusters[key] = {
                    "clustering": clustering,
                    "scatters": scatters[pred][places] if scatters else None,
                    "distances": distances and distances.take(places),
                }
        for key, table in totals[spec.statistic(Kind.TABLE, pred, spec.by)].by_group():
            found[key][pred] = LabelingStatistics(table, **clusters.get(key, {}))
    return {key: found[key] for key in sorted_keys(found)}


def sorted_keys(keys: Iterable[Key]) -> list[Key]:
    return sorted(keys, key=lambda key: list(map(_sort_key, key)))


def _sort_key(label: Label) -> tuple[int, Label]:
    return (int, str, bytes, type(None)).index(type(label)), label
