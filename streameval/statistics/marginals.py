"""From a table's cells to what the scores need, in two steps that each work on any share of it.

``settle`` takes whole cells, and ``measure`` whole clusters. A table in memory and one spread over
a cluster go through the same two functions, and so give the same result.
"""

from __future__ import annotations

import operator
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from streameval.data.labels import Labels, missing_label
from streameval.data.rows import Rows
from streameval.kernels.compile import Array, frozen
from streameval.kernels.counting import add_at, largest_per_group
from streameval.scores.profile import Histogram, Profile, Side
from streameval.statistics.breakdown import LARGEST_PARTS, Breakdown, Shortlist
from streameval.statistics.policy import DROPPED_MISSING, DROPPED_NOISE, KEPT, SINGLETON, Policy
from streameval.statistics.spellings import Spellings

TRUE, PRED = range(2)


class Depth(IntEnum):
    """How much is kept of each cluster."""

    SIZES = 0
    PARTS = 1
    DETAILS = 2


@dataclass(frozen=True)
class Tally:
    """Counts of rows. The first three add up to all that were counted."""

    scored: int = 0
    missing: int = 0
    dropped_noise: int = 0
    true_noise: int = 0
    pred_noise: int = 0
    noise_lookalikes: int = 0
    pred_singletons: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(*map(operator.add, vars(self).values(), vars(other).values()))

    @property
    def labelled(self) -> int:
        return self.scored + self.dropped_noise


@dataclass(frozen=True, eq=False)
class Census:
    tally: Tally = field(default_factory=Tally)
    profile: Profile = field(default_factory=Profile)
    breakdown: Breakdown = field(default_factory=Breakdown)
    spellings: tuple[Spellings, ...] = (Spellings(), Spellings())  # Of each side.

    def __add__(self, other: Census) -> Census:
        return Census(
            self.tally + other.tally,
            self.profile + other.profile,
            self.breakdown + other.breakdown,
            tuple(map(operator.add, self.spellings, other.spellings)),
        )


def take_census(cells: Rows, policy: Policy, depth: Depth) -> tuple[Census, Rows | None]:
    """The census of a whole table and, in detail, its predicted clusters."""
    census, parts = settle(cells, policy, depth)
    of_classes, _ = measure(parts[TRUE], TRUE, depth)
    of_clusters, clusters = measure(parts[PRED], PRED, depth)
    return census + of_classes + of_clusters, clusters


def settle(cells: Rows, policy: Policy, depth: Depth) -> tuple[Census, list[Rows]]:
    """Apply the policy to distinct cells, and list them as *parts* of each side's clusters.

    A part is a row of the cluster's label, the cell's size and the other side's label, as far as
    the depth needs them.
    """
    sizes = cells.weights
    fates = [policy.fates(cells.labels[side], side == TRUE) for side in (TRUE, PRED)]
    fate = np.maximum(*fates)
    noise = [
        int(sizes[rows[fate[rows] < DROPPED_MISSING]].sum())
        for rows in map(policy.noise_rows, cells.labels)
    ]
    by_fate = np.zeros(DROPPED_MISSING + 1, np.int64)
    add_at(by_fate, frozen(fate), frozen(sizes))
    tally = Tally(
        int(by_fate[KEPT] + by_fate[SINGLETON]),
        int(by_fate[DROPPED_MISSING]),
        int(by_fate[DROPPED_NOISE]),
        noise[TRUE],
        noise[PRED],
        sum(map(policy.has_noise_lookalike, cells.labels)),
    )
    if tally.scored == by_fate[KEPT] and not tally.missing + tally.dropped_noise:
        whole, loose, singletons = cells, None, [0, 0]
    else:
        whole, loose = cells.take(np.flatnonzero(fate == KEPT)), fate == SINGLETON
        singletons = [int(sizes[loose & (side == SINGLETON)].sum()) for side in fates]
    parts = []
    for side in (TRUE, PRED):
        own, other = whole.labels[side], whole.labels[1 - side]
        found = Rows((own, Labels(whole.weights), other))
        if loose is not None:  # Each singleton of the other side is a part of one row here.
            rows = np.flatnonzero(loose & (fates[side] == KEPT))
            ones = Labels(np.ones(len(rows), np.int64))
            extra = Rows((cells.labels[side].take(rows), ones, _nameless(len(rows))), sizes[rows])
            found = Rows.concat([found, extra])
        parts.append(_as_deep_as(depth, found))
    profile = Profile(
        Histogram.of(whole.weights) + Histogram.singletons(int(by_fate[SINGLETON])),
        *map(Side.singletons, singletons),
    )
    breakdown = Breakdown()
    if depth == Depth.DETAILS:
        largest = Shortlist.of(Rows(whole.labels, arrays={"size": whole.weights}), "size")
        varieties = [labels.variety() for labels in cells.labels]
        breakdown = Breakdown(
            cells=largest, true_variety=varieties[TRUE], pred_variety=varieties[PRED]
        )
    return Census(replace(tally, pred_singletons=singletons[PRED]), profile, breakdown), parts


