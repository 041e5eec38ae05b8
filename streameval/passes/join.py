"""Join two data sets by key, and return a data set.

A small right side is sent to every task. Otherwise both sides are shuffled by key. Dask keeps the
joined rows, so that later passes need not join again. Where those would be large, only the keys are
joined, and the right side's labels are then laid beside the left side's rows as these are read.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from streameval.data.batch import Batch, Selection
from streameval.data.rows import Rows
from streameval.errors import InputError, collected_notices
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.runner import Runner
from streameval.execution.scan import Scan
from streameval.execution.shuffle import FEWEST_SENDERS, Keyed, Message, Shuffle, buckets_of
from streameval.execution.tasks import group_pieces
from streameval.inputs.dataset import DataSet, piece_size
from streameval.limits import limits
from streameval.passes.attaching import by_position, numbered, with_attached
from streameval.passes.exchange import exchange
from streameval.passes.join_counts import JoinCounts, JoinedRows, joined_selection
from streameval.passes.matching import JoinSpec, KeyIndex

_LEFT, _RIGHT = "left", "right"


def join(
    runner: Runner, left: DataSet, right: DataSet, spec: JoinSpec
) -> tuple[DataSet, JoinCounts]:
    """The rows of ``left``, with the columns of their matches in ``right``."""
    broadcast = (
        right.size <= limits().broadcast_bytes
        and left.size > limits().small_join_bytes
        and not spec.outer
    )
    if not _moves_only_labels(left, right, spec, broadcast):
        return _join_rows(runner, left, right, spec, broadcast)
    # Later passes keep these tasks, so they are few enough for a shuffle of one stage if possible.
    size = piece_size(left.size, limits().task_bytes, limits().fan_out * 2 // 3)
    tasks = group_pieces(left.pieces, size, split=False)
    keys = numbered(left, tasks, keep_labels=spec.unmatched is None)
    narrow = replace(spec, unmatched=None, keep_keys=False)
    matches, counts = _join_rows(runner, keys, right, narrow, broadcast)
    handles = list(matches.values.values())
    if not broadcast:
        handles, _ = exchange(Scan.of(matches, runner), "Joining", by_position(spec), len(tasks))
    if spec.unmatched is not None:  # The narrow join left out rows that are kept after all.
        counts = replace(counts, slice_cells=(), clusters=())
    return with_attached(left, tasks, handles, spec), counts


def _moves_only_labels(left: DataSet, right: DataSet, spec: JoinSpec, broadcast: bool) -> bool:
    """That takes one more read of the keys, and rows that come in the same order every time."""
    if spec.outer or left.origin is None or left.recomputed or not left.repeatable:
        return False
    large = _joined_size(left, right, spec) > limits().task_bytes
    return large and (broadcast or bool(left.selection.features))


def _joined_size(left: DataSet, right: DataSet, spec: JoinSpec) -> int:
    if spec.unmatched is not None or not left.rows or not right.rows:
        return left.size
    return left.size * min(right.rows, left.rows) // left.rows


def _join_rows(
    runner: Runner, left: DataSet, right: DataSet, spec: JoinSpec, broadcast: bool
) -> tuple[DataSet, JoinCounts]:
    runner.expect_to_hold(_joined_size(left, right, spec) if broadcast else left.size + right.size)
    strategy = _broadcast if broadcast else _shuffle
    counts, handles = strategy(Scan.of(left, runner), Scan.of(right, runner), spec)
    runner.warn_of(counts.notices)
    read = left.rows or counts.matched + counts.left_unmatched + counts.left_keyless
    for name, rows in (spec.right_name, counts.right_rows), (spec.left_name, read):
        if rows == 0:
            raise InputError(f"There are no rows in {name}.")
    if not counts.matched:
        raise InputError(
            f"No key of {spec.left_name} ({', '.join(spec.left_on)}) matches one of "
            f"{spec.right_name} ({', '.join(spec.right_on)}). Check that both hold the same ids, "
            "and that these are not numbers on one side and text on the other."
        )
    size = left.size * sum(counts.sizes) // read
    return DataSet.held(joined_selection(left.selection, spec), handles, counts.sizes, size), counts


def _run(
    graph: Graph, scans: list[Scan], joined: list[TaskRef], others: list[TaskRef]
) -> tuple[JoinCounts, list[Any]]:
    counts = graph.merge("merge", graph.pick_each("counts", joined + others, 0))
    in_order = not all(scan.data.portable for scan in scans)
    kept = graph.pick_each("joined", joined, 1)
    (merged,), handles = scans[0].runner.persist(graph, [counts], kept, in_order)
    return merged, handles


def _read_right(
    batches: Iterator[Batch], spec: JoinSpec, shared: tuple[str, ...]
) -> tuple[JoinCounts, list[Rows]]:
    found, read = [], 0
    for batch in batches:
        found.append(spec.right_rows(batch, shared))
        read += batch.rows
    keyless = read - sum(map(len, found))
    return JoinCounts(right_rows=read, right_keyless=keyless, notices=collected_notices()), found


def _broadcast(left: Scan, right: Scan, spec: JoinSpec) -> tuple[JoinCounts, list[Any]]:
    runner, reading, graph = left.runner, Graph(), Graph()
    with runner.stage("Joining", left.rows and right.rows and left.rows + right.rows) as meter:
        read = right.read_all(reading, "read-right", meter, _read_right, spec, ())
        parts = runner.compute(reading, read, not right.data.portable)
        if not (found := [rows for _, part in parts for rows in part]):
            raise InputError(f"{spec.right_name} has no rows.")
        index = KeyIndex(Rows.concat(found), spec)
        shared = graph.add_constant("index", index)
        left.count_pass()
        joined = [
            left.read(graph, "look-up", task, meter, _look_up, shared, left.data.selection, number)
            for number, task in enumerate(left.tasks)
        ]
        counts, handles = _run(graph, [left], joined, [])
    index.refuse_repeated_matches(np.concatenate(counts.hits))
    return sum((each for each, _ in parts), replace(counts, hits=())), handles


def _look_up(
    batches: Iterator[Batch], index: KeyIndex, left: Selection, number: int
) -> tuple[JoinCounts, list[Batch]]:
    joined, hits = JoinedRows(index.spec, left), [np.empty(0, np.int64)]
    for batch in batches:
        rows = joined.keyed(batch)
        codes = index.look_up(rows)
        joined.add(rows, codes, index)
        hits.append(codes[codes >= 0])
        if sum(map(len, hits)) > len(index.rows):  # Some key repeats, so stop before memory fills.
            index.refuse_repeated_matches(np.concatenate(hits))
    counts, kept = joined.finish(number)
    return replace(counts, hits=(np.concatenate(hits),), notices=collected_notices()), kept


def _shuffle(left: Scan, right: Scan, spec: JoinSpec) -> tuple[JoinCounts, list[Any]]:
    runner, graph, selection = left.runner, Graph(), left.data.selection
    rows = left.rows and right.rows and 2 * left.rows + right.rows
    task_bytes = piece_size(left.data.size + right.data.size, limits().task_bytes, FEWEST_SENDERS)
    left, right = left.bounded(task_bytes), right.bounded(task_bytes)
    senders = len(left.tasks) + len(right.tasks)
    shuffle = Shuffle.plan(senders, task_bytes, copy_shards=runner.client is not None)
    with runner.stage("Joining", rows) as meter:
        left.count_pass()
        # A row without a key meets no other, and stays with the task that read it.
        stayed = [
            left.read(
                graph, "read-left", task, meter, _send_left, spec, selection, shuffle, -1 - at
            )
            for at, task in enumerate(left.tasks)
        ]
        own = right.data.selection
        shared = (*own.by, *filter(None, [own.true])) if spec.outer else ()
        sent = right.read_all(graph, "read-right", meter, _send_right, spec, shared, shuffle)
        messages = graph.pick_each("rows", stayed + sent, 2)
        joined = [
            graph.add("join", _match, spec, selection, number, meter, *inbox)
            for number, inbox in enumerate(shuffle.route(graph, "send-rows", messages))
        ]
        counts, handles = _run(graph, [left, right], joined + stayed, sent)
    filled = [at for at, size in enumerate(counts.sizes) if size]
    sizes = tuple(counts.sizes[at] for at in filled)
    return replace(counts, sizes=sizes), [handles[at] for at in filled]


def _send_left(
    batches: Iterator[Batch], spec: JoinSpec, left: Selection, shuffle: Shuffle, number: int
) -> tuple[JoinCounts, list[Batch], list[Message]]:
    joined = JoinedRows(spec, left)
    messages = _messages([joined.keyed(batch) for batch in batches], _LEFT, spec, shuffle)
    counts, keyless = joined.finish(number)
    return replace(counts, notices=collected_notices()), keyless, messages


def _send_right(
    batches: Iterator[Batch], spec: JoinSpec, shared: tuple[str, ...], shuffle: Shuffle
) -> tuple[JoinCounts, None, list[Message]]:
    counts, found = _read_right(batches, spec, shared)
    return counts, None, _messages(found, _RIGHT, spec, shuffle)


def _messages(found: list[Rows], side: str, spec: JoinSpec, shuffle: Shuffle) -> list[Message]:
    tables = [Keyed(side, Rows.concat(found), spec.left_on)] if found else []
    found.clear()
    return shuffle.messages(tables)


def _match(
    spec: JoinSpec, left: Selection, number: int, meter: Meter, *messages: Message
) -> tuple[JoinCounts, list[Batch]]:
    joined = JoinedRows(spec, left)
    sides = buckets_of(messages, _LEFT), buckets_of(messages, _RIGHT)
    for rows, right in zip(*sides, strict=False):  # A side without rows has no buckets.
        index = KeyIndex(right, spec)
        joined.add(rows, index.match_all(rows), index)
        meter(len(rows))
    return joined.finish(number)
