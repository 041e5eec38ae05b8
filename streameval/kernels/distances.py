"""Distances between many rows, by direct differences.

A matrix product would need centring and a check for cancellation; differences need neither, and
held in registers they cost about as much. Reference rows are laid out in *panels*: ``LANES`` rows
side by side, one coordinate after another.
"""

from typing import Any, NamedTuple

import numpy as np

from streameval.kernels.compile import Array, inline, kernel
from streameval.kernels.simd import (
    LANES,
    add_unordered,
    all_above,
    least,
    lesser,
    load,
    magnitude,
    multiply_add,
    prefetch,
    root,
    splat,
    splat_at,
    store,
    total,
)

_CACHED_VALUES = 1 << 14  # Of the panels in use: 128 kB stays in the second-level cache.
# An offset can be ignored at 1e12 times its length: the distance then errs by 1e-12.
OFFSET_REACH = 1e24


class Targets(NamedTuple):
    """Centroids, ready to be measured against. ``panels`` and ``reach`` are padded to ``LANES``."""

    anchors: Array
    offsets: Array
    panels: Array
    reach: Array  # The squared distance within which a centroid's offset matters.


@inline
def _four_rows(
    rows: Array, at: tuple[int, int, int, int], panels: Array, start: int, manhattan: bool
) -> tuple[Any, Any, Any, Any]:
    """Squared Euclidean, or Manhattan, distances from four rows to one panel."""
    width = rows.shape[1]
    s0 = s1 = s2 = s3 = splat(0.0)
    if manhattan:
        for j in range(width):
            panel = load(panels, start + j * LANES)
            s0 = s0 + magnitude(panel - splat_at(rows, at[0] * width + j))
            s1 = s1 + magnitude(panel - splat_at(rows, at[1] * width + j))
            s2 = s2 + magnitude(panel - splat_at(rows, at[2] * width + j))
            s3 = s3 + magnitude(panel - splat_at(rows, at[3] * width + j))
    else:
        for j in range(width):
            panel = load(panels, start + j * LANES)
            g0 = panel - splat_at(rows, at[0] * width + j)
            g1 = panel - splat_at(rows, at[1] * width + j)
            g2 = panel - splat_at(rows, at[2] * width + j)
            g3 = panel - splat_at(rows, at[3] * width + j)
            s0, s1 = multiply_add(g0, g0, s0), multiply_add(g1, g1, s1)
            s2, s3 = multiply_add(g2, g2, s2), multiply_add(g3, g3, s3)
    return s0, s1, s2, s3


@inline
def _four_from(first: int, stop: int) -> tuple[int, int, int, int]:
    """Four positions, repeating the last one where fewer remain."""
    last = stop - 1
    return first, min(first + 1, last), min(first + 2, last), min(first + 3, last)


