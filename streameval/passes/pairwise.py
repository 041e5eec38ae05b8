"""Count the contingency table of every pair of labelings.

All the tables are counted in one pass if they fit in a task together. If they do not, the input is
read once for each group of tables that does fit, and only those tables' columns are decoded.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement

from streameval.data.batch import Batch
from streameval.data.vocabulary import Vocabulary
from streameval.errors import InputError
from streameval.execution.folds import Fold
from streameval.execution.scan import Scan
from streameval.execution.tasks import group_pieces
from streameval.inputs.dataset import piece_size
from streameval.limits import limits
from streameval.passes.counting import FirstPass, first_pass
from streameval.passes.plan import Plan
from streameval.statistics.contingency import exact_sum
from streameval.statistics.policy import Policy
from streameval.statistics.summary import Kind, Statistic
from streameval.statistics.table_statistics import TableStatistics

Pair = tuple[str, str]
_DENSE_CELL_BYTES, _HASHED_CELL_BYTES, _EMPTY_TABLE_BYTES = 12, 80, 12_000
# So few tables can be partitioned together. Each one sends its own copy of two columns.
_FEW_TABLES = 10
_USUAL_TASKS = 12  # Fewer than for `evaluate`, because each task starts and merges every table.


def count_pairwise(scan: Scan, plan: Plan) -> Iterator[tuple[Pair, TableStatistics]]:
    """Yield each unordered pair of the plan's labelings, and each labeling with itself."""
    names = plan.spec.pred
    pairs = list(combinations_with_replacement(names, 2))
    size = piece_size(scan.data.size, 2 * limits().task_bytes, _USUAL_TASKS)
    scan = replace(scan, tasks=group_pieces(scan.data.pieces, size, split=False))
    if not (scan.data.repeatable and scan.data.portable):  # A stream allows no second attempt.
        yield from _tables(_count(scan, plan, pairs), pairs)
        return
    if len(pairs) <= _FEW_TABLES:
        share = limits().task_bytes // len(pairs)
        dense = min(limits().dense_cells, share // _DENSE_CELL_BYTES)
        hashed = min(limits().table_cells, share // _HASHED_CELL_BYTES)
        with replace(limits(), dense_cells=dense, table_cells=hashed).applied():
            first = _count(scan, plan, pairs)
        yield from _tables(first, pairs)
        return
    # Each batch costs some Python calls for every table, so batches are larger if memory allows.
    usual = limits().batch_bytes
    batch_bytes = max(usual, min(2 * usual, limits().task_bytes // 8))
    try:
        with replace(limits(), batch_bytes=batch_bytes).applied():
            # The guard bounds the tables. `keep_tables` skips the estimate of their size.
            first = _count(scan, replace(plan, keep_tables=True), pairs, {"guard": _Guard(names)})
    except _TooManyCellsError:
        pass
    else:
        yield from _tables(first, pairs)
        return
    # Missing and noise labels take one place in a table, whatever becomes of their rows later.
    plain = Plan.of(replace(plan.spec, policy=Policy()), ())
    alone = _count(scan, plain, [(None, name) for name in names])
    clusters = {each.pred: own.whole().profile.cells.count for each, own in alone.totals.items()}
    rows = next(iter(alone.totals.values())).rows
    for group in _groups_that_fit(names, clusters, rows):
        yield from _tables(_count(alone.scan, plan, group), group)


def _count(
    scan: Scan,
    plan: Plan,
    pairs: Sequence[tuple[str | None, str]],
    folds: Mapping[str, Fold] | None = None,
) -> FirstPass:
    used = {name for pair in pairs for name in pair}
    selection = replace(scan.data.selection, pred=tuple(n for n in plan.spec.pred if n in used))
    scan = replace(scan, data=replace(scan.data, selection=selection))
    tables = tuple(Statistic((), pair, Kind.TABLE) for pair in pairs)
    first = first_pass(scan, replace(plan, statistics=tables), folds)
    if not next(iter(first.totals.values())).rows:
        raise InputError("The input has no rows to score.")
    return first


def _tables(first: FirstPass, pairs: Sequence[Pair]) -> Iterator[tuple[Pair, TableStatistics]]:
    for pair in pairs:
        yield pair, first.totals[Statistic((), pair, Kind.TABLE)].whole()


def _table_bytes(cells: int, rows: int) -> int:
    """About the memory of a table with this many possible cells."""
    if cells <= min(limits().dense_cells, 64 * rows):
        return _EMPTY_TABLE_BYTES + _DENSE_CELL_BYTES * cells
    return _EMPTY_TABLE_BYTES + _HASHED_CELL_BYTES * min(cells, rows)


def _groups_that_fit(
    names: Sequence[str], clusters: Mapping[str, int], rows: int
) -> Iterator[list[Pair]]:
    """A table that is too large by itself is a group of one, and ``first_pass`` partitions it."""
    group: list[Pair] = []
    held = 0
    for left, right in combinations_with_replacement(names, 2):
        size = _table_bytes(clusters[left] * clusters[right], rows)
        if group and held + size > limits().task_bytes:
            yield group
            group, held = [], 0
        group.append((left, right))
        held += size
    yield group


class _TooManyCellsError(Exception):
    pass


@dataclass
class _LabelsSeen:
    vocabularies: dict[str, Vocabulary] = field(default_factory=dict)
    rows: int = 0

    def check(self) -> None:
        pairs = combinations_with_replacement(map(len, self.vocabularies.values()), 2)
        if sum(_table_bytes(a * b, self.rows) for a, b in pairs) > limits().task_bytes:
            # A worker logs this message.
            raise _TooManyCellsError("streameval will count these tables a group at a time.")

    def __add__(self, other: _LabelsSeen) -> _LabelsSeen:
        both = _LabelsSeen(rows=self.rows + other.rows)
        for name, own in self.vocabularies.items():
            both.vocabularies[name] = Vocabulary(own.labels)
            both.vocabularies[name].add(other.vocabularies[name].labels)
        both.check()
        return both


@dataclass(frozen=True)
class _Guard:
    """A fold that stops the pass when the labels so far would make the tables too large."""

    names: tuple[str, ...]

    def start(self) -> _LabelsSeen:
        return _LabelsSeen({name: Vocabulary() for name in self.names})

    def add(self, seen: _LabelsSeen, batch: Batch) -> None:
        for name, vocabulary in seen.vocabularies.items():
            vocabulary.lookup(batch.labels[name])
        seen.rows += batch.rows if batch.counts is None else exact_sum(batch.counts)
        seen.check()
