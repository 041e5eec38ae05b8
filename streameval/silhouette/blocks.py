"""Exact silhouettes of a block of query rows, by one pass over all rows.

Each query is measured against its own cluster and the few that the bounds cannot rule out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from streameval.data.batch import Batch
from streameval.kernels.compile import Array, frozen
from streameval.kernels.counting import by_cluster
from streameval.kernels.distances import add_distance_sums
from streameval.kernels.neighbours import list_candidates, pick_nearest
from streameval.limits import limits
from streameval.silhouette.values import Scored, silhouettes
from streameval.statistics.clustering import Clustering, Membership

_WORK_PER_CALL = 1e10  # About half a second: Ctrl-C and progress wait for a call to end.


def pair_cost(width: int) -> int:
    """The work of one distance, in subtractions: its square root is worth about sixteen."""
    return width + 16


@dataclass(frozen=True, eq=False)
class Candidates:
    """For one labeling: cluster c is measured from ``queries[bounds[c]:bounds[c + 1]]``."""

    membership: Membership
    codes: Array
    bounds: Array
    queries: Array

    @property
    def pairs(self) -> float:
        return float(np.diff(self.bounds) @ self.membership.counts.astype(float))

    def scored(self, sums: Array) -> Scored:
        counts = self.membership.counts
        own, other = np.zeros(len(self.codes)), np.full(len(self.codes), np.inf)
        nearest = np.zeros(len(self.codes), np.int64)
        arrays = map(frozen, (self.bounds, self.queries, sums, self.codes, counts))
        pick_nearest(*arrays, own, other, nearest)  # type: ignore[call-arg]
        rows = np.flatnonzero(self.codes >= 0)
        codes = self.codes[rows]
        return Scored(
            rows, codes, silhouettes(own[rows], other[rows], counts[codes]), nearest[rows]
        )


@dataclass(frozen=True, eq=False)
class QueryBlock:
    """A pass whose state is each labeling's distance sums."""

    points: Array
    candidates: dict[str, Candidates]
    manhattan: bool
    heartbeat: Callable[[float], None]  # Told the pairs of a query and a row that are done.

    def __len__(self) -> int:
        return len(self.points)

    def __sizeof__(self) -> int:
        return self.points.nbytes + sum(
            2 * found.queries.nbytes for found in self.candidates.values()
        )

    @classmethod
    def of(
        cls,
        batch: Batch,
        clusterings: Sequence[Clustering],
        shapes: Sequence[Array],
        manhattan: bool,
        heartbeat: Callable[[float], None],
    ) -> QueryBlock:
        """As many of the batch's first rows as have room for their candidates; at least one."""
        assert batch.features is not None
        points = frozen(batch.features.astype(float, copy=False))
        listed, fitting = [], batch.rows
        for clustering, shape in zip(clusterings, shapes, strict=True):
            centroids = clustering.centroids
            codes = clustering.membership.codes(batch)
            rows = np.flatnonzero(codes[:fitting] >= 0)
            room = min(
                max(limits().candidates // len(clusterings), len(centroids)),
                len(rows) * len(centroids),
            )
            bounds, clusters = np.zeros(len(rows) + 1, np.int64), np.empty(room, np.int64)
            if len(rows):
                variances = centroids.padded(centroids.variances)
                done = list_candidates(
                    frozen(points[rows]),
                    codes[rows],
                    centroids.targets,
                    variances,
                    frozen(shape),
                    manhattan,
                    bounds,
                    clusters,
                )
                fitting = int(rows[done]) if done < len(rows) else fitting
            listed.append((clustering.membership, codes, rows, bounds, clusters))
        candidates = {}
        for membership, codes, rows, bounds, clusters in listed:
            count = int(rows.searchsorted(fitting))
            starts, order = by_cluster(clusters[: bounds[count]], len(membership.counts))
            queries = np.repeat(rows[:count], np.diff(bounds[: count + 1]))[order]
            candidates[membership.column] = Candidates(membership, codes[:fitting], starts, queries)
        return cls(points[:fitting], candidates, manhattan, heartbeat)

    def start(self) -> dict[str, Array]:
        return {column: np.zeros(len(found.queries)) for column, found in self.candidates.items()}

    def add(self, sums: dict[str, Array], batch: Batch) -> None:
        assert batch.features is not None
        for column, found in self.candidates.items():
            codes = found.membership.codes(batch)
            work = found.pairs / found.membership.counts.sum() * pair_cost(self.points.shape[1])
            step = max(int(_WORK_PER_CALL / max(work, 1)), 256)
            for start in range(0, batch.rows if found.pairs else 0, step):
                part = codes[start : start + step]
                add_distance_sums(
                    frozen(self.points),
                    frozen(found.bounds),
                    frozen(found.queries),
                    frozen(batch.features[start : start + step]),
                    *by_cluster(part, len(found.membership.counts)),
                    self.manhattan,
                    sums[column],
                )
                self.heartbeat(len(part) * len(self) / len(self.candidates))

    def scored(self, sums: dict[str, Array]) -> dict[str, Scored]:
        return {column: found.scored(sums[column]) for column, found in self.candidates.items()}
