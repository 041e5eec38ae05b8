"""Count a table that no one machine need hold.

Cells meet by the hash of both labels, so that a giant cluster is spread like any other. Their sizes
then meet by each side's label. Only censuses, which are histograms, reach the client.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from streameval.data.batch import Batch
from streameval.data.labels import Labels
from streameval.data.rows import Rows
from streameval.execution.folds import Fold, Together
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.scan import Scan
from streameval.execution.shuffle import FEWEST_SENDERS, Parcel, Shuffle, buckets_of
from streameval.inputs.dataset import piece_size
from streameval.statistics.marginals import PRED, TRUE, Census, Depth, measure, settle, thin_parts
from streameval.statistics.summary import SummarySpec, truth_of


def count_partitioned(
    scan: Scan, spec: SummarySpec, depth: Depth, folds: Mapping[Any, Fold]
) -> tuple[dict[Any, Any], list[Census], list[list[Any]]]:
    """The folds' states, each column's census and, in detail, handles on its clusters."""
    runner, columns = scan.runner, range(len(spec.pred))
    # Each predicted column travels with its own copy of the true one.
    swelling = 2 * len(columns) / (len(columns) + 1)
    runner.expect_to_hold(int(scan.size * swelling))
    part_bytes = piece_size(scan.size, int(runner.largest_part / swelling), FEWEST_SENDERS)
    scan.group(part_bytes, strict=True)
    table_bytes = int(part_bytes * swelling) // len(columns)
    by_cell = Shuffle.plan(
        len(scan.parts), table_bytes, 2, thin=Rows.combined, detach=runner.client is not None
    )
    by_label = replace(by_cell, keys=1, thin=thin_parts)
    graph = Graph()
    with runner.stage("Counting", scan.rows) as meter:
        meter = replace(meter, scale=1 / 3)  # Rows are read, then met by cell, then by label.
        together = graph.share("settings", Together(folds))
        read = scan.read_all(graph, "list-cells", meter, _list_cells, together, by_cell)
        inboxes = by_cell.route(
            graph, "send-cells", [graph.pick("cells", each, 1) for each in read]
        )
        counted = [
            graph.add("count-cells", _count_cells, spec, depth, by_label, meter, *inbox)
            for inbox in inboxes
        ]
        inboxes = by_label.route(
            graph, "send-sizes", [graph.pick("sizes", each, 1) for each in counted]
        )
        measured = [
            graph.add("measure-clusters", _measure_clusters, spec, depth, meter, *inbox)
            for inbox in inboxes
        ]
        states = graph.merge("merge", [graph.pick("states", each, 0) for each in read])
        censuses = graph.merge(
            "merge", [graph.pick("census", each, 0) for each in counted + measured]
        )
        kept = [
            graph.pick("clusters", each, 1 + column)
            for column in (columns if depth == Depth.DETAILS else ())
            for each in measured
        ]
        (merged, by_column), handles = runner.persist(graph, [states, censuses], kept)
    clusters = [handles[c * len(measured) : (c + 1) * len(measured)] for c in columns]
    return merged, [by_column[column] for column in columns], clusters


def _list_cells(
    batches: Iterator[Batch], fold: Together, shuffle: Shuffle
) -> tuple[dict[Any, Any], list[Parcel]]:
    states = fold.start()
    found: list[list[Labels]] = []
    for batch in batches:
        fold.add(states, batch)
        found.append([column.per_row() for column in (truth_of(batch), *batch.pred)])
    whole = [Labels.concat(column) for column in zip(*found, strict=True)]
    del found
    tables = ((column, Rows((whole[0], pred))) for column, pred in enumerate(whole[1:]))
    return states, shuffle.parcels(tables)


def _count_cells(
    spec: SummarySpec, depth: Depth, shuffle: Shuffle, meter: Meter, *parcels: Parcel
) -> tuple[dict[int, Census], list[Parcel]]:
    censuses = {column: Census() for column in range(len(spec.pred))}

    def tables() -> Iterator[tuple[Hashable, Rows]]:
        for column in censuses:
            sides: dict[int, list[Rows]] = {TRUE: [], PRED: []}
            for rows in buckets_of(parcels, column):
                census, parts = settle(rows.combined(), spec.policy, depth)
                censuses[column] += census
                meter(census.tally.scored / len(censuses))
                for side, found in sides.items():
                    found.append(parts[side])
            for side in (TRUE, PRED):
                if sides[side]:
                    yield (column, side), Rows.concat(sides.pop(side))

    return censuses, shuffle.parcels(tables())


def _measure_clusters(
    spec: SummarySpec, depth: Depth, meter: Meter, *parcels: Parcel
) -> tuple[Any, ...]:
    censuses = {column: Census() for column in range(len(spec.pred))}
    clusters: list[list[Rows]] = [[] for _ in censuses]
    for column in censuses:
        for side in (TRUE, PRED):
            for parts in buckets_of(parcels, (column, side)):
                census, rows = measure(parts, side, depth)
                censuses[column] += census
                meter(census.profile.pred.sizes.rows / len(censuses))
                if side == PRED and rows is not None:
                    clusters[column].append(rows)
    return censuses, *(Rows.concat(rows) if rows else None for rows in clusters)
