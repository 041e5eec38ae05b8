"""The statistics of all rows: the first pass, and then any that read the rows again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streameval.execution.scan import Scan
from streameval.outputs.parquet_sink import ParquetSink
from streameval.passes.counting import FirstPass, first_pass
from streameval.passes.plan import Plan
from streameval.passes.scatter import SumDistances, search_on_workers, warn_of_long_search
from streameval.passes.writers import RowWriter
from streameval.scores.feature_scores import too_few_or_many
from streameval.scores.score import Score
from streameval.silhouette.options import SilhouetteOptions
from streameval.silhouette.passes import find_silhouettes, first_pass_folds
from streameval.statistics.clustering import Clustering
from streameval.statistics.labeling import Labelings, LabelingStatistics, labelings_in
from streameval.statistics.summary import Kind


def first_pass_for(scan: Scan, plan: Plan, options: SilhouetteOptions) -> FirstPass:
    """The first pass, with whatever the later ones need of it."""
    folds = first_pass_folds(scan, options, plan.spec) if plan.of_kind(Kind.SILHOUETTE) else {}
    return first_pass(scan, plan, folds)


def later_passes(
    first: FirstPass, plan: Plan, options: SilhouetteOptions, per_row: ParquetSink | None = None
) -> Labelings:
    """All the statistics of each predicted column, over all rows."""
    labelings = {
        pred: _if_degenerate(found)
        for pred, found in labelings_in(first.summary, first.totals).items()
    }
    plan = replace(plan, statistics=tuple(each for each in plan.statistics if not each.group))
    live = {
        pred: found.clustering
        for pred, found in labelings.items()
        if found.clustering and found.silhouette is None and not found.why_no_feature_scores()
    }
    later = _read_again(first, plan, live, options, per_row)
    return {pred: replace(found, **later.get(pred, {})) for pred, found in labelings.items()}


def _if_degenerate(found: LabelingStatistics) -> LabelingStatistics:
    """With one cluster, or one for each row, the later scores are undefined without any read."""
    if found.clustering is None:
        return found
    centroids = found.clustering.centroids
    if not (undefined := too_few_or_many(len(centroids), centroids.rows)):
        return found
    silhouette = Score(None, rows=centroids.rows, note=undefined.note)
    return replace(found, scatters=np.zeros(len(centroids)), silhouette=silhouette)


def _read_again(
    first: FirstPass,
    plan: Plan,
    live: Mapping[str, Clustering],
    options: SilhouetteOptions,
    per_row: ParquetSink | None,
) -> dict[str, dict[str, Any]]:
    """For each predicted column, the fields of its statistics that need a second read."""
    scan = first.scan
    found: dict[str, dict[str, Any]] = {pred: {} for pred in live}
    scatters = {s: SumDistances(live[s.pred]) for s in plan.of_kind(Kind.SCATTER) if s.pred in live}
    if scatters or plan.rms_overlaps:
        warn_of_long_search(scan.runner, (each.centroids for each in live.values()))
    for statistic, fold in scatters.items():
        scan.defer(statistic, fold)
    if chosen := [live[s.pred] for s in plan.of_kind(Kind.SILHOUETTE) if s.pred in live]:
        sink = RowWriter.of(per_row, plan.spec.pred, chosen) if per_row else None
        silhouettes = find_silhouettes(scan, chosen, options, first.states, plan.details, sink)
        for pred, score in silhouettes.scores.items():
            found[pred] |= {"silhouette": score, "per_cluster": silhouettes.per_cluster[pred]}
    for statistic, fold in scatters.items():
        sums = scan.deferred_result(statistic, "Davies-Bouldin")
        found[statistic.pred]["scatters"] = fold.scatters(sums)
    for pred, clustering in live.items():
        kinds = [clustering.centroids.radii] if plan.rms_overlaps else []
        kinds += [found[pred]["scatters"]] if "scatters" in found[pred] else []
        search_on_workers(scan.runner, clustering.centroids, kinds)
    return found