def _as_deep_as(depth: Depth, parts: Rows) -> Rows:
    if depth > Depth.SIZES:
        return Rows(parts.labels[: 1 + depth], parts.counts)
    rows = _rows_in(parts)
    # Where there are enough cells for it to matter they are small, and a byte each is sent.
    return Rows(parts.labels[:1], rows.astype(np.uint8) if rows.max(initial=0) < 256 else rows)


def _rows_in(parts: Rows) -> Array:
    if len(parts.labels) == 1:
        return frozen(parts.weights)
    sizes = parts.labels[1].keys
    return sizes if parts.counts is None else frozen(sizes * parts.counts)


def measure(parts: Rows, side: int, depth: Depth) -> tuple[Census, Rows | None]:
    """Sum up clusters whose parts are all here. In detail, also give a row for each cluster."""
    groups, firsts = parts.labels[0].group()
    rows = _rows_in(parts)
    sizes = np.zeros(len(firsts), np.int64)
    add_at(sizes, groups, rows)
    found, clusters, breakdown = Side(Histogram.of(sizes)), None, Breakdown()
    if depth >= Depth.PARTS:
        part_sizes, largest = parts.labels[1].keys, _largest_parts(parts, groups, len(firsts))
        # Squares of sizes beyond 3e9 need Python's integers.
        exact = np.int64 if sizes.sum() < 3e9 else object
        squares = np.zeros(len(sizes), exact)
        np.add.at(squares, groups, rows.astype(exact) * part_sizes)
        by_size = np.zeros(len(found.sizes.sizes), exact)
        np.add.at(by_size, found.sizes.sizes.searchsorted(sizes), squares)
        squared = Counter(dict(zip(found.sizes.sizes.tolist(), by_size.tolist(), strict=True)))
        found = Side(found.sizes, int(part_sizes[largest[:, 0]].sum()), squared)
    if depth == Depth.DETAILS:
        pairs = (sizes.astype(exact) ** 2 - squares) // 2
        arrays = {
            "size": sizes,
            "pairs": pairs if exact is np.int64 else pairs.astype(float),
            "parts": np.where(largest < 0, 0, part_sizes[largest]),
        }
        named = [
            parts.labels[2].take(rank) for rank in np.where(largest < 0, largest[:, :1], largest).T
        ]
        clusters = Rows((parts.labels[0].take(firsts), *named), arrays=arrays)
        torn = Shortlist.of(clusters, "pairs")
        breakdown = (
            Breakdown(Shortlist.of(clusters, "size"), torn)
            if side == PRED
            else Breakdown(splits=torn)
        )
    profile = Profile(pred=found) if side == PRED else Profile(true=found)
    spellings = [Spellings(), Spellings()]
    spellings[side] = Spellings.of(parts.labels[0], firsts, sizes)
    return Census(Tally(), profile, breakdown, tuple(spellings)), clusters


def thin_parts(parts: Rows) -> Rows:
    """Fewer rows that ``measure`` sums up alike, so that a giant cluster overloads no task."""
    if len(parts.labels) > 2 and len(parts):
        groups, firsts = parts.labels[0].group()
        largest = _largest_parts(parts, groups, len(firsts)).ravel()
        source = np.full(len(parts), len(parts))
        source[largest[largest >= 0]] = largest[largest >= 0]
        names = Labels.concat([parts.labels[2], missing_label()]).take(source)
        parts = Rows((*parts.labels[:2], names), parts.counts)
    return parts.combined()


def _largest_parts(parts: Rows, groups: Array, count: int) -> Array:
    """For each cluster, the rows of its largest parts, or -1. A nameless part loses every tie."""
    ties = parts.labels[-1].keys.copy()
    if len(parts.labels) > 2:
        ties[parts.labels[2].find(missing_label())] = np.iinfo(np.int64).max
    largest = np.full((count, LARGEST_PARTS), -1)
    largest_per_group(groups, parts.labels[1].keys, ties, largest)
    return largest


def _nameless(rows: int) -> Labels:
    return missing_label().take(np.zeros(rows, np.int64))
