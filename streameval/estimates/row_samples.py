"""Error rates from rows drawn uniformly.

A sampled row's cell and class are known only by their sampled rows: n in the cell, and a in its
cluster or class. So its losses are themselves estimates, from the other sampled rows. Where these
cannot tell, a row has a least and a greatest loss. The units are the rows.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from streameval.estimates.chance import chance_entropy
from streameval.estimates.intervals import Estimate, Limit, Z, unobserved
from streameval.estimates.sample import Cells, Sample, distinct
from streameval.kernels.compile import Array
from streameval.scores.profile import Histogram

Loss = Callable[[Array, Array], Array]  # Of n and a, for a row of each cell.
# In groups of fewer rows than this, a row's loss depends too much on its group's exact size for
# one row to stand for another.
_LARGE_GROUP = 20


def _unlike(n: Array, a: Array) -> Array:
    """The share of the other rows in a row's group that are not in its cell, without bias."""
    return (a - n) / np.maximum(a - 1, 1)


def changed_share(sample: Sample, old: Cells, new: Cells) -> float:
    """An upper limit on the share that moved, of the rows that are alone in their cell.

    A row has moved unless most sampled rows of its old cluster and of its new one are in both.
    One that is alone in both cannot show whether it has.
    """
    clusters, cell_rows, cluster_rows = np.zeros((3, 2, len(sample.counts)), np.int64)
    for side, cells in enumerate((old, new)):
        sampled = np.bincount(cells.clusters, cells.rows)[cells.clusters]
        clusters[side, cells.scored] = cells.clusters[cells.of_entries] + 1
        cell_rows[side, cells.scored] = cells.rows[cells.of_entries]
        cluster_rows[side, cells.scored] = sampled[cells.of_entries]
    keys = clusters[0] * (clusters[1].max(initial=0) + 1) + clusters[1]
    codes = np.unique(keys, return_inverse=True)[1]
    shared, larger = np.bincount(codes, sample.counts)[codes], cluster_rows.max(axis=0)
    moved = (2 * shared <= larger) | (old.scored != new.scored)
    telling = (cell_rows == 1).any(axis=0) & (moved | (larger > 1))
    return (np.count_nonzero(moved & telling) + Z**2) / (np.count_nonzero(telling) + Z**2)


