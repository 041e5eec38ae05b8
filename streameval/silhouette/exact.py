"""The passes of the exact silhouette."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streameval.data.batch import Batch
from streameval.data.rows import Rows
from streameval.execution.folds import run_fold
from streameval.execution.graph import Graph, merge_states
from streameval.execution.progress import Meter
from streameval.execution.scan import Scan, enlarged_batches
from streameval.kernels.compile import Array
from streameval.limits import limits
from streameval.silhouette.blocks import QueryBlock
from streameval.silhouette.linear import from_moments
from streameval.silhouette.shapes import ShapeSums, worst_shapes, worth_measuring
from streameval.silhouette.values import Scored
from streameval.statistics.clustering import Clustering

_FEWEST_BLOCKS = 16
_TASKS_PER_WAVE = 4096

# Takes each row's values, by predicted column, with the rows' place in the input. What it returns
# comes back to the client.
Sink: TypeAlias = Callable[[tuple[int, int], Batch, dict[str, Scored]], Any]


def _tally(
    place: tuple[int, int],
    batch: Batch,
    scored: dict[str, Scored],
    clusters: dict[str, int],
    sink: Sink | None,
) -> dict[Any, Any]:
    sums = {c: np.bincount(scored[c].codes, scored[c].values, clusters[c]) for c in scored}
    emitted = None if sink is None else sink(place, batch, scored)
    return {"sums": sums, "emitted": [] if emitted is None else [(place, emitted)]}


def _cluster_counts(clusterings: Sequence[Clustering]) -> dict[str, int]:
    return {each.membership.column: len(each.centroids) for each in clusterings}


@dataclass(frozen=True)
class _LinearPass:
    clusterings: Sequence[Clustering]
    distance: str
    sink: Sink | None

    def start(self) -> dict[Any, Any]:
        sums = {
            column: np.zeros(count) for column, count in _cluster_counts(self.clusterings).items()
        }
        return {"sums": sums, "emitted": []}

    def add(self, state: dict[Any, Any], batch: Batch) -> None:
        named = self.sink is not None
        scored = {
            c.membership.column: from_moments(c, batch, self.distance, named)
            for c in self.clusterings
        }
        place = batch.stream, batch.first_row
        found = _tally(place, batch, scored, _cluster_counts(self.clusterings), self.sink)
        state |= merge_states(state, found)


def linear_sums(
    scan: Scan, clusterings: Sequence[Clustering], distance: str, sink: Sink | None
) -> dict[Any, Any]:
    """Return each column's "sums" of silhouettes by cluster, and what the sink "emitted"."""
    with scan.stage("Silhouette") as meter:
        fold = _LinearPass(clusterings, distance, sink)
        return dict(scan.fold("silhouette", meter, {"sums": fold})["sums"])


def measure_shapes(scan: Scan, clusterings: Sequence[Clustering]) -> list[Array]:
    """Tighten each cluster's bounds: one pass, or more where the covariances do not fit at once."""
    shapes = [worst_shapes(each.centroids) for each in clusterings]
    groups = [worth_measuring(each.centroids) for each in clusterings]
    for turn in range(max(map(len, groups))):
        folds = {
            index: ShapeSums(clusterings[index], chosen[turn])
            for index, chosen in enumerate(groups)
            if turn < len(chosen)
        }
        with scan.stage("Cluster shapes") as meter:
            for index, sums in scan.fold("measure-shapes", meter, folds).items():
                shapes[index][folds[index].chosen] = folds[index].shapes(sums)
    return shapes


class _Span(NamedTuple):
    """Some of the rows that one task reads."""

    task: int
    start: int
    stop: int


def blocked_sums(
    scan: Scan, clusterings: Sequence[Clustering], distance: str, sink: Sink | None
) -> dict[Any, Any]:
    """As ``linear_sums``. Blocks of rows are scored against all rows, a bounded wave at a time."""
    rows, block_bytes = scan.rows or 0, limits().block_bytes
    row_bytes = 8 * (clusterings[0].centroids.width + len(scan.data.selection.labels))
    if not scan.in_memory and rows * row_bytes <= 2 * limits().task_bytes:
        scan = scan.held()
    manhattan = distance == "manhattan"
    shapes = (
        [worst_shapes(c.centroids) for c in clusterings]
        if manhattan
        else measure_shapes(scan, clusterings)
    )
    step = max(min(rows // _FEWEST_BLOCKS, block_bytes // row_bytes), 256)
    waiting = deque(
        _Span(number, start, min(start + step, task.rows or 0))
        for number, task in enumerate(scan.tasks)
        for start in range(0, task.rows or 0, step)
    )
    wave_size = max(min(limits().wave_bytes // block_bytes, _TASKS_PER_WAVE // len(scan.tasks)), 1)
    scan.count_pass()  # Together, the blocks read every row once.
    total = _LinearPass(clusterings, distance, sink).start()
    with scan.stage("Silhouette") as meter:
        plan = _BlockPlan(clusterings, shapes, manhattan, replace(meter, scale=1 / rows), sink)
        while waiting:
            wave = [waiting.popleft() for _ in range(min(wave_size, len(waiting)))]
            for span, (done, found) in zip(wave, _run_wave(scan, plan, wave, meter), strict=True):
                total = merge_states(total, found)
                if span.start + done < span.stop:  # Its candidates did not all fit.
                    rest = range(span.start + done, span.stop, done)
                    waiting += (_Span(span.task, at, min(at + done, span.stop)) for at in rest)
    return total


@dataclass(frozen=True)
class _BlockPlan:
    clusterings: Sequence[Clustering]
    shapes: Sequence[Array]
    manhattan: bool
    heartbeat: Meter
    sink: Sink | None


def _run_wave(scan: Scan, plan: _BlockPlan, wave: list[_Span], meter: Meter) -> list[Any]:
    graph, quiet = Graph(), replace(meter, scale=0.0)
    shared = graph.add_constant("clusters", plan)
    results = []
    for span in wave:
        task = replace(scan.tasks[span.task], in_order=True)  # Blocks go by position.
        loaded = scan.read(graph, "bound-block", task, quiet, _load_block, shared, span)
        block = graph.pick("block", loaded, 0)
        sums = scan.read_all(graph, "sum-distances", quiet, _sum_distances, block, scan.in_memory)
        results.append(
            graph.add("score-block", _score_block, shared, span, loaded, graph.merge("merge", sums))
        )
    return scan.runner.compute(graph, results, not scan.data.portable)


def _load_block(
    batches: Iterator[Batch], plan: _BlockPlan, span: _Span
) -> tuple[QueryBlock, Batch]:
    found, row = [], 0
    for batch in batches:
        inside = np.arange(max(span.start - row, 0), min(span.stop - row, batch.rows))
        if len(inside):
            found.append(Rows.of(batch.take(inside)))
        row += batch.rows
    batch = Rows.concat(found).to_batch(batch.origin)
    block = QueryBlock.of(batch, plan.clusterings, plan.shapes, plan.manhattan, plan.heartbeat)
    return block, replace(batch, features=None)


def _sum_distances(batches: Iterator[Batch], block: QueryBlock, large: bool) -> Any:
    return run_fold(batches if large else enlarged_batches(batches), block)


def _score_block(
    plan: _BlockPlan, span: _Span, loaded: tuple[QueryBlock, Batch], sums: Any
) -> tuple[int, Any]:
    block, batch = loaded
    clusters = _cluster_counts(plan.clusterings)
    return len(block), _tally(span[:2], batch, block.scored(sums), clusters, plan.sink)
