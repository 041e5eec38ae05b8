"""Count the tables of many small slices, which together are too large for one machine.

Rows are shuffled by their slice alone. A slice's cells and clusters then lie in one task, so this
takes one exchange where ``partitioned`` takes two. A large slice would overload that task, so no
rows move until all slices are known to be small.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streameval.data.batch import Batch
from streameval.data.key_vocabulary import KeyVocabulary
from streameval.data.label_column import LabelColumn
from streameval.data.rows import Rows, sum_by
from streameval.data.vocabulary import enlarged
from streameval.execution.folds import Fold, Together
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.scan import Scan
from streameval.execution.shuffle import FEWEST_SENDERS, Keyed, Message, Shuffle, buckets_of
from streameval.inputs.dataset import piece_size
from streameval.kernels.compile import Array
from streameval.limits import limits
from streameval.passes.plan import Plan
from streameval.statistics.contingency import check_group_count
from streameval.statistics.summary import Kind, Statistic
from streameval.statistics.table_statistics import TableTotals

_ROWS = "rows"
_WORKING_BYTES_PER_ROW = 128


class LargeSliceError(Exception):
    """A slice is too large for one task; streameval will partition its table."""


def most_rows_of_a_slice() -> int:
    return limits().task_bytes // _WORKING_BYTES_PER_ROW


class SliceSizes:
    """The stored rows of each slice. It refuses too many slices, as it grows or merges."""

    def __init__(self, width: int) -> None:
        self._width, self._keys = width, KeyVocabulary(width)
        self.rows = np.zeros(0, np.int64)

    def add(self, columns: Sequence[LabelColumn], rows: Array | None = None) -> None:
        key, codes = self._keys.lookup(columns)
        check_group_count(count := len(self._keys))
        self.rows = enlarged(self.rows, count)
        self.rows[:count] += sum_by(key.spread(codes), count, rows)

    def merged(self, states: Sequence[SliceSizes]) -> SliceSizes:
        total = SliceSizes(self._width)
        for each in states:
            columns = [LabelColumn(labels, None) for labels in each._keys.labels]
            total.add(columns, each.rows[: len(each._keys)])
        return total


@dataclass(frozen=True)
class MeasureSlices:
    """The fold that fills ``SliceSizes``."""

    by: tuple[str, ...]

    def start(self) -> SliceSizes:
        return SliceSizes(len(self.by))

    def add(self, sizes: SliceSizes, batch: Batch) -> None:
        sizes.add([batch.labels[name] for name in self.by])


def count_small_slices(
    scan: Scan, plan: Plan, folds: Mapping[Any, Fold], check: Callable[[Any], None]
) -> tuple[Scan, dict[Any, Any], dict[Statistic, TableTotals], dict[Statistic, list[Any]]]:
    """As ``count_partitioned``, for grouped tables. ``folds["slices"]`` is a ``MeasureSlices``."""
    runner, graph = scan.runner, Graph()
    runner.expect_to_hold(scan.data.size)
    task_bytes = piece_size(scan.data.size, limits().task_bytes, FEWEST_SENDERS)
    scan = scan.bounded(task_bytes)
    shuffle = Shuffle.plan(len(scan.tasks), task_bytes, runner.client is not None, Rows.combined)
    with scan.stage("Counting") as meter:
        meter = replace(meter, scale=1 / 2)  # Rows are read, and then counted.
        together = graph.add_constant("settings", Together(folds))
        read = scan.read_all(graph, "list-slices", meter, _send, plan, together, shuffle)
        states = graph.merge("merge", graph.pick_each("states", read, 0), check)
        small = graph.add("check-slices", _refuse_large, graph.pick("slices", states, "slices"))
        sent = [graph.add("rows", _after, rows, small) for rows in graph.pick_each("rows", read, 1)]
        labelled = plan.truth and graph.add(
            "labelled", plan.truth.labelled, graph.pick("truth", states, "truth")
        )
        counted = [
            graph.add("count-slices", _count, plan, labelled, meter, *inbox)
            for inbox in shuffle.route(graph, "send-slices", sent)
        ]
        merged, totals = runner.compute(graph, [states, graph.merge("merge", counted)])
    return scan, merged, totals, {}


def _send(
    batches: Iterator[Batch], plan: Plan, fold: Together, shuffle: Shuffle
) -> tuple[dict[Any, Any], list[Message]]:
    states, found = fold.start(), []
    columns = (name for table in plan.statistics for name in (*table.group, *table.columns))
    names = {name for name in columns if name is not None}
    for batch in batches:
        fold.add(states, batch)
        found.append(Rows({name: batch.labels[name].per_row() for name in names}, batch.counts))
    tables = [Keyed(_ROWS, Rows.concat(found), plan.spec.by)] if found else []
    del found
    return states, shuffle.messages(tables)


def _refuse_large(sizes: SliceSizes) -> None:
    if sizes.rows.max(initial=0) > most_rows_of_a_slice():
        raise LargeSliceError(LargeSliceError.__doc__)


def _after(messages: list[Message], _: None) -> list[Message]:
    return messages


def _count(
    plan: Plan, labelled: Rows | None, meter: Meter, *messages: Message
) -> dict[Statistic, TableTotals]:
    totals = dict.fromkeys(plan.of_kind(Kind.TABLE), TableTotals())
    for rows in filter(len, buckets_of(messages, _ROWS)):
        batch = rows.to_batch(_ROWS)
        for table in totals:
            columns = {name: each.per_row() for name, each in table.cell_columns(batch).items()}
            cells = Rows(columns, rows.counts).combined()
            totals[table] += plan.reduce(table, cells, labelled)[0]
        meter(len(rows) if rows.counts is None else int(rows.counts.sum()))
    return totals
