"""Join two data sets by key, and return a data set.

A small right side is sent to every task. Otherwise both sides are shuffled by key. Either way
Dask keeps the joined rows, so that later passes need not join again.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from streameval.data.batch import Batch
from streameval.data.rows import Rows
from streameval.errors import InputError, collected_notices
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.runner import Runner
from streameval.execution.scan import Scan
from streameval.execution.shuffle import FEWEST_SENDERS, Keyed, Message, Shuffle, buckets_of
from streameval.inputs.dataset import DataSet, piece_size
from streameval.kernels.compile import Array
from streameval.limits import limits
from streameval.passes.matching import JoinSpec, KeyIndex, keyed_rows

_LEFT, _RIGHT = "left", "right"


@dataclass(frozen=True)
class JoinCounts:
    """What some tasks found. Those of all tasks add up to the whole join's."""

    sizes: tuple[int, ...] = ()  # The joined rows in each task.
    matched: int = 0
    left_rows: int = 0
    left_keyless: int = 0
    right_rows: int = 0
    hits: tuple[Array, ...] = ()  # The rows of a broadcast table that were matched.
    notices: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: JoinCounts) -> JoinCounts:
        return JoinCounts(*map(operator.add, vars(self).values(), vars(other).values()))

    @property
    def left_unmatched(self) -> int:
        return self.left_rows - self.left_keyless - self.matched

    @property
    def right_unmatched(self) -> int:
        return self.right_rows - self.matched


def join(
    runner: Runner, left: DataSet, right: DataSet, spec: JoinSpec
) -> tuple[DataSet, JoinCounts]:
    """The rows of ``left`` that have a match in ``right``, with its columns."""
    small = right.size <= limits().broadcast_bytes and left.size > limits().small_join_bytes
    strategy = _broadcast if small else _shuffle
    counts, handles = strategy(Scan.of(left, runner), Scan.of(right, runner), spec)
    runner.warn_of(counts.notices)
    if not counts.matched:
        raise InputError(
            f"No key of {spec.left_name} ({', '.join(spec.left_on)}) matches one of "
            f"{spec.right_name} ({', '.join(spec.right_on)}). Check that both hold the same ids, "
            "and that these are not numbers on one side and text on the other."
        )
    size = left.size * sum(counts.sizes) // counts.left_rows
    selection = replace(left.selection, keys=(), attached=(*spec.columns.values(),), locate=False)
    return DataSet.held(selection, handles, counts.sizes, size), counts


def _run(
    graph: Graph, scans: list[Scan], joined: list[TaskRef], sent: list[TaskRef]
) -> tuple[JoinCounts, list[Any]]:
    counts = graph.merge("merge", graph.pick_each("counts", joined + sent, 0))
    in_order = not all(scan.data.portable for scan in scans)
    kept = graph.pick_each("joined", joined, 1)
    (merged,), handles = scans[0].runner.persist(graph, [counts], kept, in_order)
    return merged, handles


def _read_side(
    batches: Iterator[Batch], spec: JoinSpec, side: str
) -> tuple[JoinCounts, list[Rows]]:
    """The rows that have keys, under the names that the join gives their columns."""
    found, read = [], 0
    for batch in batches:
        found.append(keyed_rows(batch, spec.left_on) if side == _LEFT else spec.right_rows(batch))
        read += batch.rows
    counts = JoinCounts(right_rows=read)
    if side == _LEFT:
        counts = JoinCounts(left_rows=read, left_keyless=read - sum(map(len, found)))
    return replace(counts, notices=collected_notices()), found


def _as_batches(joined: list[Rows], number: int) -> list[Batch]:
    batches, row = [], 0
    for rows in filter(len, joined):
        batches.append(replace(rows.to_batch("the joined rows"), stream=number, first_row=row))
        row += len(rows)
    return batches


