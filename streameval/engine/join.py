"""Attach true labels that lie in another data set, by key.

A small truth table is sent to every task. Otherwise both sides are shuffled by key. Either way the
matched rows are kept with Dask, so that later passes need not join again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from streameval.accumulators.rows import Rows
from streameval.accumulators.summary import Excluded
from streameval.accumulators.vocabulary import Vocabulary, pair_keys
from streameval.engine.graph import Graph
from streameval.engine.progress import Meter
from streameval.engine.scan import Scan
from streameval.engine.shuffle import Parcel, Shuffle, buckets_of
from streameval.errors import InputError, warn
from streameval.kernels.compile import Array
from streameval.sources.batch import Batch
from streameval.sources.labels import missing_label

LARGEST_BROADCAST = 32 << 20
_DATA, _TRUTH = "data", "true_data"


@dataclass(frozen=True)
class _Outcome:
    """What some tasks found. Lists have an entry for each task."""

    matched: list[int]
    unmatched: int = 0
    missing_keys: int = 0
    true_rows: int = 0
    hits: tuple[Array, ...] = ()  # The rows of a broadcast table that were matched.

    def __add__(self, other: _Outcome) -> _Outcome:
        return _Outcome(
            self.matched + other.matched,
            self.unmatched + other.unmatched,
            self.missing_keys + other.missing_keys,
            self.true_rows + other.true_rows,
            self.hits + other.hits,
        )


class _Truth:
    """True labels by key. A key's code is its row."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._columns = [Vocabulary(room=max(len(rows), 32)) for _ in rows.labels[:-1]]
        self._prefixes = [Vocabulary(room=max(len(rows), 32)) for _ in self._columns[1:]]
        _refuse_repeats(self.encode(rows, add=True), rows, len(self._columns), _TRUTH)

    def __reduce__(self) -> tuple[object, ...]:
        return _Truth, (self.rows,)

    def encode(self, rows: Rows, add: bool) -> Array:
        """An unknown key gets a code past the last row if ``add``, else -1."""
        look_up = Vocabulary.add if add else Vocabulary.find
        codes, *others = map(look_up, self._columns, rows.labels)
        for prefixes, other in zip(self._prefixes, others, strict=True):
            codes = look_up(prefixes, pair_keys(codes, other))
        return codes

    def attach(self, rows: Rows, codes: Array) -> Rows:
        """The matched rows, with their true labels in place of their keys."""
        rows = replace(rows, labels=rows.labels[len(self._columns) :])
        matched = np.flatnonzero((codes >= 0) & (codes < len(self.rows)))
        if len(matched) < len(rows):
            rows, codes = rows.take(matched), codes[matched]
        return replace(rows, labels=(*rows.labels, self.rows.labels[-1].take(codes)))


def _refuse_repeats(
    codes: Array, rows: Rows | None, keys: int, side: str, named_by: Rows | None = None
) -> None:
    """``rows`` has the key of each code, or ``named_by`` has it at the code."""
    seen = np.bincount(codes)
    if len(codes) and seen.max() > 1:
        code = int(seen.argmax())
        witness = (
            named_by[code : code + 1] if rows is None else rows.take(np.flatnonzero(codes == code))
        )  # type: ignore[index]
        key = tuple(labels[:1].to_list()[0] for labels in witness.labels[:keys])
        raise InputError(
            f"The key {key if keys > 1 else key[0]!r} is repeated in the {side}, so its rows "
            "cannot be paired. Join on columns that tell all rows apart."
        )


def _keyed(batch: Batch) -> Rows:
    """The batch's rows that have a whole key."""
    rows = Rows.of(batch)
    if all(column.first_missing is None for column in batch.keys):
        return rows
    present = np.ones(batch.rows, bool)
    for labels in rows.labels[: len(batch.keys)]:
        present[labels.find(missing_label())] = False
    return rows.take(np.flatnonzero(present))


def _gather(batches: Iterator[Batch]) -> tuple[list[Rows], int]:
    """The rows that have keys, and the count of all."""
    found = [(_keyed(batch), batch.rows) for batch in batches]
    return [rows for rows, _ in found], sum(count for _, count in found)


def _as_batches(joined: list[Rows], preds: int, number: int) -> list[Batch]:
    batches, row = [], 0
    for rows in joined:
        if len(rows):
            batches.append(
                replace(rows.to_batch(preds, "the joined rows"), stream=number, first_row=row)
            )
            row += len(rows)
    return batches


