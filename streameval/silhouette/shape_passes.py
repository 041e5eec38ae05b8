"""The passes that measure the clusters' shapes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from streameval.execution.folds import Together, run_fold
from streameval.execution.graph import Graph
from streameval.execution.scan import Scan
from streameval.kernels.compile import Array
from streameval.limits import limits
from streameval.silhouette.shapes import ShapeGroup, Shapes, shape_groups
from streameval.silhouette.work import worth_pruning
from streameval.statistics.clustering import Clustering

# The groups of one pass, by their labeling's place and their own.
Wave: TypeAlias = dict[tuple[int, int], ShapeGroup]


def plan_shapes(clusterings: Sequence[Clustering], stored_rows: int) -> list[Wave]:
    """Gathered rows are held once, but every task holds all the covariances of its pass."""
    waves: list[Wave] = []
    for at, clustering in enumerate(clusterings):
        groups = (
            shape_groups(clustering, stored_rows) if worth_pruning(clustering.centroids) else []
        )
        for number, group in enumerate(groups):
            if not waves or not _fit([*waves[-1].values(), group]):
                waves.append({})
            waves[-1][at, number] = group
    return waves


def _fit(groups: Sequence[ShapeGroup]) -> bool:
    summed = sum(group.values for group in groups if not group.gathers)
    held = 8 * sum(group.values for group in groups)
    return summed <= limits().covariance_values and held <= 2 * limits().task_bytes


def measure_shapes(scan: Scan, clusterings: Sequence[Clustering]) -> list[Shapes]:
    measured: list[list[tuple[Array, Shapes]]] = [[] for _ in clusterings]
    for wave in plan_shapes(clusterings, scan.rows or 0):
        graph = Graph()
        folds = graph.add_constant("settings", Together(wave))
        with scan.stage("Cluster shapes") as meter:
            states = graph.merge(
                "merge", scan.read_all(graph, "gather-clusters", meter, run_fold, folds)
            )
            tasks = [
                graph.add("measure-shapes", _shapes, folds, key, graph.pick("group", states, key))
                for key in wave
            ]
            found = scan.runner.compute(graph, tasks, not scan.data.portable)
        for (at, _), shapes in zip(wave, found, strict=True):
            measured[at] += shapes
    return [Shapes.of(c.centroids, found) for c, found in zip(clusterings, measured, strict=True)]


def _shapes(folds: Together, key: tuple[int, int], state: Any) -> list[tuple[Array, Shapes]]:
    group = folds.folds[key]
    assert isinstance(group, ShapeGroup)
    return group.shapes(state)
