"""Foresee how large the first pass's statistics will grow."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from streameval.data.batch import Batch
from streameval.data.rows import Rows
from streameval.errors import InputError
from streameval.execution.graph import Graph
from streameval.execution.scan import Scan
from streameval.limits import MB, limits
from streameval.statistics.summary import Statistic

_PROBE_ROWS = 1 << 17
_LIBRARY_BYTES = 300 * MB
_OVERHEAD_PER_CLUSTER = 160  # Bytes for its label, its cell, and their hash tables.


def expected_cells(scan: Scan, tables: Sequence[Statistic]) -> float:
    """A guess at the size of the largest of these tables."""
    rows = scan.rows or scan.data.size / 16
    # A look at a Dask collection of unknown length might compute all of it.
    if rows < limits().table_cells / 2 or (scan.data.upstreams and not scan.rows):
        return 0
    graph = Graph()
    with scan.runner.stage("Looking", None) as meter:
        task = scan.tasks[len(scan.tasks) // 2]
        look = scan.read(graph, "probe", task, meter, _extrapolate_cells, tables, rows)
        return float(scan.runner.compute(graph, [look])[0])


def _extrapolate_cells(batches: Iterator[Batch], tables: Sequence[Statistic], rows: float) -> float:
    """Judge by how much each table's growth slows over the first rows."""
    seen: list[Batch] = []
    for batch in batches:
        seen.append(batch)
        if sum(each.rows for each in seen) >= _PROBE_ROWS:
            break
    guesses = [0.0]
    for table in tables if seen else ():
        columns = [table.cell_columns(batch) for batch in seen]
        if math.prod(len(column.labels) for column in columns[0].values()) < seen[0].rows:
            continue  # Small dictionaries of labels bound the table.
        parts = [Rows({name: c.per_row() for name, c in each.items()}) for each in columns]
        cells = Rows.concat(parts)[:_PROBE_ROWS]
        half = len(cells) // 2 + 1
        early, late = len(cells[:half].combined()), len(cells.combined())
        # Among D equally likely cells, the second half brings early * (1 - early / D) new ones.
        saturated = early**2 / (2 * early - late) if late < 2 * early else math.inf
        guesses.append(min(saturated, late + (late - early) / half * rows))
    return max(guesses)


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
