"""The first pass: count the labels and sum the moments.

A table that fits is merged up a tree. One that does not is partitioned by hash and reduced where it
lies. A look at the first rows decides which, and a table that outgrows the guess starts again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from streameval.data.batch import Batch
from streameval.data.rows import Rows
from streameval.errors import InputError, warn, warn_of
from streameval.execution.fingerprint import Witnessing
from streameval.execution.folds import Fold, Notices
from streameval.execution.graph import Graph
from streameval.execution.scan import Scan
from streameval.passes.partitioned import count_partitioned
from streameval.statistics.marginals import Census, Depth, take_census
from streameval.statistics.summary import Summary, SummarySpec, truth_of

MOST_CELLS = 1 << 22  # In a table that one task holds.
_PROBE_ROWS = 1 << 17


class _OverflowError(Exception):
    """The contingency table is too large to merge in one place; streameval will partition it."""


@dataclass
class FirstPass:
    summary: Summary  # Its tables are empty if they were partitioned.
    censuses: list[Census]
    clusters: list[list[Any]]  # For each column, in detail: handles on rows of its clusters.
    states: dict[Any, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Summarize:
    spec: SummarySpec
    most_cells: float = math.inf

    def start(self) -> Summary:
        return Summary(self.spec)

    def add(self, summary: Summary, batch: Batch) -> None:
        summary.add(batch)
        self.check({"summary": summary})

    def check(self, states: dict[Any, Any]) -> None:
        if any(table.hashed_cells > self.most_cells for table in states["summary"].tables):
            raise _OverflowError(_OverflowError.__doc__)


@dataclass(frozen=True)
class _SumFeatures(Summarize):
    def add(self, summary: Summary, batch: Batch) -> None:
        summary.add(batch, count=False)


def first_pass(
    scan: Scan, spec: SummarySpec, depth: Depth, folds: Mapping[Any, Fold], keep_table: bool = False
) -> FirstPass:
    """``keep_table`` says that the caller needs the whole table, and not only its census."""
    folds = {**folds, "witnesses": Witnessing(scan.layout.computed), "notices": Notices()}
    can_restart = scan.repeatable and scan.portable
    found = None
    if keep_table or not can_restart or _expected_cells(scan) <= MOST_CELLS / 2:
        summarize = Summarize(
            spec, MOST_CELLS * (8 if keep_table else 1) if can_restart else math.inf
        )
        try:
            found = _count_in_one_place(scan, summarize, depth, folds)
        except _OverflowError:
            if keep_table:
                raise InputError(
                    f"The contingency table has over {summarize.most_cells:,} cells, too many to "
                    "gather on the client. Score the data without saving its state."
                ) from None
    if found is None:
        folds = {**folds, "summary": _SumFeatures(spec)}
        states, censuses, clusters = count_partitioned(scan, spec, depth, folds)
        found = FirstPass(states["summary"], censuses, clusters, states)
    totals = {census.tally.labelled + census.tally.missing for census in found.censuses}
    if len(totals | {sum(w.rows for w in found.states["witnesses"]), scan.rows} - {None}) > 1:
        raise RuntimeError(f"The tables hold {totals} rows of {scan.rows}: a fault in streameval.")
    scan.expect(found.states["witnesses"])
    warn_of(found.states["notices"])
    for message in dict.fromkeys(
        spellings.measurements_note(side, census.tally.scored)
        for census in found.censuses
        for side, spellings in zip(("true", "predicted"), census.spellings, strict=True)
    ):
        if message:
            warn(message)
    return found


def _count_in_one_place(
    scan: Scan, summarize: Summarize, depth: Depth, folds: Mapping[Any, Fold]
) -> FirstPass:
    with scan.runner.stage("Counting", scan.rows) as meter:
        states = scan.fold("summarize", meter, {"summary": summarize, **folds}, summarize.check)
    summary: Summary = states["summary"]
    found = [take_census(table.cells(), summary.spec.policy, depth) for table in summary.tables]
    return FirstPass(
        summary, [census for census, _ in found], [[rows] for _, rows in found], states
    )


def _expected_cells(scan: Scan) -> float:
    rows = scan.rows or scan.size / 16
    if rows <= MOST_CELLS / 2 or (scan.layout.upstream and not scan.rows):  # A look may be dear.
        return 0
    graph = Graph()
    with scan.runner.stage("Looking", None) as meter:
        part = scan.parts[len(scan.parts) // 2]
        look = scan.read(graph, "probe", part, meter, _extrapolate_cells, rows)
        return float(scan.runner.compute(graph, [look])[0])


def _extrapolate_cells(batches: Iterator[Batch], rows: float) -> float:
    """Guess the largest table's final size from how its growth slows over the first rows."""
    found: list[Rows] = []
    for batch in batches:
        columns = truth_of(batch), *batch.pred
        if len(columns[0].labels) * max(len(each.labels) for each in batch.pred) < batch.rows:
            return 0
        found.append(Rows(tuple(column.per_row() for column in columns)))
        if sum(map(len, found)) >= _PROBE_ROWS:
            break
    if not found:
        return 0
    true, *preds = Rows.concat(found)[:_PROBE_ROWS].labels
    half, guesses = len(true) // 2 + 1, []
    for pred in preds:
        early, late = (len(Rows((true, pred))[:stop].combined()) for stop in (half, len(true)))
        # Among D equally likely cells, the second half brings early * (1 - early / D) new ones.
        saturated = early**2 / (2 * early - late) if late < 2 * early else math.inf
        guesses.append(min(saturated, late + (late - early) / half * rows))
    return max(guesses)
