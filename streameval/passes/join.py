"""Attach true labels that lie in another data set, by key.

A small truth table is sent to every task. Otherwise both sides are shuffled by key. Either way the
matched rows are kept with Dask, so that later passes need not join again.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from streameval.data.batch import Batch
from streameval.data.rows import Rows
from streameval.errors import InputError, warn
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.scan import Scan
from streameval.execution.shuffle import FEWEST_SENDERS, Parcel, Shuffle, buckets_of
from streameval.inputs.dataset import piece_size
from streameval.kernels.compile import Array
from streameval.passes.matching import Truth, keyed_rows
from streameval.statistics.summary import Excluded

_LARGEST_BROADCAST = 32 << 20
_DATA, _TRUTH = "data", "truth"


@dataclass(frozen=True)
class _Outcome:
    """What some tasks found."""

    matched: tuple[int, ...] = ()  # In each task that joins.
    unmatched: int = 0
    missing_keys: int = 0
    true_rows: int = 0
    hits: tuple[Array, ...] = ()  # The rows of a broadcast table that were matched.

    def __add__(self, other: _Outcome) -> _Outcome:
        return _Outcome(*map(operator.add, vars(self).values(), vars(other).values()))


def join(data: Scan, truth: Scan) -> Excluded:
    """Make ``data`` a scan of the matched rows, with true labels."""
    outcome, handles = (_broadcast if _should_broadcast(data, truth) else _shuffle)(data, truth)
    matched = sum(outcome.matched)
    excluded = Excluded(outcome.unmatched, outcome.true_rows - matched, outcome.missing_keys)
    if not matched:
        raise InputError(
            f"No key of the data ({', '.join(data.selection.keys)}) matches one of true_data "
            f"({', '.join(truth.selection.keys)}). Check that both hold the same ids, and that "
            "these are not numbers on one side and text on the other."
        )
    if excluded.unmatched_pred or excluded.unmatched_true:
        warn(
            f"{matched:,} rows matched and are scored; {excluded.unmatched_pred:,} rows of the "
            f"data and {excluded.unmatched_true:,} of true_data are unmatched."
        )
    size = data.size * matched // (matched + outcome.unmatched)
    data.replace_with(handles, outcome.matched, size)
    data.selection = replace(data.selection, keys=(), true=truth.selection.true)
    return excluded


def _should_broadcast(data: Scan, truth: Scan) -> bool:
    # A shuffle also finds repeats among unmatched keys, and costs nothing when all is small.
    return truth.size <= _LARGEST_BROADCAST < data.size


def _run(
    graph: Graph, scans: list[Scan], joined: list[TaskRef], sent: list[TaskRef]
) -> tuple[_Outcome, list[Any]]:
    outcomes = graph.merge("merge", [graph.pick("outcome", each, 0) for each in joined + sent])
    kept = [graph.pick("joined", each, 1) for each in joined]
    in_order = not all(scan.portable for scan in scans)
    (outcome,), handles = scans[0].runner.persist(graph, [outcomes], kept, in_order)
    return outcome, handles


def _gather(batches: Iterator[Batch]) -> tuple[list[Rows], int]:
    """The rows that have keys, and the count of all."""
    found = [(keyed_rows(batch), batch.rows) for batch in batches]
    return [rows for rows, _ in found], sum(count for _, count in found)


def _as_batches(joined: list[Rows], preds: int, number: int) -> list[Batch]:
    batches, row = [], 0
    for rows in filter(len, joined):
        batch = rows.to_batch(preds, "the joined rows")
        batches.append(replace(batch, stream=number, first_row=row))
        row += len(rows)
    return batches


def _broadcast(data: Scan, truth: Scan) -> tuple[_Outcome, list[Any]]:
    runner, reading, graph = data.runner, Graph(), Graph()
    runner.expect_to_hold(data.size * (truth.rows or 1) // (data.rows or 1))
    with runner.stage("Joining", data.rows and truth.rows and data.rows + truth.rows) as meter:
        read = truth.read_all(reading, "read-truth", meter, _gather)
        parts = runner.compute(reading, read, not truth.portable)
        found = [rows for part, _ in parts for rows in part]
        if not found:
            raise InputError("true_data has no rows.")
        table = Truth(Rows.concat(found))
        shared = graph.share("truth", table)
        data.passes += 1
        joined = [
            data.read(graph, "look-up-truth", part, meter, _look_up, shared, number)
            for number, part in enumerate(data.parts)
        ]
        outcome, handles = _run(graph, [data], joined, [])
    table.refuse_repeated_matches(np.concatenate(outcome.hits))
    return replace(outcome, true_rows=sum(count for _, count in parts)), handles


def _look_up(batches: Iterator[Batch], truth: Truth, number: int) -> tuple[_Outcome, list[Batch]]:
    joined, hits = [], [np.empty(0, np.int64)]
    matched = keyed = read = preds = 0
    for batch in batches:
        rows = keyed_rows(batch)
        labelled, codes = truth.look_up(rows)
        joined.append(labelled)
        hits.append(codes)
        matched, keyed, read = matched + len(codes), keyed + len(rows), read + batch.rows
        preds = len(batch.pred)
        if matched > len(truth.rows):  # Some key repeats: stop before memory fills.
            truth.refuse_repeated_matches(np.concatenate(hits))
    outcome = _Outcome((matched,), keyed - matched, read - keyed, hits=(np.concatenate(hits),))
    return outcome, _as_batches(joined, preds, number)


def _shuffle(data: Scan, truth: Scan) -> tuple[_Outcome, list[Any]]:
    runner, graph = data.runner, Graph()
    runner.expect_to_hold(data.size + truth.size)
    rows = data.rows and truth.rows and 2 * data.rows + truth.rows
    part_bytes = piece_size(data.size + truth.size, runner.largest_part, FEWEST_SENDERS)
    for scan in (data, truth):
        scan.group(part_bytes, strict=True)
    senders, keys = len(data.parts) + len(truth.parts), len(data.selection.keys)
    shuffle = Shuffle.plan(senders, part_bytes, keys, detach=runner.client is not None)
    with runner.stage("Joining", rows) as meter:
        sent = data.read_all(graph, "read-data", meter, _send, shuffle, _DATA)
        sent += truth.read_all(graph, "read-truth", meter, _send, shuffle, _TRUTH)
        inboxes = shuffle.route(graph, "send-rows", [graph.pick("rows", each, 1) for each in sent])
        joined = [
            graph.add("join", _match, len(data.selection.pred), number, meter, *inbox)
            for number, inbox in enumerate(inboxes)
        ]
        return _run(graph, [data, truth], joined, sent)


def _send(batches: Iterator[Batch], shuffle: Shuffle, side: str) -> tuple[_Outcome, list[Parcel]]:
    found, read = _gather(batches)
    missing = read - sum(map(len, found))
    tables = [(side, Rows.concat(found))] if found else []
    del found
    outcome = _Outcome(true_rows=read) if side == _TRUTH else _Outcome(missing_keys=missing)
    return outcome, shuffle.parcels(tables)


def _match(preds: int, number: int, meter: Meter, *parcels: Parcel) -> tuple[_Outcome, list[Batch]]:
    joined, keyed = [], 0
    sides = buckets_of(parcels, _DATA), buckets_of(parcels, _TRUTH)
    for rows, true_rows in zip(*sides, strict=False):  # A side without rows has no buckets.
        joined.append(Truth(true_rows).match_all(rows))
        keyed += len(rows)
        meter(len(rows))
    matched = sum(map(len, joined))
    return _Outcome((matched,), keyed - matched), _as_batches(joined, preds, number)
