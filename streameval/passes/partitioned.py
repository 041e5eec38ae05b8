"""Count tables that no one machine need hold.

Rows are shuffled by all their labels, so that a giant cluster is spread like any other. The cells'
sizes are then shuffled by each side's label. Only totals, such as histograms, reach the client.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streameval.data.batch import Batch
from streameval.data.labels import Labels
from streameval.data.rows import Rows
from streameval.data.vocabulary import Vocabulary
from streameval.execution.folds import Fold, Together
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.scan import Scan
from streameval.execution.shuffle import FEWEST_SENDERS, Keyed, Message, Shuffle, buckets_of
from streameval.inputs.dataset import piece_size
from streameval.limits import limits
from streameval.passes.plan import Plan
from streameval.statistics.contingency import PRED, TRUE, group_names
from streameval.statistics.marginals import (
    SIDES,
    cluster_keys,
    combine_parts,
    reduce_cells,
    reduce_clusters,
)
from streameval.statistics.sampled_truth import reached_clusters
from streameval.statistics.summary import Kind, Statistic
from streameval.statistics.table_statistics import TableTotals

Totals = dict[Statistic, TableTotals]


def count_partitioned(
    scan: Scan, plan: Plan, folds: Mapping[Any, Fold], check: Callable[[Any], None]
) -> tuple[Scan, dict[Any, Any], Totals, dict[Statistic, list[Any]]]:
    """Return the scan as it was cut, the folds' states, the totals, and handles on any details."""
    runner, tables = scan.runner, plan.of_kind(Kind.TABLE)
    # Each table travels with its own copy of the columns that it shares with the others.
    sent = sum(len(table.group) + 1 + (table.true is not None) for table in tables)
    growth = sent / len(set(scan.data.selection.labels) - {plan.truth and plan.truth.column})
    runner.expect_to_hold(int(scan.data.size * growth))
    task_bytes = piece_size(scan.data.size, int(limits().task_bytes / growth), FEWEST_SENDERS)
    scan = scan.bounded(task_bytes)
    table_bytes = int(task_bytes * growth) // len(tables)
    by_cell = Shuffle.plan(len(scan.tasks), table_bytes, runner.client is not None, Rows.combined)
    by_cluster = replace(by_cell, combine=combine_parts)
    graph = Graph()
    with scan.stage("Counting") as meter:
        meter = replace(
            meter, scale=1 / 3
        )  # Rows are read, shuffled by cell, and shuffled by cluster.
        together = graph.add_constant("settings", Together(folds))
        read = scan.read_all(graph, "list-cells", meter, _list_cells, tables, together, by_cell)
        meter = replace(meter, scale=meter.scale / len(tables))
        states = graph.merge("merge", graph.pick_each("states", read, 0), check)
        labelled = plan.truth and graph.add(
            "labelled", plan.truth.labelled, graph.pick("truth", states, "truth")
        )
        counted = [
            graph.add("count-cells", _count_cells, plan, labelled, by_cluster, meter, *inbox)
            for inbox in by_cell.route(graph, "send-cells", graph.pick_each("cells", read, 1))
        ]
        inboxes = []
        if not all(_one_exchange(plan, table) for table in tables):
            inboxes = by_cluster.route(graph, "send-sizes", graph.pick_each("sizes", counted, 1))
        measured = [
            graph.add("measure-clusters", _measure_clusters, plan, meter, *inbox)
            for inbox in inboxes
        ]
        totals = graph.merge("merge", graph.pick_each("totals", counted + measured, 0))
        listed = [table for table in tables if plan.details and not table.group]
        kept = [graph.pick_each("clusters", measured, 1 + tables.index(t)) for t in listed]
        merged, handles = runner.persist(graph, [states, totals], [r for rs in kept for r in rs])
    count = len(measured)
    clusters = {table: handles[at * count : (at + 1) * count] for at, table in enumerate(listed)}
    return scan, merged[0], merged[1], clusters


def _one_exchange(plan: Plan, table: Statistic) -> bool:
    """Without true labels a cell is a whole cluster, so its size need not be sent on."""
    return table.true is None and not plan.details


def _list_cells(
    batches: Iterator[Batch], tables: list[Statistic], fold: Together, shuffle: Shuffle
) -> tuple[dict[Any, Any], list[Message]]:
    states, found = fold.start(), []
    names = {
        name for table in tables for name in (*table.group, *table.columns) if name is not None
    }
    for batch in batches:
        fold.add(states, batch)
        found.append(Rows({name: batch.labels[name].per_row() for name in names}, batch.counts))
    if not found:
        return states, shuffle.messages([])
    whole = Rows.concat(found)
    del found

    def cells_of(table: Statistic) -> Keyed:
        own = zip(
            [*group_names(len(table.group)), TRUE, PRED],
            (*table.group, *table.columns),
            strict=True,
        )
        labels = {column: whole.labels[name] for column, name in own if name is not None}
        return Keyed(table, Rows(labels, whole.counts), list(labels))

    return states, shuffle.messages(map(cells_of, tables))


def _count_cells(
    plan: Plan, labelled: Rows | None, shuffle: Shuffle, meter: Meter, *messages: Message
) -> tuple[Totals, list[Message]]:
    totals = dict.fromkeys(plan.of_kind(Kind.TABLE), TableTotals())

    def parts_to_send() -> Iterator[Keyed]:
        for table in totals:
            reduction = plan.reduction_of(table)
            reached = None if labelled is None else Vocabulary(labelled.labels[table.pred])
            sides: dict[str, list[Rows]] = {}
            for rows in buckets_of(messages, table):
                cells = _with_true_side(rows.combined(), plan)
                found, parts = reduce_cells(cells, reduction)
                meter(found.rows * (1 + _one_exchange(plan, table)))
                if reached is not None:
                    found += reached_clusters(cells, reached)
                if _one_exchange(plan, table):
                    found, parts = (
                        found + reduce_clusters(parts[PRED], PRED, reduction.depth)[0],
                        {},
                    )
                totals[table] += found
                for side, part in parts.items():
                    sides.setdefault(side, []).append(part)
            for side in list(sides):
                rows = Rows.concat(sides.pop(side))
                yield Keyed((table, side), rows, cluster_keys(rows))

    return totals, shuffle.messages(parts_to_send())


def _with_true_side(cells: Rows, plan: Plan) -> Rows:
    """Without true labels one class holds every row. Any label but the noise label will do."""
    if TRUE in cells.labels:
        return cells
    one_class = Labels(np.full(len(cells), plan.spec.policy.noise_label == 0, np.int64))
    return replace(cells, labels=cells.labels | {TRUE: one_class})


def _measure_clusters(plan: Plan, meter: Meter, *messages: Message) -> tuple[Any, ...]:
    """Return the totals, and then for each table any clusters that are listed."""
    totals = dict.fromkeys(plan.of_kind(Kind.TABLE), TableTotals())
    clusters: dict[Statistic, list[Rows]] = {table: [] for table in totals}
    for table in totals:
        for side in SIDES:
            for parts in buckets_of(messages, (table, side)):
                found, listed = reduce_clusters(parts, side, plan.reduction_of(table).depth)
                totals[table] += found
                meter(found.clustered_rows)
                if side == PRED and listed is not None:
                    clusters[table].append(listed)
    return totals, *(Rows.concat(rows) if rows else None for rows in clusters.values())
