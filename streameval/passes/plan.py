"""Decide which statistics to gather, from the scores that were asked for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from streameval.data.rows import Rows
from streameval.data.vocabulary import Vocabulary
from streameval.results.scoring import Scoring
from streameval.scores.table import SCORES, Needs
from streameval.statistics.marginals import Depth, Reduction, reduce_table
from streameval.statistics.sampled_truth import SampledTruth, reached_clusters
from streameval.statistics.summary import Kind, Statistic, SummarySpec
from streameval.statistics.table_statistics import TableTotals

_LATER_KINDS = {Needs.SCATTER: Kind.SCATTER, Needs.PAIRS: Kind.SILHOUETTE}


@dataclass(frozen=True)
class Plan:
    spec: SummarySpec
    statistics: tuple[Statistic, ...]
    reduction: Reduction
    keep_tables: bool = False  # The caller needs the tables themselves, and not only their totals.
    rms_overlaps: bool = False  # Every two centroids are compared, with their radii as scatters.
    truth: SampledTruth | None = None  # If only a sample of the rows has true labels.

    @classmethod
    def for_scores(
        cls,
        spec: SummarySpec,
        scoring: Scoring,
        repeatable: bool,
        keep_tables: bool = False,
        true_sample: str | None = None,
    ) -> Plan:
        """Tables and moments are always gathered, since they account for the rows."""
        truth = None
        if true_sample is not None:
            column, spec = str(spec.true_column), replace(spec, true=None, true_alias=None)
            truth = SampledTruth(true_sample, column, spec)
            scoring = replace(
                scoring, definitions=[d for d in scoring.definitions if not d.needs.truth]
            )
        kinds = [kind for needs, kind in _LATER_KINDS.items() if scoring.needs(needs)]
        if spec.centroids and Kind.SILHOUETTE not in kinds:  # They spare the only other read.
            kinds = []
        later = spec.statistics_of(kinds) if repeatable else []
        compared = scoring.details or SCORES["davies_bouldin_rms"] in scoring.definitions
        reduction = scoring.reduction(spec.policy)
        return cls(spec, (*spec.statistics(), *later), reduction, keep_tables, compared, truth)

    @classmethod
    def of(
        cls, spec: SummarySpec, statistics: Iterable[Statistic], keep_tables: bool = False
    ) -> Plan:
        """For these statistics, keeping only the sizes of cells and clusters."""
        return cls(spec, tuple(statistics), Reduction(spec.policy), keep_tables)

    @property
    def details(self) -> bool:
        return self.reduction.depth == Depth.DETAILS

    def of_kind(self, kind: Kind) -> list[Statistic]:
        return [statistic for statistic in self.statistics if statistic.kind is kind]

    def reduction_of(self, statistic: Statistic) -> Reduction:
        return self.reduction.of_groups() if statistic.group else self.reduction

    def reduce(
        self, table: Statistic, cells: Rows, labelled: Rows | None
    ) -> tuple[TableTotals, Rows | None]:
        """Reduce a whole table, or whole groups of it. ``labelled`` is any sample of truth."""
        totals, clusters = reduce_table(cells, self.reduction_of(table))
        if labelled is not None:
            totals += reached_clusters(cells, Vocabulary(labelled.labels[table.pred]))
        return totals, clusters
