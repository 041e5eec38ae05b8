"""One run over an opened input: plan the passes that the scores need, and make the report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from streameval.errors import InputError
from streameval.execution.scan import Scan
from streameval.kernels.compile import Array
from streameval.outputs.parquet_sink import ParquetSink
from streameval.outputs.saved import Saved
from streameval.outputs.staging import StagedFile
from streameval.passes.counting import FirstPass, first_pass
from streameval.passes.writers import RowWriter, write_clusters
from streameval.results.details import Details, Geometry
from streameval.results.result import Result, make_result
from streameval.results.scoring import depth_for, score_all, why_no_feature_scores
from streameval.scores.feature_scores import too_few_or_many
from streameval.scores.score import Score
from streameval.scores.table import Definition, Needs, Settings
from streameval.silhouette.passes import (
    SilhouetteOptions,
    Silhouettes,
    SumDistances,
    find_silhouettes,
)
from streameval.statistics.clustering import Clustering
from streameval.statistics.marginals import Depth
from streameval.statistics.policy import Policy
from streameval.statistics.summary import Excluded, SummarySpec


@dataclass(frozen=True)
class Job:
    definitions: Sequence[Definition]
    settings: Settings
    policy: Policy
    silhouette: SilhouetteOptions
    details: bool = False
    per_row: ParquetSink | None = None
    per_cluster: ParquetSink | None = None
    save_state: StagedFile | None = None

    def run(self, scan: Scan, excluded: Excluded) -> dict[str, Result]:
        spec = SummarySpec.of(scan.selection, self.policy)
        first = self._first_pass(scan, spec)
        first.summary.excluded = excluded
        clusterings = [
            Clustering.of(moments, self.policy, column)
            for column, moments in enumerate(first.summary.moments)
        ]
        scatters, silhouettes = self._later_passes(scan, first, clusterings)
        results, layouts = {}, {}
        for column, (name, census) in enumerate(zip(spec.pred, first.censuses, strict=True)):
            centroids = clusterings[column].centroids if clusterings else None
            scores = score_all(
                self.definitions,
                self.settings,
                self.policy,
                census,
                centroids,
                scatters.get(column),
                silhouettes.scores.get(column),
            )
            details = None
            if self.details:
                measures = silhouettes.per_cluster.get(column, {})
                geometry = Geometry.of(clusterings[column], measures) if centroids else None
                details = Details.of(census.breakdown, spec.true is not None, geometry)
                layouts[name] = details.columns
            results[name] = make_result(scores, census, centroids, excluded, details=details)
        if self.per_cluster is not None:
            write_clusters(scan.runner, self.per_cluster, layouts, first.clusters)
        if self.save_state is not None:
            self.save_state.write(Saved("state", [first.summary]).to_bytes())
        return results

    def _needs(self, needs: Needs) -> bool:
        return any(definition.needs is needs for definition in self.definitions)

    def _first_pass(self, scan: Scan, spec: SummarySpec) -> FirstPass:
        folds = {}
        if self._needs(Needs.PAIRS) and scan.repeatable:
            folds = self.silhouette.first_pass_folds(scan, self.policy)
        depth = Depth.DETAILS if self.details else depth_for(self.definitions)
        first = first_pass(scan, spec, depth, folds, keep_table=self.save_state is not None)
        if not scan.rows:
            raise InputError("The input has no rows to score.")
        return first

    def _later_passes(
        self, scan: Scan, first: FirstPass, clusterings: Sequence[Clustering]
    ) -> tuple[dict[int, Array], Silhouettes]:
        scatters: dict[int, Array] = {}
        undefined: dict[int, Score] = {}
        live: dict[int, Clustering] = {}
        for column, clustering in enumerate(clusterings):
            centroids = clustering.centroids
            if degenerate := too_few_or_many(len(centroids), centroids.rows):
                scatters[column] = centroids.squares  # Never read: the formula gives the same note.
                undefined[column] = Score(None, rows=centroids.rows, note=degenerate.note)
            elif scan.repeatable and not why_no_feature_scores(
                first.censuses[column].tally, centroids
            ):
                live[column] = clustering
        distances = {c: SumDistances(live[c]) for c in live if self._needs(Needs.SCATTER)}
        for column, fold in distances.items():
            scan.ride(("scatter", column), fold)
        silhouettes = Silhouettes()
        if live and self._needs(Needs.PAIRS):
            chosen = list(live.values())
            sink = RowWriter.of(self.per_row, scan.selection.pred, chosen) if self.per_row else None
            silhouettes = find_silhouettes(
                scan, chosen, self.silhouette, first.states, self.details, sink
            )
        silhouettes.scores |= undefined
        for column, fold in distances.items():
            scatters[column] = fold.scatters(scan.ridden(("scatter", column), "Davies-Bouldin"))
        return scatters, silhouettes
