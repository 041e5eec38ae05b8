"""The passes of the exact silhouette."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streameval.data.batch import Batch
from streameval.data.rows import Rows
from streameval.execution.duration import warn_if_long
from streameval.execution.folds import run_fold
from streameval.execution.graph import Graph, merge_states
from streameval.execution.progress import Meter
from streameval.execution.scan import Scan, enlarged_batches
from streameval.limits import limits
from streameval.silhouette.blocks import QueryBlock
from streameval.silhouette.linear import from_moments
from streameval.silhouette.shape_passes import measure_shapes
from streameval.silhouette.shapes import Shapes
from streameval.silhouette.values import Scored, weights_of
from streameval.silhouette.work import is_held, least_work, linear_work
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
    sums = {}
    for column, found in scored.items():
        weights = weights_of(batch, found.rows)
        values = found.values if weights is None else found.values * weights
        sums[column] = np.bincount(found.codes, values, clusters[column])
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
        scored = {
            c.membership.column: from_moments(c, batch, self.distance) for c in self.clusterings
        }
        place = batch.stream, batch.first_row
        found = _tally(place, batch, scored, _cluster_counts(self.clusterings), self.sink)
        state |= merge_states(state, found)


def _warn_if_long(scan: Scan, work: float, sink: Sink | None) -> bool:
    remedy = "silhouette='sampled' (--silhouette sampled) gives a quick estimate with an interval"
    remedy += "." if sink is None else ", but not each row's value."
    return warn_if_long(scan.runner, work, "The exact silhouette", remedy)


def linear_sums(
    scan: Scan, clusterings: Sequence[Clustering], distance: str, sink: Sink | None
) -> dict[Any, Any]:
    """Return each column's "sums" of silhouettes by cluster, and what the sink "emitted"."""
    _warn_if_long(scan, linear_work([c.centroids for c in clusterings], scan.rows or 0), sink)
    with scan.stage("Silhouette") as meter:
        fold = _LinearPass(clusterings, distance, sink)
        return dict(scan.fold("silhouette", meter, {"sums": fold})["sums"])


class _Span(NamedTuple):
    """Some of the rows that one task reads."""

    task: int
    start: int
    stop: int


def blocked_sums(
    scan: Scan, clusterings: Sequence[Clustering], distance: str, sink: Sink | None
) -> dict[Any, Any]:
    """As ``linear_sums``. Blocks of rows are scored against all rows, a bounded wave at a time."""
    rows, centroids = scan.rows or 0, [each.centroids for each in clusterings]
    warned = _warn_if_long(scan, least_work(centroids, rows, rows), sink)
    columns = centroids[0].width + len(scan.data.selection.labels)
    if not scan.in_memory and is_held(rows, columns):
        scan = scan.held()
    shapes = None if distance == "manhattan" else measure_shapes(scan, clusterings)
    step = max(min(rows // _FEWEST_BLOCKS, limits().block_bytes // (8 * columns)), 256)
    waiting: deque[_Span] = deque()
    for number, task in enumerate(scan.tasks):
        cuts = np.linspace(0, task.rows or 0, math.ceil((task.rows or 0) / step) + 1, dtype=int)
        waiting += (_Span(number, *span) for span in pairwise(cuts.tolist()))
    wave_size = min(limits().wave_bytes // limits().block_bytes, _TASKS_PER_WAVE // len(scan.tasks))
    scan.count_pass()  # Together, the blocks read every row once.
    total = _LinearPass(clusterings, distance, sink).start()
    scored, work = 0, 0.0
    with scan.stage("Silhouette") as meter:
        plan = _BlockPlan(clusterings, shapes, replace(meter, scale=1 / rows), sink)
        while waiting:
            wave = [waiting.popleft() for _ in range(min(max(wave_size, 1), len(waiting)))]
            results = _run_wave(scan, plan, wave, meter)
            for span, (done, work_per_row, found) in zip(wave, results, strict=True):
                total = merge_states(total, found)
                scored, work = scored + done, work + work_per_row * rows
                if span.start + done < span.stop:  # Its candidates did not all fit.
                    rest = range(span.start + done, span.stop, done)
                    waiting += (_Span(span.task, at, min(at + done, span.stop)) for at in rest)
            # The bounds may rule out far less than usual, as they do under random labels.
            warned = warned or _warn_if_long(scan, work / scored * (rows - scored), sink)
    return total


@dataclass(frozen=True)
class _BlockPlan:
    clusterings: Sequence[Clustering]
    shapes: Sequence[Shapes] | None  # None for Manhattan distance.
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
    block = QueryBlock.of(batch, plan.clusterings, plan.shapes, plan.heartbeat)
    return block, replace(batch, features=None)


def _sum_distances(batches: Iterator[Batch], block: QueryBlock, large: bool) -> Any:
    return run_fold(batches if large else enlarged_batches(batches), block)


def _score_block(
    plan: _BlockPlan, span: _Span, loaded: tuple[QueryBlock, Batch], sums: Any
) -> tuple[int, float, Any]:
    block, batch = loaded
    clusters = _cluster_counts(plan.clusterings)
    found = _tally(span[:2], batch, block.scored(sums), clusters, plan.sink)
    return len(block), block.work_per_row, found