@kernel
def add_distance_sums(
    queries: Array,
    query_bounds: Array,
    query_rows: Array,
    references: Array,
    reference_bounds: Array,
    reference_rows: Array,
    manhattan: bool,
    sums: Array,
) -> None:
    """Add to ``sums[e]`` the distances from query ``query_rows[e]`` to one cluster's references.

    Both ``_rows`` arrays are sorted by cluster, and ``_bounds`` says where each cluster starts.
    """
    width = queries.shape[1]
    tile = max(_CACHED_VALUES // width // LANES, 4) * LANES
    panels = np.zeros(tile * width)
    present = np.zeros(tile)
    for cluster in range(query_bounds.size - 1):
        first, stop = query_bounds[cluster], query_bounds[cluster + 1]
        end = reference_bounds[cluster + 1] if first < stop else 0
        for begin in range(reference_bounds[cluster], end, tile):
            size = min(tile, end - begin)
            for member in range(size):
                if begin + member + LANES < reference_rows.size:
                    prefetch(references, reference_rows[begin + member + LANES] * width)
                row = np.uint64(reference_rows[begin + member])
                start = member // LANES * LANES * width + member % LANES
                for j in range(width):
                    panels[np.uint64(start + j * LANES)] = references[row, j]
                present[member] = 1.0
            for member in range(size, (size + LANES - 1) // LANES * LANES):
                present[member] = 0.0
            for entry in range(first, stop, 4):
                e0, e1, e2, e3 = _four_from(entry, stop)
                at = query_rows[e0], query_rows[e1], query_rows[e2], query_rows[e3]
                t0 = t1 = t2 = t3 = splat(0.0)
                for member in range(0, size, LANES):
                    s0, s1, s2, s3 = _four_rows(queries, at, panels, member * width, manhattan)
                    if not manhattan:
                        s0, s1, s2, s3 = root(s0), root(s1), root(s2), root(s3)
                    weight = load(present, member)
                    t0, t1 = multiply_add(s0, weight, t0), multiply_add(s1, weight, t1)
                    t2, t3 = multiply_add(s2, weight, t2), multiply_add(s3, weight, t3)
                totals = total(t0), total(t1), total(t2), total(t3)
                for step in range(min(4, stop - entry)):
                    sums[entry + step] += totals[step]


@kernel
def gap_table(targets: Targets) -> Array:
    """Room for the distances from a few rows to every centroid; never all rows by all centroids."""
    padded, width = targets.reach.size, targets.anchors.shape[1]
    # Enough rows to repay fetching the centroids, and otherwise few enough to stay in cache.
    rows = min(max(_CACHED_VALUES // padded, width // 2), (1 << 21) // padded, 64)
    return np.empty((max(rows // 4, 1) * 4, padded))


@kernel
def anchor_gaps(rows: Array, targets: Targets, manhattan: bool, gaps: Array) -> None:
    """Squared Euclidean, or Manhattan, distances to the anchors. The padding is infinitely far."""
    width, padded = rows.shape[1], targets.reach.size
    panels = targets.panels
    tile = max(_CACHED_VALUES // width // LANES, 1) * LANES
    for begin in range(0, padded, tile):
        for row in range(0, len(rows), 4):
            at = _four_from(row, len(rows))
            for target in range(begin, min(begin + tile, padded), LANES):
                s0, s1, s2, s3 = _four_rows(rows, at, panels, target * width, manhattan)
                store(gaps, at[0] * padded + target, s0)
                store(gaps, at[1] * padded + target, s1)
                store(gaps, at[2] * padded + target, s2)
                store(gaps, at[3] * padded + target, s3)


@kernel
def centroid_gaps(rows: Array, residuals: Array, targets: Targets, gaps: Array) -> None:
    """Squared distances from ``rows + residuals`` to the centroids. ``residuals`` may be empty."""
    anchor_gaps(rows, targets, False, gaps)
    anchors, offsets, _, reach = targets
    for row in range(len(rows)):
        own_reach = 0.0
        for j in range(residuals.shape[1]):
            own_reach = add_unordered(own_reach, OFFSET_REACH * residuals[row, j] ** 2)
        for start in range(0, reach.size, LANES):
            near = load(reach, start) + splat(own_reach)
            if all_above(load(gaps, row * reach.size + start), near):
                continue
            for target in range(start, min(start + LANES, len(anchors))):
                square = 0.0
                for j in range(rows.shape[1]):
                    lost = residuals[row, j] if residuals.shape[1] else 0.0
                    gap = (rows[row, j] - anchors[target, j]) + (lost - offsets[target, j])
                    square = add_unordered(square, gap * gap)
                gaps[row, target] = square


@inline
def least_sum(gaps: Array, row: int, extras: Array) -> float:
    """The least of ``gaps[row] + extras``."""
    lowest = splat(np.inf)
    for start in range(0, extras.size, LANES):
        lowest = lesser(lowest, load(gaps, row * extras.size + start) + load(extras, start))
    return least(lowest)


@inline
def first_at(gaps: Array, row: int, extras: Array, lowest: float) -> int:
    """Where ``gaps[row] + extras`` first has its least value."""
    at = 0
    while all_above(load(gaps, row * extras.size + at) + load(extras, at), splat(lowest)):
        at += LANES
    while gaps[row, at] + extras[at] > lowest:
        at += 1
    return at


@kernel
def worst_overlaps(
    targets: Targets,
    first: int,
    scatters: Array,
    blur: Array,
    overlaps: Array,
    nearest: Array,
    distances: Array,
) -> bool:
    """From cluster ``first`` on: the largest (s_i + s_j) / d_ij, and the nearest other centroid.

    Centroids within ``blur[i] + blur[j]`` coincide and are passed over. Returns whether any did.
    ``scatters`` is padded like the targets.
    """
    gaps, zeros = gap_table(targets), np.zeros(scatters.size)
    coincide = False
    for begin in range(0, overlaps.size, len(gaps)):
        block = slice(first + begin, first + min(begin + len(gaps), overlaps.size))
        rows = targets.anchors[block]
        centroid_gaps(rows, targets.offsets[block], targets, gaps)
        for row in range(len(rows)):
            own = first + begin + row
            gaps[row, own] = np.inf
            closest = first_at(gaps, row, zeros, least_sum(gaps, row, zeros))
            nearest[begin + row], distances[begin + row] = closest, np.sqrt(gaps[row, closest])
            worst = 0.0
            # The nearest go first, so that squares rule out the rest without a root or a division.
            for turn in range(0, scatters.size, LANES):
                start = turn + closest - closest % LANES
                start -= scatters.size if start >= scatters.size else 0
                span = load(scatters, start) + splat(scatters[own])
                bar = splat(min(max(0.999 * worst**2, 1e-300), 1e20))
                gap = multiply_add(load(gaps, row * scatters.size + start), bar, splat(0.0))
                if all_above(gap, multiply_add(span, span, splat(0.0))) and turn:
                    continue
                for other in range(start, min(start + LANES, blur.size)):
                    distance = np.sqrt(gaps[row, other])
                    if distance <= blur[own] + blur[other]:
                        coincide = True
                    else:
                        worst = max(worst, (scatters[own] + scatters[other]) / distance)
            overlaps[begin + row] = worst
    return coincide
