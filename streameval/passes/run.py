"""Carry out a whole plan, for all rows and for each slice."""

from __future__ import annotations

from dataclasses import dataclass, replace

from streameval.errors import InputError
from streameval.execution.scan import Scan
from streameval.limits import limits
from streameval.outputs.parquet_sink import ParquetSink
from streameval.passes.counting import FirstPass
from streameval.passes.gather import first_pass_for, later_passes
from streameval.passes.plan import Plan
from streameval.passes.slices import SliceScatters, slice_silhouettes
from streameval.silhouette.options import SilhouetteOptions
from streameval.statistics.labeling import Labelings, slices_in
from streameval.statistics.summary import Kind
from streameval.statistics.table_statistics import Key


@dataclass(frozen=True, eq=False)
class Gathered:
    first: FirstPass
    whole: Labelings
    slices: dict[Key, Labelings]


def run_plan(
    scan: Scan, plan: Plan, options: SilhouetteOptions, per_row: ParquetSink | None = None
) -> Gathered:
    first = first_pass_for(scan, plan, options)
    if not first.scan.rows:
        raise InputError("The input has no rows to score.")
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
    return Gathered(first, whole, slices)
