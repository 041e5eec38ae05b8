"""The first pass: count the labels and sum the moments.

Tables that fit are merged up a tree. Others are partitioned by hash, and reduced where they lie.
A look at the first rows decides which, and if a table outgrows that guess the pass starts again.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from streameval.data.batch import Batch
from streameval.data.vocabulary import Vocabulary
from streameval.errors import InputError
from streameval.execution.fingerprint import Fingerprints
from streameval.execution.folds import Fold, Notices
from streameval.execution.scan import Scan
from streameval.limits import limits
from streameval.passes.partitioned import count_partitioned
from streameval.passes.plan import Plan
from streameval.passes.sizing import CentroidMemory, expected_cells
from streameval.statistics.contingency import check_group_count
from streameval.statistics.marginals import reduce_table
from streameval.statistics.policy import Policy
from streameval.statistics.sampled_truth import reached_clusters
from streameval.statistics.summary import Kind, Statistic, Summary, SummarySpec
from streameval.statistics.table_statistics import TableTotals


class _TooManyCellsError(Exception):
    """The contingency table is too large to merge in one place; streameval will partition it."""


class _TooManyCentroidsError(Exception):
    """The centroids would pass the memory limit; streameval will work out by how much."""


@dataclass(frozen=True, eq=False)
class FirstPass:
    scan: Scan  # For later passes, which must find the same rows.
    summary: Summary  # Its tables are empty if they were partitioned.
    totals: dict[Statistic, TableTotals]
    clusters: dict[Statistic, list[Any]]  # At the depth of details, handles on rows of clusters.
    states: dict[Any, Any]  # Of the other folds.


@dataclass(frozen=True)
class Summarize:
    """The fold that fills a summary. Without ``count`` it leaves the tables to the caller."""

    plan: Plan
    count: bool = True
    most_cells: float = math.inf
    memory: CentroidMemory | None = None

    def start(self) -> Summary:
        return Summary(self.plan.spec, self.plan.statistics)

    def add(self, summary: Summary, batch: Batch) -> None:
        summary.add(batch, self.count)
        self.check({"summary": summary})

    def check(self, states: dict[Any, Any]) -> None:
        summary = states["summary"]
        check_group_count(max(table.groups for table in summary.tables.values()))
        if any(table.hashed_cells > self.most_cells for table in summary.tables.values()):
            raise _TooManyCellsError(_TooManyCellsError.__doc__)
        if self.memory is not None and (moments := summary.moments.values()):
            width = max(each.width for each in moments)
            if not self.memory.fits(list(map(len, moments)), width):
                raise _TooManyCentroidsError(width)


@dataclass(frozen=True)
class _CountSlices:
    """A fold that refuses too many slices, as its states grow or merge."""

    by: tuple[str, ...]

    def start(self) -> Summary:
        spec = SummarySpec(self.by[:1], None, (), Policy())
        return Summary(spec, [spec.statistic(Kind.TABLE, self.by[0], self.by)])

    def add(self, summary: Summary, batch: Batch) -> None:
        summary.add(batch)
        check_group_count(summary.table(self.by[0], self.by).groups)


def first_pass(scan: Scan, plan: Plan, folds: Mapping[Any, Fold] | None = None) -> FirstPass:
    """Gather the plan's tables and moments, and run the other ``folds`` in the same read.

    Those see each batch first, so one of them can stop the pass before the tables grow.
    """
    checks: dict[Any, Fold] = {
        "fingerprints": Fingerprints(scan.data.recomputed),
        "notices": Notices(),
    }
    if plan.truth is not None:
        checks["truth"] = plan.truth
    memory = CentroidMemory.of(scan)
    try:
        found = _count(scan, Summarize(plan, memory=memory), {**(folds or {}), **checks})
    except _TooManyCentroidsError as error:
        assert memory is not None
        raise memory.refusal(_cluster_counts(scan, plan), width=error.args[0]) from None
    scan.runner.warn_of(found.states["notices"])
    found = replace(found, scan=found.scan.expecting(found.states["fingerprints"]))
    counted = {totals.rows for totals in found.totals.values()}
    if scan.data.selection.counts is None:
        counted |= {rows for rows in (found.scan.rows, scan.rows) if rows is not None}
    if len(counted) > 1:
        raise RuntimeError(f"The tables hold {counted} rows of {scan.rows}: a fault in streameval.")
    return found


def _count(scan: Scan, summarize: Summarize, folds: Mapping[Any, Fold]) -> FirstPass:
    plan, most = summarize.plan, limits().table_cells
    if not (scan.data.repeatable and scan.data.portable):  # It could not start again.
        return _count_in_one_place(scan, summarize, folds)
    if plan.keep_tables or expected_cells(scan, plan.of_kind(Kind.TABLE)) < most / 2:
        most = limits().gathered_cells if plan.keep_tables else most
        try:
            return _count_in_one_place(scan, replace(summarize, most_cells=most), folds)
        except _TooManyCellsError:
            if plan.keep_tables:
                raise InputError(
                    f"The contingency table has over {most:,} cells, too many to gather on the "
                    "client. Score the data without saving its state."
                ) from None
    summarize = replace(summarize, count=False)
    folds = {**folds, "summary": summarize}
    if plan.spec.by:  # No task holds a table that would tell how many slices there are.
        folds["slices"] = _CountSlices(plan.spec.by)
    scan, states, totals, clusters = count_partitioned(scan, plan, folds, summarize.check)
    return FirstPass(scan, states.pop("summary"), totals, clusters, states)


def _count_in_one_place(scan: Scan, summarize: Summarize, folds: Mapping[Any, Fold]) -> FirstPass:
    with scan.stage("Counting") as meter:
        states = scan.fold("summarize", meter, {**folds, "summary": summarize}, summarize.check)
    plan, summary = summarize.plan, states.pop("summary")
    totals, clusters = {}, {}
    for each, table in summary.tables.items():
        cells = table.cells()
        totals[each], listed = reduce_table(cells, plan.reduction_of(each))
        if plan.truth is not None:
            labelled = plan.truth.labelled(states["truth"])
            totals[each] += reached_clusters(cells, Vocabulary(labelled.labels[each.pred]))
        clusters[each] = [listed]
    return FirstPass(scan, summary, totals, clusters, states)


def _cluster_counts(scan: Scan, plan: Plan) -> list[int]:
    """Count the clusters of each labeling, from the labels alone."""
    labels = replace(scan.data, selection=replace(scan.data.selection, features=()))
    tables = Plan.of(plan.spec, plan.of_kind(Kind.TABLE))
    return [
        sum(found.profile.pred.sizes.count for _, found in totals.by_group())
        for totals in first_pass(Scan.of(labels, scan.runner), tables).totals.values()
    ]
