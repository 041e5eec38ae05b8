"""Foresee how large the first pass's statistics will grow."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from streameval.data.batch import Batch
from streameval.data.rows import Rows
from streameval.errors import InputError
from streameval.execution.graph import Graph
from streameval.execution.scan import Scan
from streameval.inputs.dataset import DataSet
from streameval.limits import MB, limits
from streameval.passes.small_slices import most_rows_of_a_slice
from streameval.statistics.contingency import groups_in
from streameval.statistics.summary import Statistic

_PROBE_ROWS = 1 << 17
_HASHED_CELL_BYTES = 72
_LIBRARY_BYTES = 300 * MB
_OVERHEAD_PER_CLUSTER = 160  # Bytes for its label, its cell, and their hash tables.


class Outlook(NamedTuple):
    """What the first rows suggest."""

    cells: dict[Statistic, float]  # The hashed cells of each table.
    rows: float
    small_slices: bool = False  # Whether each slice can be counted in one task.

    def too_large(self) -> list[Statistic]:
        """The tables to partition, so that the others fit with as much again to spare."""
        tables = sorted(self.cells, key=self.cells.__getitem__)
        sums = accumulate(self.cells[table] for table in tables)
        sizes = dict(zip(tables, sums, strict=True))
        return [
            table
            for table, cells in self.cells.items()
            if not _fit(cells, sizes[table]) or self._quicker_by_slice(table)
        ]

    def _quicker_by_slice(self, table: Statistic) -> bool:
        """Where a cell has few rows, sending the rows costs less than merging hashed tables."""
        return bool(table.group) and self.small_slices and self.rows < 16 * self.cells[table]


def _fit(largest: float, together: float) -> bool:
    room = limits().table_bytes / _HASHED_CELL_BYTES
    return largest < limits().table_cells / 2 and together < room / 2


def labels_of(data: DataSet) -> DataSet:
    return replace(data, selection=replace(data.selection, features=()))


def look_ahead(scan: Scan, tables: Sequence[Statistic]) -> Outlook:
    rows = scan.rows or scan.data.size / 16
    # A look at a Dask collection of unknown length might compute all of it.
    if _fit(rows, rows * len(tables)) or (scan.data.upstreams and not scan.rows):
        return Outlook(dict.fromkeys(tables, 0), rows)
    graph, scan = Graph(), replace(scan, data=labels_of(scan.data))
    with scan.runner.stage("Looking", None) as meter:
        task = scan.tasks[len(scan.tasks) // 2]
        look = scan.read(graph, "probe", task, meter, _extrapolate, tables, rows)
        outlook: Outlook = scan.runner.compute(graph, [look])[0]
    return outlook


def _extrapolate(batches: Iterator[Batch], tables: Sequence[Statistic], rows: float) -> Outlook:
    seen: list[Batch] = []
    for batch in batches:
        seen.append(batch)
        if sum(each.rows for each in seen) >= _PROBE_ROWS:
            break
    guesses, largest = dict.fromkeys(tables, 0.0), math.inf
    for table in tables if seen else ():
        columns = [table.cell_columns(batch) for batch in seen]
        possible = math.prod(len(column.labels) for column in columns[0].values())
        if possible < min(seen[0].rows, limits().dense_cells):
            continue  # Small dictionaries of labels bound the table.
        parts = [Rows({name: c.per_row() for name, c in each.items()}) for each in columns]
        cells = Rows.concat(parts)[:_PROBE_ROWS]
        if _stays_dense(cells):
            continue
        guesses[table] = _extrapolate_cells(cells, rows)
        if table.group:
            sizes = cells.select(groups_in(cells)).combined().weights
            largest = rows * sizes.max() / len(cells)
    return Outlook(guesses, rows, largest < most_rows_of_a_slice() / 2)


def _stays_dense(cells: Rows) -> bool:
    """Whether the labels are few, and repeat so often that these rows have shown nearly all."""
    counts = [len(cells.group([name])[1]) for name in cells.labels]
    return 8 * max(counts) < len(cells) and math.prod(counts) <= limits().dense_cells


def _extrapolate_cells(cells: Rows, rows: float) -> float:
    """Judge by how much the table's growth slows over these first rows."""
    half = len(cells) // 2 + 1
    early, late = len(cells[:half].combined()), len(cells.combined())
    # Among D equally likely cells, the second half brings early * (1 - early / D) new ones.
    saturated = early**2 / (2 * early - late) if late < 2 * early else math.inf
    return min(saturated, late + (late - early) / half * rows)


@dataclass(frozen=True)
class CentroidMemory:
    """What the moments need under a memory limit. Unlike a table, they cannot be partitioned."""

    limit: int
    copies: int  # How many tasks' moments can be alive at once, running or waiting to merge.
    rows: float

    @classmethod
    def of(cls, scan: Scan) -> CentroidMemory | None:
        limit = limits().memory_bytes
        if limit is None or not (scan.data.portable and scan.data.selection.features):
            return None
        return cls(limit, min(scan.runner.threads + 3, len(scan.tasks)), scan.rows or math.inf)

    def _held(self, clusters: Sequence[int], width: int) -> int:
        """The tasks' moments, their merge, and the sorted copy that is scored."""
        held = sum(min(self.copies * count, self.rows) + 2 * count for count in clusters)
        return int(held * (16 * width + _OVERHEAD_PER_CLUSTER))

    def fits(self, clusters: Sequence[int], width: int) -> bool:
        # A limit that leaves no room beside the libraries has had its own warning.
        return self._held(clusters, width) <= max(self.limit - _LIBRARY_BYTES, self.limit / 4)

    def refusal(self, clusters: Sequence[int], width: int) -> InputError:
        needed = (self._held(clusters, width) + _LIBRARY_BYTES) / 1e9
        return InputError(
            f"The centroids of {sum(clusters):,} clusters with {width:,} features need about "
            f"{math.ceil(10 * needed) / 10:g} GB, which is over the memory limit. Raise "
            "memory_limit (--memory-limit), or leave out the features."
        )
