"""Count tables that no one machine need hold.

Cells meet by the hash of all their labels, so that a giant cluster is spread like any other. Their
sizes then meet by each side's label. Only totals, which are histograms, reach the client.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from streameval.data.batch import Batch
from streameval.data.labels import Labels
from streameval.data.rows import Rows
from streameval.execution.folds import Fold, Together
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.scan import Scan
from streameval.execution.shuffle import FEWEST_SENDERS, Keyed, Message, Shuffle, buckets_of
from streameval.inputs.dataset import piece_size
from streameval.limits import limits
from streameval.passes.plan import Plan
from streameval.statistics.contingency import PRED
from streameval.statistics.marginals import (
    SIDES,
    cluster_keys,
    combine_parts,
    reduce_cells,
    reduce_clusters,
)
from streameval.statistics.summary import Kind, Statistic
from streameval.statistics.table_statistics import TableTotals

Totals = dict[Statistic, TableTotals]


def count_partitioned(
    scan: Scan, plan: Plan, folds: Mapping[Any, Fold], check: Callable[[Any], None]
) -> tuple[Scan, dict[Any, Any], Totals, dict[Statistic, list[Any]]]:
    """Return the scan as it was cut, the folds' states, the totals, and handles on any details."""
    runner, tables = scan.runner, plan.of_kind(Kind.TABLE)
    # Each table travels with its own copy of the columns that it shares with the others.
    swelling = sum(2 + len(table.group) for table in tables) / max(
        len(scan.data.selection.labels), 2
    )
    runner.expect_to_hold(int(scan.data.size * swelling))
    task_bytes = piece_size(scan.data.size, int(limits().task_bytes / swelling), FEWEST_SENDERS)
    scan = scan.bounded(task_bytes)
    table_bytes = int(task_bytes * swelling) // len(tables)
    by_cell = Shuffle.plan(len(scan.tasks), table_bytes, runner.client is not None, Rows.combined)
    by_cluster = replace(by_cell, combine=combine_parts)
    graph = Graph()
    with scan.stage("Counting") as meter:
        meter = replace(meter, scale=1 / 3)  # Rows are read, then met by cell, then by cluster.
        together = graph.add_constant("settings", Together(folds))
        read = scan.read_all(graph, "list-cells", meter, _list_cells, tables, together, by_cell)
        meter = replace(meter, scale=meter.scale / len(tables))
        counted = [
            graph.add("count-cells", _count_cells, plan, by_cluster, meter, *inbox)
            for inbox in by_cell.route(graph, "send-cells", graph.pick_each("cells", read, 1))
        ]
        measured = [
            graph.add("measure-clusters", _measure_clusters, plan, meter, *inbox)
            for inbox in by_cluster.route(graph, "send-sizes", graph.pick_each("sizes", counted, 1))
        ]
        states = graph.merge("merge", graph.pick_each("states", read, 0), check)
        totals = graph.merge("merge", graph.pick_each("totals", counted + measured, 0))
        listed = [table for table in tables if plan.details and not table.group]
        kept = [graph.pick_each("clusters", measured, 1 + tables.index(t)) for t in listed]
        merged, handles = runner.persist(graph, [states, totals], [r for rs in kept for r in rs])
    count = len(measured)
    clusters = {table: handles[at * count : (at + 1) * count] for at, table in enumerate(listed)}
    return scan, merged[0], merged[1], clusters


def _list_cells(
    batches: Iterator[Batch], tables: list[Statistic], fold: Together, shuffle: Shuffle
) -> tuple[dict[Any, Any], list[Message]]:
    states, found = fold.start(), []
    for batch in batches:
        fold.add(states, batch)
        labels = {name: column.per_row() for name, column in batch.labels.items()}
        found.append(Rows(labels, batch.counts))
    if not found:
        return states, shuffle.messages([])
    whole = Rows.concat(found).to_batch("the rows")
    del found

    def cells_of(table: Statistic) -> Keyed:
        labels: dict[str, Labels] = {n: c.per_row() for n, c in table.cell_columns(whole).items()}
        return Keyed(table, Rows(labels, whole.counts), list(labels))

    return states, shuffle.messages(map(cells_of, tables))


def _count_cells(
    plan: Plan, shuffle: Shuffle, meter: Meter, *messages: Message
) -> tuple[Totals, list[Message]]:
    totals = dict.fromkeys(plan.of_kind(Kind.TABLE), TableTotals())

    def parts_to_send() -> Iterator[Keyed]:
        for table in totals:
            sides: dict[str, list[Rows]] = {}
            for cells in buckets_of(messages, table):
                found, parts = reduce_cells(cells.combined(), plan.reduction_of(table))
                totals[table] += found
                meter(found.rows)
                for side, rows in parts.items():
                    sides.setdefault(side, []).append(rows)
            for side in list(sides):
                rows = Rows.concat(sides.pop(side))
                yield Keyed((table, side), rows, cluster_keys(rows))

    return totals, shuffle.messages(parts_to_send())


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
