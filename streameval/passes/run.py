"""Carry out a whole plan, for all rows and for each slice."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streameval.data.rows import Rows
from streameval.errors import InputError
from streameval.execution.scan import Scan
from streameval.limits import limits
from streameval.outputs.parquet_sink import ParquetSink
from streameval.passes.counting import FirstPass
from streameval.passes.gather import first_pass_for, later_passes
from streameval.passes.join_counts import JoinCounts
from streameval.passes.plan import Plan
from streameval.passes.scatter import SliceScatters
from streameval.passes.slices import slice_silhouettes
from streameval.silhouette.options import SilhouetteOptions
from streameval.statistics.contingency import ContingencyTable
from streameval.statistics.labeling import Labelings, slices_in
from streameval.statistics.marginals import FEW_CLUSTERS, Reduction, few_clusters, reduce_table
from streameval.statistics.policy import KEPT
from streameval.statistics.summary import Excluded, Kind
from streameval.statistics.table_statistics import Key, Listed, TableTotals


@dataclass(frozen=True, eq=False)
class Gathered:
    first: FirstPass
    whole: Labelings
    slices: dict[Key, Labelings]


def run_plan(
    scan: Scan,
    plan: Plan,
    options: SilhouetteOptions,
    per_row: ParquetSink | None = None,
    truth_join: JoinCounts | None = None,
) -> Gathered:
    first = first_pass_for(scan, plan, options)
    if not first.scan.rows:
        raise InputError("The input has no rows to score.")
    if truth_join is not None:
        _account_for(truth_join, first, plan)
    spec, scan = plan.spec, first.scan
    sliced = {statistic.kind for statistic in plan.statistics if statistic.group}
    folds = {}
    for pred in spec.pred if Kind.SCATTER in sliced else ():
        statistic = spec.statistic(Kind.MOMENTS, pred, spec.by)
        folds[pred] = SliceScatters(statistic, first.summary.moments[statistic], spec.policy)
        scan.defer(("slices", pred), folds[pred])
    if Kind.SILHOUETTE in sliced and not scan.in_memory and scan.data.size <= limits().task_bytes:
        scan = scan.held(enlarge=False)  # Then sorting the rows into slices is no further read.
    whole = later_passes(replace(first, scan=scan), plan, options, per_row)
    scatters = {
        pred: fold.scatters(scan.deferred_result(("slices", pred), "Davies-Bouldin"))
        for pred, fold in folds.items()
    }
    slices = slices_in(first.summary, first.totals, scatters)
    sizes = {
        key: max(found.table.tally.counted for found in labelings.values())
        for key, labelings in slices.items()
        if any(found.table.tally.scored for found in labelings.values())
    }
    if Kind.SILHOUETTE in sliced and sizes:
        for key, scores in slice_silhouettes(scan, spec, options, sizes).items():
            slices[key] = {p: replace(slices[key][p], silhouette=s) for p, s in scores.items()}
    if plan.truth is not None:
        labelled = plan.truth.labelled(first.states["truth"])
        whole, slices = plan.truth.applied(labelled, first.totals, whole, slices)
    return Gathered(first, whole, slices)


def _account_for(joined: JoinCounts, first: FirstPass, plan: Plan) -> None:
    """Add to the first pass what is known of the rows that the join of true labels left out."""
    spec, summary, totals = plan.spec, first.summary, first.totals
    summary.excluded = Excluded(joined.left_unmatched, joined.right_unmatched, joined.left_keyless)
    for pred, labels in joined.clusters:
        kept = labels.take(np.flatnonzero(spec.policy.fates(labels, true=False) == KEPT))
        # A list that was cut short must not seem complete once its noise is gone.
        listed = few_clusters(labels if len(labels) > FEW_CLUSTERS else kept)
        totals[spec.statistic(Kind.TABLE, pred)] += TableTotals(
            lists={Listed.UNLABELLED_CLUSTERS: listed}
        )
    if joined.slice_cells:
        cells = Rows.concat(joined.slice_cells).combined()
        table = ContingencyTable.of(cells, dict.fromkeys(cells.labels))
        for pred in spec.pred:
            summary.table(pred, spec.by).merge(table)
            totals[spec.statistic(Kind.TABLE, pred, spec.by)] += reduce_table(
                cells, Reduction(spec.policy)
            )[0]
