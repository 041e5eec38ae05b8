"""Decide which statistics to gather, from the scores that were asked for."""

from __future__ import annotations

from dataclasses import dataclass

from streameval.results.scoring import Scoring
from streameval.scores.table import Needs
from streameval.statistics.marginals import Depth
from streameval.statistics.summary import Kind, Statistic, SummarySpec

_LATER_KINDS = {Needs.SCATTER: Kind.SCATTER, Needs.PAIRS: Kind.SILHOUETTE}


@dataclass(frozen=True)
class Plan:
    spec: SummarySpec
    statistics: tuple[Statistic, ...]
    depth: Depth = Depth.SIZES
    keep_tables: bool = False  # The caller needs the tables themselves, and not only their totals.

    @classmethod
    def for_scores(
        cls, spec: SummarySpec, scoring: Scoring, repeatable: bool, keep_tables: bool = False
    ) -> Plan:
        """Tables and moments are always gathered, since they account for the rows."""
        kinds = [kind for needs, kind in _LATER_KINDS.items() if scoring.needs(needs)]
        later = [spec.statistic(kind, pred) for kind in kinds if repeatable for pred in spec.pred]
        return cls(spec, (*spec.statistics(), *later), scoring.depth, keep_tables)

    @property
    def details(self) -> bool:
        return self.depth == Depth.DETAILS

    def of_kind(self, kind: Kind) -> list[Statistic]:
        return [statistic for statistic in self.statistics if statistic.kind is kind]

    def depth_of(self, statistic: Statistic) -> Depth:
        """Clusters are listed for all rows, and not for each group."""
        return min(self.depth, Depth.PARTS) if statistic.group else self.depth
