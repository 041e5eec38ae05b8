"""The passes of the sampled silhouette: rounds of sampled rows, until the interval is narrow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streameval.data.batch import Batch
from streameval.data.rows import Rows
from streameval.execution.scan import Scan
from streameval.kernels.compile import Array
from streameval.silhouette.blocks import QueryBlock, pair_cost
from streameval.silhouette.estimate import Control, Estimate, control_rows, estimate, first_round
from streameval.silhouette.exact import measure_shapes
from streameval.silhouette.linear import from_moments
from streameval.silhouette.sampling import Draw, Sample
from streameval.silhouette.shapes import worst_shapes
from streameval.silhouette.values import LINEAR_DISTANCES, Scored
from streameval.statistics.clustering import Clustering

_BLOCKS_PER_PASS = 8
_ROWS_PER_CLUSTER = 30  # For each cluster's own mean, where details are wanted.
_READ_COST = 400  # Of one feature, in the units of `pair_cost`.


def first_draw(seed: int, tolerance: float, rows: int | None) -> Draw:
    """Enough rows for most runs, drawn during the first pass."""
    return plan_draw(seed, 16 * first_round(tolerance), -1.0, rows)


def plan_draw(seed: int, size: int, after: float, rows: int | None) -> Draw:
    ceiling = min(max(after, 0) + 1.5 * size / rows, 1.0) if rows else 1.0
    return Draw(seed, size, after, ceiling)


@dataclass
class Sampled:
    """One labeling's sampled rows so far."""

    clustering: Clustering
    codes: Array = field(default_factory=lambda: np.empty(0, np.int64))
    exact: Array = field(default_factory=lambda: np.empty(0))
    stand_ins: Array = field(default_factory=lambda: np.empty(0))
    control: Array = field(default_factory=lambda: np.zeros(3))

    def extend(self, exact: Scored, stand_ins: Array) -> None:
        self.codes = np.concatenate([self.codes, exact.codes])
        self.exact = np.concatenate([self.exact, exact.values])
        self.stand_ins = np.concatenate([self.stand_ins, stand_ins])

    def estimate(self, tolerance: float) -> Estimate:
        return estimate(
            self.exact, self.stand_ins, self.control, self.clustering.centroids.rows, tolerance
        )

    def per_cluster(self) -> dict[str, Array]:
        """Each cluster's mean over its sampled rows, and that mean's standard error."""
        sizes = self.clustering.centroids.counts
        counts, sums = (
            np.bincount(self.codes, weights, len(sizes)) for weights in (None, self.exact)
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            means = sums / counts
            variances = np.bincount(
                self.codes, (self.exact - means[self.codes]) ** 2, len(sizes)
            ) / (counts - 1)
            errors = np.sqrt(variances * (1 / counts - 1 / sizes))
        return {"silhouette": means, "silhouette_error": np.where(counts == sizes, 0.0, errors)}


class Sampler:
    """All labelings share the sampled rows, and so the passes."""

    def __init__(
        self,
        scan: Scan,
        clusterings: Sequence[Clustering],
        distance: str,
        seed: int,
        sample: Sample,
    ) -> None:
        self._scan, self._clusterings, self._distance, self._seed = (
            scan,
            clusterings,
            distance,
            seed,
        )
        self._waiting, self._ceiling = sample.rows(), sample.ceiling
        self._shapes = [worst_shapes(each.centroids) for each in clusterings]
        self._measured = distance == "manhattan"  # Whose bounds have no use for shapes.
        self.sampled = [Sampled(clustering) for clustering in clusterings]
        self._used = 0

    def run(self, tolerance: float, details: bool) -> list[Sampled]:
        rows = self._scan.rows or 0
        fewest = min(clustering.centroids.rows for clustering in self._clusterings)
        wanted = (
            math.ceil(1.1 * first_round(tolerance) * rows / fewest)
            if fewest < rows
            else first_round(tolerance)
        )
        if details:
            most = max(len(clustering.centroids) for clustering in self._clusterings)
            wanted = max(wanted, min(_ROWS_PER_CLUSTER * most, 16 * first_round(tolerance)))
        self._plan_controls(tolerance)
        while wanted > self._used and self.score_more(wanted - self._used):
            for index, sampled in enumerate(self.sampled):
                sampled.control = self._scan.deferred_result(("control", index), "Silhouette")
            growth = max(
                each.estimate(tolerance).rows_needed / max(len(each.exact), 1)
                for each in self.sampled
            )
            wanted = math.ceil(self._used * growth)
        return self.sampled

    def score_more(self, count: int) -> bool:
        """Score up to ``count`` more rows against all rows. Returns whether any were left."""
        self._draw_at_least(count)
        if self._waiting is None or not len(self._waiting):
            return False
        batch = self._as_batch(self._waiting[:count])
        done = batch.rows if self._distance in LINEAR_DISTANCES else 0
        if done:
            exact = [[self._from_moments(each, batch)] for each in self._clusterings]
        else:
            done, exact = self._against_all_rows(batch)
        batch = self._as_batch(self._waiting[:done])
        for sampled, parts in zip(self.sampled, exact, strict=True):
            scored = Scored(*map(np.concatenate, zip(*parts, strict=True)))
            linear = self._distance in LINEAR_DISTANCES
            sampled.extend(
                scored,
                scored.values if linear else self._from_moments(sampled.clustering, batch).values,
            )
        self._waiting, self._used = self._waiting[done:], self._used + done
        return True

    def _as_batch(self, rows: Rows) -> Batch:
        return rows.to_batch("the sample")

    def _from_moments(self, clustering: Clustering, batch: Batch) -> Scored:
        return from_moments(clustering, batch, self._distance, name_nearest=False)

    def _plan_controls(self, tolerance: float) -> None:
        for index, clustering in enumerate(self._clusterings):
            pilot = np.empty(0)
            if self._waiting is not None:
                pilot = self._from_moments(clustering, self._as_batch(self._waiting[:2048])).values
            share = control_rows(pilot, tolerance) / clustering.centroids.rows
            self._scan.defer(
                ("control", index), Control(clustering, self._distance, self._seed, share)
            )

    def _draw_at_least(self, count: int) -> None:
        """Draw again if too few rows wait. One draw is all that fits in memory."""
        while self._ceiling < 1 and (lacking := count - len(self._waiting or ())) > 0:
            draw = plan_draw(self._seed, max(lacking, 1024), self._ceiling, self._scan.rows)
            with self._scan.stage("Sampling") as meter:
                sample: Sample = self._scan.fold("draw-sample", meter, {"draw": draw})["draw"]
            drawn, self._ceiling = sample.rows(), sample.ceiling
            if drawn is not None:
                self._waiting = (
                    drawn if self._waiting is None else Rows.concat([self._waiting, drawn])
                )
                return

    def _against_all_rows(self, batch: Batch) -> tuple[int, list[list[Scored]]]:
        if not self._measured and self._shapes_would_pay(batch):
            self._shapes, self._measured = measure_shapes(self._scan, self._clusterings), True
        with self._scan.stage("Silhouette") as meter:
            blocks: list[QueryBlock] = []
            done = 0
            while done < batch.rows and len(blocks) < _BLOCKS_PER_PASS:
                rest = batch.take(np.arange(done, batch.rows))
                blocks.append(self._block(rest, replace(meter, scale=0.0)))
                done += len(blocks[-1])
            sums = self._scan.fold("sum-distances", meter, dict(enumerate(blocks)))
        scored = [block.scored(sums[index]) for index, block in enumerate(blocks)]
        return done, [
            [found[each.membership.column] for found in scored] for each in self._clusterings
        ]

    def _block(self, batch: Batch, heartbeat: Callable[[float], None]) -> QueryBlock:
        return QueryBlock.of(
            batch, self._clusterings, self._shapes, self._distance == "manhattan", heartbeat
        )

    def _shapes_would_pay(self, batch: Batch) -> bool:
        """Whether the pairs that tighter bounds could save outweigh another pass."""
        trial = self._block(batch.take(np.arange(min(batch.rows, 128))), lambda _: None)
        avoidable = 0.0
        for found in trial.candidates.values():
            own = found.membership.counts[found.codes[found.codes >= 0]].sum()
            avoidable += max(found.pairs - 3 * own, 0) * batch.rows / len(trial)
        rows, width = self._scan.rows or 0, self._clusterings[0].centroids.width
        return avoidable * pair_cost(width) > 2 * rows * width * (width + _READ_COST)