def join(data: Scan, truth: Scan) -> Excluded:
    """Make ``data`` a scan of the matched rows, with true labels."""
    graph = Graph()
    # A shuffle also finds repeats among unmatched keys, and costs nothing when all is small.
    broadcast = truth.size <= LARGEST_BROADCAST < data.size
    data.runner.expect_to_hold(
        min(data.size, data.size * (truth.rows or 1) // (data.rows or 1))
        if broadcast
        else data.size + truth.size
    )
    rows = data.rows and truth.rows and data.rows * (1 if broadcast else 2) + truth.rows
    with data.runner.stage("Joining", rows) as meter:
        plan = _plan_broadcast if broadcast else _plan_shuffle
        joined, outcomes, table = plan(graph, data, truth, meter)
        kept = [graph.pick("joined", each, 1) for each in joined]
        outcomes += [graph.pick("outcome", each, 0) for each in joined]
        in_order = not (data.portable and truth.portable)
        (outcome,), handles = data.runner.persist(
            graph, [graph.merge("merge", outcomes)], kept, in_order
        )
    if table is not None:
        _refuse_repeats(
            np.concatenate(outcome.hits), None, len(data.selection.keys), _DATA, table.rows
        )
        outcome += _Outcome([], true_rows=table.all_rows)
    return _conclude(data, truth, outcome, handles)


def _conclude(data: Scan, truth: Scan, outcome: _Outcome, handles: Sequence[Any]) -> Excluded:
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
            f"{matched:,} rows matched and are scored; {excluded.unmatched_pred:,} rows of the data "
            f"and {excluded.unmatched_true:,} of true_data are unmatched."
        )
    size = data.size * matched // (matched + outcome.unmatched)
    data.replace_with(handles, outcome.matched, size)
    data.selection = replace(data.selection, keys=(), true=truth.selection.true)
    return excluded


_Plan = tuple[list[TaskRef], list[TaskRef], "_Broadcast | None"]


class _Broadcast(_Truth):
    all_rows = 0


def _plan_broadcast(graph: Graph, data: Scan, truth: Scan, meter: Meter) -> _Plan:
    reading = Graph()
    parts = truth.runner.compute(
        reading, truth.read_all(reading, "read-truth", meter, _gather), not truth.portable
    )
    found = [rows for part, _ in parts for rows in part]
    if not found:
        raise InputError("true_data has no rows.")
    table = _Broadcast(Rows.concat(found))
    table.all_rows = sum(count for _, count in parts)
    shared = graph.share("truth", table)
    data.passes += 1
    joined = [
        data.read(graph, "look-up-truth", part, meter, _look_up, shared, number)
        for number, part in enumerate(data.parts)
    ]
    return joined, [], table


def _look_up(batches: Iterator[Batch], truth: _Truth, number: int) -> tuple[_Outcome, list[Batch]]:
    joined, hits = [], [np.empty(0, np.int64)]
    keyed = read = preds = 0
    for batch in batches:
        rows = _keyed(batch)
        codes = truth.encode(rows, add=False)
        joined.append(truth.attach(rows, codes))
        hits.append(codes[codes >= 0])
        keyed, read, preds = keyed + len(rows), read + batch.rows, len(batch.pred)
        if sum(map(len, hits)) > len(truth.rows):  # Some key repeats: stop before memory fills.
            _refuse_repeats(np.concatenate(hits), None, len(batch.keys), _DATA, truth.rows)
    matched = sum(map(len, joined))
    outcome = _Outcome([matched], keyed - matched, read - keyed, hits=(np.concatenate(hits),))
    return outcome, _as_batches(joined, preds, number)


def _plan_shuffle(graph: Graph, data: Scan, truth: Scan, meter: Meter) -> _Plan:
    part_bytes = max(min(data.runner.largest_part, (data.size + truth.size) // 8), 4 << 20)
    for scan in (data, truth):
        scan.group(part_bytes, strict=True)
    senders = len(data.parts) + len(truth.parts)
    shuffle = Shuffle(
        senders, part_bytes, len(data.selection.keys), detach=data.runner.client is not None
    )
    sent = data.read_all(graph, "read-data", meter, _send, shuffle, _DATA)
    sent += truth.read_all(graph, "read-truth", meter, _send, shuffle, _TRUTH)
    inboxes = shuffle.route(graph, "send-rows", [graph.pick("rows", each, 1) for each in sent])
    preds = len(data.selection.pred)
    joined = [
        graph.add("join", _match, preds, number, meter, *inbox)
        for number, inbox in enumerate(inboxes)
    ]
    return joined, [graph.pick("outcome", each, 0) for each in sent], None


def _send(batches: Iterator[Batch], shuffle: Shuffle, side: str) -> tuple[_Outcome, list[Parcel]]:
    found, read = _gather(batches)
    missing = read - sum(map(len, found))
    tables = [(side, Rows.concat(found))] if found else []
    del found
    outcome = _Outcome([], true_rows=read) if side == _TRUTH else _Outcome([], missing_keys=missing)
    return outcome, shuffle.parcels(iter(tables))


def _match(preds: int, number: int, meter: Meter, *parcels: Parcel) -> tuple[_Outcome, list[Batch]]:
    joined, keyed = [], 0
    for rows, true_rows in zip(
        buckets_of(parcels, _DATA), buckets_of(parcels, _TRUTH), strict=False
    ):
        truth = _Truth(true_rows)
        codes = truth.encode(rows, add=True)
        _refuse_repeats(codes, rows, len(true_rows.labels) - 1, _DATA)
        joined.append(truth.attach(rows, codes))
        keyed += len(rows)
        meter(len(rows))
    matched = sum(map(len, joined))
    return _Outcome([matched], keyed - matched), _as_batches(joined, preds, number)
