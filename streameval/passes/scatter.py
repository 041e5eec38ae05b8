"""Davies-Bouldin's two steps: a pass for each cluster's scatter, and a search among centroids."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from streameval.data.batch import Batch
from streameval.data.key_vocabulary import KeyVocabulary
from streameval.execution.duration import warn_if_long
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.runner import Runner
from streameval.kernels.compile import Array
from streameval.kernels.moments import add_distances
from streameval.scores.centroids import Centroids
from streameval.scores.overlaps import Overlaps, remember, search_overlaps
from streameval.silhouette.values import weights_of
from streameval.silhouette.work import screen_cost
from streameval.statistics.clustering import Clustering
from streameval.statistics.moments import ClusterMoments
from streameval.statistics.policy import Policy
from streameval.statistics.summary import Statistic

_LEAST_TASK_WORK = 2e8
_MOST_TASK_WORK = 2e10  # About a second: Ctrl-C and progress wait for a task to end.
_USUAL_TASKS = 64


@dataclass(frozen=True)
class SumDistances:
    """Each cluster's total distance from its centroid, as a sum and its compensation."""

    clustering: Clustering

    def start(self) -> Array:
        return np.zeros((len(self.clustering.centroids), 2))

    def add(self, sums: Array, batch: Batch) -> None:
        assert batch.features is not None
        centroids, codes = self.clustering.centroids, self.clustering.membership.codes(batch)
        means = centroids.anchors, centroids.offsets
        add_distances(batch.features, codes, *means, sums, weights_of(batch))

    def scatters(self, sums: Array) -> Array:
        return sums.sum(axis=1) / self.clustering.centroids.counts


class SliceScatters:
    """A fold that sums each row's distance from the centroid of its cluster within its slice."""

    def __init__(self, statistic: Statistic, moments: ClusterMoments, policy: Policy) -> None:
        self._statistic, self._policy = statistic, policy
        keys, self._centroids = moments.clusters()
        self._clusters = KeyVocabulary(len(keys.labels))
        self._clusters.add([*keys.labels.values()])

    def start(self) -> Array:
        return np.zeros((len(self._centroids), 2))

    def add(self, sums: Array, batch: Batch) -> None:
        assert batch.features is not None
        codes = self._clusters.find([c.per_row() for c in self._statistic.cluster_columns(batch)])
        if (left_out := self._policy.left_out(batch, self._statistic.true)) is not None:
            codes[left_out] = -1
        means = self._centroids.anchors, self._centroids.offsets
        add_distances(batch.features, codes, *means, sums, weights_of(batch))

    def scatters(self, sums: Array) -> Array:
        return sums.sum(axis=1) / self._centroids.counts


def _work(centroids: Centroids) -> float:
    return len(centroids) ** 2 * screen_cost(centroids.width)


def warn_of_long_search(runner: Runner, clusterings: Iterable[Centroids]) -> None:
    warn_if_long(
        runner,
        sum(map(_work, clusterings)),
        "Comparing every two centroids",
        "To spare it, choose metrics (--metric) without Davies-Bouldin, and ask for no details "
        "of the clusters.",
    )


def search_on_workers(runner: Runner, centroids: Centroids, scatters: Sequence[Array]) -> None:
    """Find the overlaps for each of these scatters, so that ``overlaps`` has them at hand."""
    count, work = len(centroids), _work(centroids)
    if not scatters or work < 2 * _LEAST_TASK_WORK:
        return
    share = min(max(work / _USUAL_TASKS, _LEAST_TASK_WORK), _MOST_TASK_WORK) / work
    step, graph = max(int(count * share), 96), Graph()
    shared = graph.add_constant("centroids", _Search(centroids, scatters))
    with runner.stage("Nearest centroids", count) as meter:
        spans = [slice(start, start + step) for start in range(0, count, step)]
        found = runner.compute(
            graph, [graph.add("search-centroids", _Search.run, shared, s, meter) for s in spans]
        )
    for each, parts in zip(scatters, zip(*found, strict=True), strict=True):
        remember(centroids, each, Overlaps.concat(parts))


@dataclass(frozen=True, eq=False)
class _Search:
    centroids: Centroids
    scatters: Sequence[Array]

    def run(self, span: slice, meter: Meter) -> list[Overlaps]:
        found = search_overlaps(self.centroids, self.scatters, span)
        meter(len(found[0].worst))
        return found