class RowSample:
    """The means that the scores are made of, each estimated when first asked for."""

    blind_spot = (
        "Many sampled rows are alone in their class, cluster or cell, whose size the sample "
        "cannot tell, so the interval allows for any. Label more rows, or whole classes."
    )

    def __init__(self, sample: Sample, cells: Cells, pred: Histogram) -> None:
        self.cells, self.pred = cells, pred
        self.repeats = sample.counts.astype(float)
        self.units = int(cells.rows.sum())
        # The chance that a given other row is sampled too.
        self.fraction = max(self.units - 1, 1) / (pred.rows - 1)

    @cached_property
    def false_pairs(self) -> Estimate:
        return self._parted_pairs(self.cells.clusters)

    @cached_property
    def missed_pairs(self) -> Estimate:
        return self._parted_pairs(self.cells.classes)

    @cached_property
    def classmates(self) -> Estimate:
        mean, influence = self._ratio(self.cells.classes, lambda n, a: (a - 1) / self.fraction)
        limit = Limit(mean, influence, 2 / self.fraction * self._one_row)
        return Estimate(mean, limit, limit, self.pred.rows - 1)

    @cached_property
    def bcubed_merged(self) -> Estimate:
        others = 1 - 1 / self.cells.cluster_sizes

        def loss(n: Array, a: Array) -> Array:
            return others * _unlike(n, a)

        return self._between(self.cells.clusters, loss, loss, others, stray=2)

    @cached_property
    def bcubed_split(self) -> Estimate:
        def loss(n: Array, a: Array) -> Array:
            return (1 - 1 / self._class_size(a)) * _unlike(n, a)

        return self._between(self.cells.classes, loss, loss, 1 - self.fraction, stray=2)

    @cached_property
    def true_given_pred(self) -> Estimate:
        mean = self._entropy(self.cells.clusters, np.log(self.cells.cluster_sizes))
        return replace(mean, ceiling=math.log(self.pred.rows) - float(self.pred.entropy))

    @cached_property
    def pred_given_true(self) -> Estimate:
        mean = self._entropy(self.cells.classes, math.log(self.pred.rows))
        return replace(mean, ceiling=float(self.pred.entropy))

    @cached_property
    def pred_given_chance(self) -> Estimate:
        def least(n: Array, a: Array) -> Array:
            return chance_entropy(self._class_size(a), self.pred)

        def most(n: Array, a: Array) -> Array:
            return chance_entropy(np.ceil(a / self.fraction), self.pred)

        low, high = (Limit(*self._ratio(self.cells.classes, loss), 0) for loss in (least, most))
        return Estimate(high.value, low, high, float(self.pred.entropy))

    @cached_property
    def impurity(self) -> Estimate:
        """Taking a cluster's main class from the sample flatters it. Leaving one out is harsh."""
        cells = self.cells
        largest = np.zeros(cells.clusters.max() + 1)
        np.maximum.at(largest, cells.clusters, cells.rows)

        def within(rows: int) -> Array:
            """How many of the cluster's cells are this near its largest."""
            near = cells.rows + rows >= largest[cells.clusters]
            return np.bincount(cells.clusters, near)[cells.clusters]

        main = cells.rows == largest[cells.clusters]
        flattered = 1 - main / within(0)
        left_out = 1 - (main & (within(0) == 1)) / within(1)
        harsh = flattered + (1 - self.fraction) * (left_out - flattered)
        alone = 1 - 1 / cells.cluster_sizes
        return self._between(cells.clusters, lambda n, a: flattered, lambda n, a: harsh, alone, 1)

    @property
    def _one_row(self) -> float:
        return (1 - self.fraction) / self.units

    def _class_size(self, sampled: Array) -> Array:
        return 1 + (sampled - 1) / self.fraction

    def _total(self, groups: Array, loss: Loss) -> tuple[float, Array]:
        """The sum of the rows' losses, and how far it falls without one row of each cell."""
        n = self.cells.rows
        a = np.bincount(groups, n)[groups]
        losses, fewer = n * loss(n, a), np.maximum(a - 1, 1)
        if_another_leaves = losses - n * loss(np.minimum(n, fewer), fewer)
        others = np.bincount(groups, if_another_leaves)[groups] - if_another_leaves
        own = losses - (n - 1) * loss(np.maximum(n - 1, 1), fewer)
        return float(losses.sum()), own + others

    def _ratio(self, groups: Array, loss: Loss, base: Loss | None = None) -> tuple[float, Array]:
        """Σ loss / Σ base, or the mean loss, and each entry's influence by the jackknife."""
        losses, loss_falls = self._total(groups, loss)
        bases, base_falls = self._total(groups, base) if base else (self.units, np.ones(1))
        ratio = losses / bases
        by_cell = (loss_falls - ratio * base_falls) / np.maximum(bases - base_falls, 1)
        by_cell -= self.cells.rows @ by_cell / self.units
        influence = np.zeros(len(self.repeats))
        influence[self.cells.scored] = by_cell[self.cells.of_entries]
        return ratio, influence * math.sqrt(1 - self.fraction)

    def _between(
        self, groups: Array, least: Loss, most: Loss, alone: Array | float, stray: float
    ) -> Estimate:
        """The mean of a loss that lies from ``least`` to ``most``, estimated by the midpoint.

        A row alone in its group shows no loss, but may have up to ``alone``. If groups are of one
        size, those with two and three sampled rows predict how many have one (Chao, 1984). That
        many lone rows are taken to be like the other rows, and the rest are unknown. One unseen
        misplaced row would add ``stray`` to the sum.
        """
        rows = self.cells.rows
        sampled = np.bincount(groups, rows)[groups]
        can_lose = np.broadcast_to(alone, rows.shape) > 0
        ones, twos, threes = (rows[can_lose & (sampled == a)].sum() / a for a in (1, 2, 3))
        others = max(rows[can_lose & (sampled > 1)].sum(), 1)
        rate = 3 * (threes + 1) / max(twos, 1)  # The sampled rows that such a group expects.
        large = 3 * threes >= _LARGE_GROUP * self.fraction * twos
        explained = min(2 * twos / rate / max(ones, 1), 1) if large else 0
        stretch = 1 + explained * ones / others  # The other rows speak for the explained ones too.

        def usual(loss: Loss) -> list[float]:
            """The mean loss of the rows that are not alone, and of those with one companion."""
            losses = loss(rows, sampled)
            weights = (rows * (can_lose & chosen) for chosen in (sampled > 1, sampled == 2))
            return [float(weight @ losses / max(weight.sum(), 1)) for weight in weights]

        def limit(loss: Loss, like: float, unknown: Array | float, unseen: float) -> Limit:
            lone = can_lose * (explained * like + (1 - explained) * unknown)
            value, influence = self._ratio(groups, lambda n, a: np.where(a > 1, loss(n, a), lone))
            return Limit(value, stretch * influence, stretch * unseen * self._one_row)

        lows, highs = usual(least), usual(most)
        value = (lows[0] + highs[0]) / 2 * (others + ones) / self.units
        low, high = limit(least, min(lows), 0, value), limit(most, max(highs), alone, stray)
        return Estimate(value, low, high, ceiling=1)

    def _parted_pairs(self, groups: Array) -> Estimate:
        """Of the sampled pairs that share a group, the share that the other labeling parts."""
        sizes = np.bincount(groups, self.cells.rows)
        pairs = sizes @ (sizes - 1)
        if not pairs:
            return unobserved(len(self.repeats))
        share, influence = self._ratio(groups, lambda n, a: a - n, lambda n, a: a - 1)
        # A typical row's share of the pairs.
        one_row = (1 - self.fraction) * 2 * float(sizes @ (sizes - 1) ** 2 / pairs**2)
        low, high = Limit(share, influence, one_row * share), Limit(share, influence, one_row)
        return Estimate(share, low, high, 1)

    def _entropy(self, groups: Array, greatest: Array | float) -> Estimate:
        """The mean of ln(group / cell), which is at most ``greatest``.

        The digamma function removes the logarithm's bias (Grassberger, 1988), except that a cell
        with one sampled row may be far smaller than it seems. Both bounds on that are Jensen's.
        """
        from scipy.special import digamma, exp1

        rows, fraction = self.cells.rows, self.fraction
        sampled = np.bincount(groups, rows)[groups]
        class_sizes = np.bincount(self.cells.classes, rows)
        ones, twos = (int(np.sum((rows == n) & (sampled > 1))) for n in (1, 2))

        def log_size(n: Array) -> Array:
            return (1 - fraction) * digamma(n) + fraction * np.log(n)

        # Such a cell has at least one row, and there are only so many classes and clusters.
        to_one_row = float(log_size(np.ones(()))) - math.log(fraction)
        possible_cells = np.count_nonzero(class_sizes) * float(self.pred.count)
        to_even_cells = min(math.log1p(possible_cells / max(ones, 1)), to_one_row)
        bias = np.where(class_sizes[self.cells.classes] > 1, to_even_cells, to_one_row)
        # If few cells have two sampled rows, those with one must be small: they can expect at
        # most this many more (Good, 1953).
        rate = min(2 * (twos + Z * math.sqrt(twos) + Z**2) / max(ones, 1) + fraction, 100)

        def most(n: Array, a: Array) -> Array:
            seen = log_size(a) - log_size(n)
            return np.where(n > 1, seen, np.minimum(seen + bias, greatest))

        def least(n: Array, a: Array) -> Array:
            others, codes = distinct(np.maximum(a - 1, 1))
            decay = np.log1p(rate / others)
            hidden = (1 - fraction) * np.exp(decay * others) * exp1(decay * (others + 1))
            return np.minimum(log_size(a) - log_size(n) + (n == 1) * hidden[codes], most(n, a))

        stray = float(rows @ (1 + np.log(sampled) + bias)) / self.units
        return self._between(groups, least, most, np.minimum(to_one_row, greatest), stray)
