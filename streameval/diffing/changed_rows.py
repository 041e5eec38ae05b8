"""Write every added, removed or moved row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streameval.data.batch import Batch
from streameval.data.labels import Labels
from streameval.data.rows import Rows
from streameval.data.vocabulary import Vocabulary
from streameval.diffing.runs import NEW, OLD, Runs, Spelling
from streameval.diffing.tables import carried_columns, row_table
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.scan import Scan
from streameval.execution.shuffle import FEWEST_SENDERS, Keyed, Message, Shuffle, buckets_of
from streameval.inputs.dataset import piece_size
from streameval.kernels.compile import Array
from streameval.limits import limits
from streameval.outputs.parquet_sink import ParquetSink

_ROWS, _CONTINUED = "rows", "continued"


@dataclass(frozen=True, eq=False)
class RowWriter:
    """Common rows are shuffled to meet their new cluster, and learn there whether they moved.

    Those of a very large cluster would overload one task. Every task knows what such clusters
    continue, and so decides for their rows itself.
    """

    runs: Runs
    spelling: Spelling
    sink: ParquetSink
    large_clusters: Rows | None

    def write(self, scan: Scan, continued: Sequence[Any]) -> None:
        """``continued`` has handles on the new clusters that hold a moved row."""
        graph = Graph()
        task_bytes = piece_size(scan.data.size, limits().task_bytes, FEWEST_SENDERS)
        scan = scan.bounded(task_bytes)
        senders = len(scan.tasks) + len(continued)
        shuffle = Shuffle.plan(senders, task_bytes, scan.runner.client is not None)
        with scan.stage("Listing changes") as meter:
            meter, writer = replace(meter, scale=1 / 2), graph.add_constant("settings", self)
            sent = [
                scan.read(graph, "list-rows", task, meter, _send_rows, writer, shuffle, number)
                for number, task in enumerate(scan.tasks)
            ]
            sent += [
                graph.add("list-clusters", _send_clusters, shuffle, each) for each in continued
            ]
            written = [
                graph.add("write-moved", _write_moved, writer, meter, number, *inbox)
                for number, inbox in enumerate(shuffle.route(graph, "send-rows", sent))
            ]
            scan.runner.compute(graph, written)

    def write_part(self, place: tuple[int, int], change: str, parts: list[Rows]) -> None:
        # The first part is written even if it is empty, so that the table has its columns.
        if parts and (sum(map(len, parts)) or place == (0, 0)):
            self.sink.write(place, row_table(Rows.concat(parts), change, self.runs, self.spelling))


def _send_rows(
    batches: Iterator[Batch], writer: RowWriter, shuffle: Shuffle, number: int
) -> list[Message]:
    settled: dict[str, list[Rows]] = {"added": [], "removed": [], "moved": []}
    undecided = []
    for batch in batches:
        (common, added, removed), _ = writer.runs.sort(batch, carried_columns(writer.runs))
        settled["added"].append(added)
        settled["removed"].append(removed)
        if writer.large_clusters is not None:
            moved, others = _moved(common, writer.large_clusters)
            settled["moved"].append(moved)
            common = common.take(others)
        undecided.append(common)
    for kind, (change, parts) in enumerate(settled.items()):
        writer.write_part((kind, number), change, parts)
    return shuffle.messages([Keyed(_ROWS, Rows.concat(undecided), [NEW])] if undecided else [])


def _send_clusters(shuffle: Shuffle, continued: Rows | None) -> list[Message]:
    return shuffle.messages([] if continued is None else [Keyed(_CONTINUED, continued, [NEW])])


def _write_moved(writer: RowWriter, meter: Meter, number: int, *messages: Message) -> None:
    moved = []
    sides = buckets_of(messages, _ROWS), buckets_of(messages, _CONTINUED)
    for rows, continued in zip(*sides, strict=False):
        moved.append(_moved(rows, continued)[0])
        meter(len(rows))
    writer.write_part((3, number), "moved", moved)


def _moved(rows: Rows, continued: Rows) -> tuple[Rows, Array]:
    """The moved rows among those in these new clusters, and the places of the rows in others."""
    codes = Vocabulary(continued.labels[NEW]).find(rows.labels[NEW])
    inside = rows.take(np.flatnonzero(codes >= 0))
    expected = continued.labels[OLD].take(codes[codes >= 0])
    own, theirs = Labels.concat([inside.labels[OLD], expected]).group()[0].reshape(2, -1)
    return inside.take(np.flatnonzero(own != theirs)), np.flatnonzero(codes < 0)
