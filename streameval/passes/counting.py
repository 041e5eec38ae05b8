"""The first pass: count the labels and sum the moments.

Tables that fit are merged up a tree. Others are partitioned by hash, and reduced where they lie.
A look at the first rows decides which, and if the tables outgrow that guess the pass starts again.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from streameval.data.batch import Batch
from streameval.errors import InputError
from streameval.execution.fingerprint import Fingerprints
from streameval.execution.folds import Fold, Notices
from streameval.execution.scan import Scan
from streameval.limits import limits
from streameval.passes.partitioned import count_partitioned
from streameval.passes.plan import Plan
from streameval.passes.sizing import CentroidMemory, labels_of, look_ahead
from streameval.passes.small_slices import (
    LargeSliceError,
    MeasureSlices,
    count_small_slices,
)
from streameval.statistics.contingency import check_group_count
from streameval.statistics.summary import Kind, Statistic, Summary
from streameval.statistics.table_statistics import TableTotals


class _TooManyCellsError(Exception):
    """The contingency table is too large to merge in one place; streameval will partition it."""


class _TooManyCentroidsError(Exception):
    """The centroids would pass the memory limit; streameval will work out by how much."""


_WRONG_GUESSES = _TooManyCellsError, LargeSliceError
_DENSE_CELL_BYTES = 12  # With the spare room of a table that has grown.


@dataclass(frozen=True, eq=False)
class FirstPass:
    scan: Scan  # For later passes, which must find the same rows.
    summary: Summary  # Any of its tables that was partitioned is empty.
    totals: dict[Statistic, TableTotals]
    clusters: dict[Statistic, list[Any]]  # At the depth of details, handles on rows of clusters.
    states: dict[Any, Any]  # Of the other folds.


@dataclass(frozen=True)
class Summarize:
    """The fold that fills a summary. It leaves the tables in ``apart`` to the caller."""

    plan: Plan
    apart: frozenset[Statistic] = frozenset()
    most_cells: float = math.inf  # Of each table.
    most_bytes: float = math.inf  # Of all tables together.
    memory: CentroidMemory | None = None

    def start(self) -> Summary:
        return Summary(self.plan.spec, self.plan.statistics)

    def add(self, summary: Summary, batch: Batch) -> None:
        summary.add(batch, self.apart)
        self.check({"summary": summary})

    def check(self, states: dict[Any, Any]) -> None:
        summary = states["summary"]
        held = [table for each, table in summary.tables.items() if each not in self.apart]
        check_group_count(max((table.groups for table in held), default=0))
        size = sum(table.__sizeof__() for table in held)
        if size > self.most_bytes or any(table.hashed_cells > self.most_cells for table in held):
            raise _TooManyCellsError(_TooManyCellsError.__doc__)
        if self.memory is not None and (moments := summary.moments.values()):
            width = max(each.width for each in moments)
            if not self.memory.fits(list(map(len, moments)), width):
                raise _TooManyCentroidsError(width)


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
    plan = summarize.plan
    if not (scan.data.repeatable and scan.data.portable):  # It could not start again.
        return _count_once(scan, summarize, folds)
    if plan.keep_tables:
        most = limits().gathered_cells
        try:
            return _count_once(scan, replace(summarize, most_cells=most), folds)
        except _TooManyCellsError:
            raise InputError(
                f"The contingency table has over {most:,} cells, too many to gather on the "
                "client. Score the data without saving its state."
            ) from None
    tables, most_bytes = plan.of_kind(Kind.TABLE), limits().table_bytes
    # Dense tables all appear at once, before any check could stop them, so each gets a share.
    dense = min(limits().dense_cells, most_bytes // (_DENSE_CELL_BYTES * len(tables)))
    with replace(limits(), dense_cells=dense).applied(), suppress(*_WRONG_GUESSES):
        outlook = look_ahead(scan, tables)
        apart = frozenset(outlook.too_large())
        bounded = replace(
            summarize, apart=apart, most_cells=limits().table_cells, most_bytes=most_bytes
        )
        small = outlook.small_slices and all(table.group for table in apart)
        return _count_once(scan, bounded, folds, small_slices=small)
    return _count_once(scan, replace(summarize, apart=frozenset(tables)), folds)


def _count_once(
    scan: Scan, summarize: Summarize, folds: Mapping[Any, Fold], small_slices: bool = False
) -> FirstPass:
    plan, folds = summarize.plan, {**folds, "summary": summarize}
    totals: dict[Statistic, TableTotals] = {}
    clusters: dict[Statistic, list[Any]] = {}
    if apart := tuple(each for each in plan.statistics if each in summarize.apart):
        if any(each.group for each in apart):  # No task holds a table that counts the slices.
            folds["slices"] = MeasureSlices(plan.spec.by)
        count = count_small_slices if small_slices else count_partitioned
        shuffled = replace(plan, statistics=apart)
        scan, states, totals, clusters = count(scan, shuffled, folds, summarize.check)
    else:
        with scan.stage("Counting") as meter:
            states = scan.fold("summarize", meter, folds, summarize.check)
    summary = states.pop("summary")
    labelled = plan.truth.labelled(states["truth"]) if plan.truth else None
    for each, table in summary.tables.items():
        if each not in summarize.apart:
            totals[each], listed = plan.reduce(each, table.cells(), labelled)
            clusters[each] = [listed]
    return FirstPass(scan, summary, {t: totals[t] for t in summary.tables}, clusters, states)


def _cluster_counts(scan: Scan, plan: Plan) -> list[int]:
    """Count the clusters of each labeling, from the labels alone."""
    labels = labels_of(scan.data)
    tables = Plan.of(plan.spec, plan.of_kind(Kind.TABLE))
    return [
        sum(found.profile.pred.sizes.count for _, found in totals.by_group())
        for totals in first_pass(Scan.of(labels, scan.runner), tables).totals.values()
    ]