def _broadcast(left: Scan, right: Scan, spec: JoinSpec) -> tuple[JoinCounts, list[Any]]:
    runner, reading, graph = left.runner, Graph(), Graph()
    runner.expect_to_hold(left.data.size * (right.rows or 1) // (left.rows or 1))
    with runner.stage("Joining", left.rows and right.rows and left.rows + right.rows) as meter:
        read = right.read_all(reading, "read-right", meter, _read_side, spec, _RIGHT)
        parts = runner.compute(reading, read, not right.data.portable)
        if not (found := [rows for _, part in parts for rows in part]):
            raise InputError(f"{spec.right_name} has no rows.")
        index = KeyIndex(Rows.concat(found), spec)
        shared = graph.add_constant("index", index)
        left.count_pass()
        joined = [
            left.read(graph, "look-up", task, meter, _look_up, shared, number)
            for number, task in enumerate(left.tasks)
        ]
        counts, handles = _run(graph, [left], joined, [])
    index.refuse_repeated_matches(np.concatenate(counts.hits))
    return sum((each for each, _ in parts), counts), handles


def _look_up(
    batches: Iterator[Batch], index: KeyIndex, number: int
) -> tuple[JoinCounts, list[Batch]]:
    joined, hits = [], [np.empty(0, np.int64)]
    matched = keyed = read = 0
    for batch in batches:
        rows = keyed_rows(batch, index.spec.left_on)
        attached, codes = index.look_up(rows)
        joined.append(attached)
        hits.append(codes)
        matched, keyed, read = matched + len(codes), keyed + len(rows), read + batch.rows
        if matched > len(index.rows):  # Some key repeats, so stop before memory fills.
            index.refuse_repeated_matches(np.concatenate(hits))
    found = np.concatenate(hits)
    counts = JoinCounts((matched,), matched, read, read - keyed, 0, (found,), collected_notices())
    return counts, _as_batches(joined, number)


def _shuffle(left: Scan, right: Scan, spec: JoinSpec) -> tuple[JoinCounts, list[Any]]:
    runner, graph, size = left.runner, Graph(), left.data.size + right.data.size
    runner.expect_to_hold(size)
    rows = left.rows and right.rows and 2 * left.rows + right.rows
    task_bytes = piece_size(size, limits().task_bytes, FEWEST_SENDERS)
    left, right = left.bounded(task_bytes), right.bounded(task_bytes)
    senders = len(left.tasks) + len(right.tasks)
    shuffle = Shuffle.plan(senders, task_bytes, copy_shards=runner.client is not None)
    with runner.stage("Joining", rows) as meter:
        sent = left.read_all(graph, "read-left", meter, _send, spec, shuffle, _LEFT)
        sent += right.read_all(graph, "read-right", meter, _send, spec, shuffle, _RIGHT)
        inboxes = shuffle.route(graph, "send-rows", graph.pick_each("rows", sent, 1))
        joined = [
            graph.add("join", _match, spec, number, meter, *inbox)
            for number, inbox in enumerate(inboxes)
        ]
        return _run(graph, [left, right], joined, sent)


def _send(
    batches: Iterator[Batch], spec: JoinSpec, shuffle: Shuffle, side: str
) -> tuple[JoinCounts, list[Message]]:
    counts, found = _read_side(batches, spec, side)
    tables = [Keyed(side, Rows.concat(found), spec.left_on)] if found else []
    del found
    return counts, shuffle.messages(tables)


def _match(
    spec: JoinSpec, number: int, meter: Meter, *messages: Message
) -> tuple[JoinCounts, list[Batch]]:
    joined = []
    sides = buckets_of(messages, _LEFT), buckets_of(messages, _RIGHT)
    for left, right in zip(*sides, strict=False):  # A side without rows has no buckets.
        joined.append(KeyIndex(right, spec).match_all(left))
        meter(len(left))
    matched = sum(map(len, joined))
    return JoinCounts((matched,), matched), _as_batches(joined, number)
