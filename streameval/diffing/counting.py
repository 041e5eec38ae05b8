"""Count what has changed between two runs, in two shuffles: by old cluster, and by new cluster."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streameval.data.batch import Batch
from streameval.data.labels import Labels
from streameval.data.rows import Rows
from streameval.diffing.runs import NEW, OLD, Runs, Sorted, Spelling
from streameval.diffing.status import (
    CLUSTER,
    CONTINUES,
    Status,
    by_new_cluster,
    by_old_cluster,
    unflagged,
)
from streameval.diffing.tables import cluster_table
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.scan import Scan
from streameval.execution.shuffle import FEWEST_SENDERS, Keyed, Message, Shuffle, buckets_of
from streameval.inputs.dataset import piece_size
from streameval.kernels.compile import Array
from streameval.limits import limits
from streameval.outputs.parquet_sink import ParquetSink
from streameval.statistics.bounded_rows import BoundedRows
from streameval.statistics.breakdown import Shortlist
from streameval.statistics.contingency import check_group_count, groups_in
from streameval.statistics.marginals import Reduction, parts_of, reduce_cells, reduce_clusters
from streameval.statistics.table_statistics import Key, TableTotals

ROW_COUNTS = ("common", "added", "removed", "moved")
CLUSTER_COUNTS = tuple(status.name.lower() for status in Status)
LEFT_OUT = tuple(f"{run} {why}" for run in ("old", "new") for why in ("missing", "dropped_noise"))
_COUNTS = (*CLUSTER_COUNTS, *ROW_COUNTS, *LEFT_OUT)
_COUNT, _LARGEST_LISTED = "count", 100


@dataclass(frozen=True, eq=False)
class Changes:
    """What some tasks found, for all rows or for every slice. Those of all tasks add up."""

    agreement: TableTotals = field(default_factory=TableTotals)
    counts: BoundedRows = field(default_factory=BoundedRows)  # By group, and place in `_COUNTS`.
    largest: Shortlist = field(default_factory=lambda: Shortlist("changed"))
    large_clusters: BoundedRows = field(default_factory=BoundedRows)  # With what they continue.

    def __add__(self, other: Changes) -> Changes:
        return Changes(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @classmethod
    def counting(cls, rows: Rows, name: str | Array, amounts: Array | None = None) -> Changes:
        """Count each row, or its amount, under one name or under its own place in ``_COUNTS``."""
        groups = rows.select(groups_in(rows)).labels
        if groups:
            places = np.full(len(rows), _COUNTS.index(name)) if isinstance(name, str) else name
            counted = Rows(groups | {_COUNT: Labels(places)}, amounts).combined()
        elif isinstance(name, str):
            total = len(rows) if amounts is None else amounts.sum()
            counted = Rows({_COUNT: Labels(np.array([_COUNTS.index(name)]))}, np.array([total]))
        else:
            totals = np.bincount(name)
            counted = Rows({_COUNT: Labels(np.arange(len(totals)))}, totals)
        return cls(counts=BoundedRows.of(counted, math.inf))

    def counts_by_group(self) -> dict[Key, dict[str, int]]:
        found: dict[Key, dict[str, int]] = {}
        for rows in self.counts.settled().parts:
            keys = rows.select([*groups_in(rows), _COUNT]).to_tuples()
            for (*key, place), count in zip(keys, rows.weights.tolist(), strict=True):
                assert isinstance(place, int)
                found.setdefault(tuple(key), dict.fromkeys(_COUNTS, 0))[_COUNTS[place]] = count
        return found


@dataclass(frozen=True)
class _Job:
    runs: Runs
    reduction: Reduction
    sink: ParquetSink | None  # For the table of clusters.
    large: int  # A new cluster with more rows is too large for one task to receive them all.

    @property
    def groupings(self) -> list[bool]:
        """Whether each table is grouped by slice: that of all rows, and that of the slices."""
        return [False, True] if self.runs.by else [False]


def count_changes(
    scan: Scan, runs: Runs, reduction: Reduction, sink: ParquetSink | None
) -> tuple[dict[bool, Changes], Spelling, list[Any]]:
    """Return the changes of all rows (under False) and of the slices, and the labels' types.

    With a ``sink``, also write the clusters, and return handles on what each new one continues.
    """
    runner, graph = scan.runner, Graph()
    job = _Job(runs, reduction, sink, large=limits().task_bytes // 128)
    size = 16 * len(job.groupings) * (scan.rows or 0)
    runner.expect_to_hold(size + scan.data.size)
    task_bytes = piece_size(scan.data.size, limits().task_bytes, FEWEST_SENDERS)
    scan = scan.bounded(task_bytes)
    shuffle = Shuffle.plan(len(scan.tasks), task_bytes, runner.client is not None)
    with scan.stage("Comparing") as meter:
        meter = replace(meter, scale=1 / 3)
        combining = replace(shuffle, combine=Rows.combined)
        read = scan.read_all(graph, "sort-rows", meter, _sort_rows, job, combining)
        spelling = graph.merge("merge", graph.pick_each("spelling", read, 2))
        inboxes = combining.route(graph, "send-cells", graph.pick_each("cells", read, 1))
        of_old = [
            graph.add("old-clusters", _old_clusters, job, spelling, shuffle, meter, at, *inbox)
            for at, inbox in enumerate(inboxes)
        ]
        inboxes = shuffle.route(graph, "send-cells", graph.pick_each("cells", of_old, 1))
        of_new = [
            graph.add("new-clusters", _new_clusters, job, spelling, meter, at, *inbox)
            for at, inbox in enumerate(inboxes)
        ]
        changes = graph.merge("merge", graph.pick_each("changes", read + of_old + of_new, 0))
        kept = graph.pick_each("continued", of_new, 1) if sink else []
        (found, spelt), handles = runner.persist(graph, [changes, spelling], kept)
    return found, spelt, handles


def _sort_rows(
    batches: Iterator[Batch], job: _Job, shuffle: Shuffle
) -> tuple[dict[bool, Changes], list[Message], Spelling]:
    runs, found = job.runs, []
    changes = dict.fromkeys(job.groupings, Changes())
    spelling = Spelling(runs.policy.noise_label, {})
    for batch in batches:
        rows, dropped = runs.sort(batch, runs.groups)
        found.append(rows)
        spelling += Spelling.of(batch, runs)
        for name, own in dropped.items():
            for sliced in changes:
                changes[sliced] += Changes.counting(
                    own if sliced else own.without(runs.groups), name
                )
    whole = [Rows.concat(parts) for parts in zip(*found, strict=True)]
    del found
    if whole and runs.by:
        check_group_count(len(whole[0].select(runs.groups).combined()))

    def tables() -> Iterator[Keyed]:
        for sliced in changes:
            for name, rows, side in zip(Sorted._fields, whole, (OLD, NEW, OLD), strict=False):
                rows = rows if sliced else rows.without(runs.groups)
                changes[sliced] += Changes.counting(rows, name)
                yield Keyed((sliced, name), rows, [*groups_in(rows), side])

    return changes, shuffle.messages(tables()), spelling


def _old_clusters(
    job: _Job, spelling: Spelling, shuffle: Shuffle, meter: Meter, number: int, *messages: Message
) -> tuple[dict[bool, Changes], list[Message]]:
    changes = dict.fromkeys(job.groupings, Changes())

    def tables() -> Iterator[Keyed]:
        for sliced in changes:
            flagged, gone, added = [], [], []
            buckets = (buckets_of(messages, (sliced, name)) for name in Sorted._fields)
            for common, more, removed in zip(*buckets, strict=True):
                cells = common.combined()
                totals, parts = reduce_cells(cells, job.reduction)
                totals += reduce_clusters(parts[OLD], OLD, job.reduction.depth)[0]
                own, listed = by_old_cluster(cells, removed, job.sink is not None and not sliced)
                changes[sliced] += Changes(totals) + _of_clusters(listed, job)
                flagged.append(own)
                gone.append(listed)
                added.append(more)
                meter(0 if sliced else totals.rows)
            if flagged and job.sink is not None and not sliced:
                job.sink.write((1, number), cluster_table(Rows.concat(gone), spelling))
            for name, found in (("common", flagged), ("added", added)) if flagged else ():
                rows = Rows.concat(found)
                found.clear()
                yield Keyed((sliced, name), rows, [*groups_in(rows), NEW])

    return changes, shuffle.messages(tables())


def _new_clusters(
    job: _Job, spelling: Spelling, meter: Meter, number: int, *messages: Message
) -> tuple[dict[bool, Changes], Rows | None]:
    changes, written = dict.fromkeys(job.groupings, Changes()), []
    for sliced in changes:
        buckets = (buckets_of(messages, (sliced, name)) for name in ("common", "added"))
        for flagged, added in zip(*buckets, strict=True):
            parts = parts_of(unflagged(flagged), NEW, job.reduction.depth)
            totals, _ = reduce_clusters(parts, NEW, job.reduction.depth)
            listed = by_new_cluster(flagged, added)
            changes[sliced] += Changes(totals) + _of_clusters(listed, job)
            if job.sink is not None and not sliced:
                written.append(listed)
            meter(0 if sliced else totals.clustered_rows)
    if job.sink is None or not written:
        return changes, None
    clusters = Rows.concat(written)
    job.sink.write((0, number), cluster_table(clusters, spelling))
    return changes, _continued(clusters, np.flatnonzero(clusters.arrays["moved"]))


def _of_clusters(listed: Rows, job: _Job) -> Changes:
    arrays = listed.arrays
    found = Changes.counting(listed, arrays["status"])
    found += Changes.counting(listed, "moved", arrays["moved"])
    if groups_in(listed):
        return found
    large = _continued(
        listed, np.flatnonzero((arrays["common"] > job.large) & (arrays["moved"] > 0))
    )
    changed = listed.take(np.flatnonzero(arrays["status"] != Status.SAME))
    largest = Shortlist.of(changed, "changed", _LARGEST_LISTED)
    return replace(found, largest=largest, large_clusters=BoundedRows.of(large, math.inf))


def _continued(clusters: Rows, places: Array) -> Rows:
    """New clusters, each with the old one that it continues or else the missing label."""
    return Rows({NEW: clusters.labels[CLUSTER], OLD: clusters.labels[CONTINUES]}).take(places)
