"""Sums of exact distances from query rows to the rows of some clusters.

Narrow rows, and Manhattan distances, go by direct differences. The references are then laid out in
*panels*: ``LANES`` rows side by side, one coordinate after another. Wide rows go by inner products
about one of the cluster's rows, and by differences wherever those would cancel.

In both, ``query_rows`` and ``reference_rows`` are sorted by cluster, the ``_bounds`` say where each
cluster starts, and ``sums[e]`` gains the distances from query ``query_rows[e]``.
"""

from typing import Any

import numpy as np

from streameval.kernels.compile import Array, inline, kernel
from streameval.kernels.simd import (
    LANES,
    add_unordered,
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
from streameval.kernels.tiles import CACHE_LINE, TILE, product_tile

# A sum of d products errs by at most d 2^-53 of the squared lengths. A squared distance is taken
# from it only where that is under 2e-11 of the result.
_CANCELLING = 2.0**-53 / 2e-11


@inline
def _four_rows(
    rows: Array, at: tuple[int, int, int, int], panels: Array, start: int, manhattan: bool | None
) -> tuple[Any, Any, Any, Any]:
    """Squared Euclidean, or Manhattan, distances from four rows to one panel."""
    width = rows.shape[1]
    s0 = s1 = s2 = s3 = splat(0.0)
    if manhattan is not None:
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
    left = stop - first
    second = first + (left > 1)
    third = second + (left > 2)
    return first, second, third, third + (left > 3)


@kernel
def add_sums_by_differences(
    queries: Array,
    query_bounds: Array,
    query_rows: Array,
    references: Array,
    reference_bounds: Array,
    reference_rows: Array,
    weights: Array | None,
    manhattan: bool | None,
    panels: Array,
    counted: Array,
    sums: Array,
) -> None:
    """``panels`` is room for some references, and ``counted`` for their weights.

    ``manhattan`` is True or None, so that numba compiles only the distance that is asked for.
    """
    width = queries.shape[1]
    for cluster in range(query_bounds.size - 1):
        first, stop = query_bounds[cluster], query_bounds[cluster + 1]
        end = reference_bounds[cluster + 1] if first < stop else 0
        for begin in range(reference_bounds[cluster], end, counted.size):
            size = counted.size if counted.size < end - begin else end - begin
            store(counted, (size - 1) // LANES * LANES, splat(0.0))
            for member in range(size):
                if begin + member + LANES < reference_rows.size:
                    prefetch(references, reference_rows[begin + member + LANES] * width)
                row = reference_rows[begin + member]
                start = member // LANES * LANES * width + member % LANES
                for j in range(width):
                    panels[np.uint64(start + j * LANES)] = references[row, j]
                counted[member] = 1.0 if weights is None else weights[row]
            for entry in range(first, stop, 4):
                e0, e1, e2, e3 = _four_from(entry, stop)
                at = query_rows[e0], query_rows[e1], query_rows[e2], query_rows[e3]
                t0 = t1 = t2 = t3 = splat(0.0)
                for member in range(0, size, LANES):
                    s0, s1, s2, s3 = _four_rows(queries, at, panels, member * width, manhattan)
                    if manhattan is None:
                        s0, s1, s2, s3 = root(s0), root(s1), root(s2), root(s3)
                    weight = load(counted, member)
                    t0, t1 = multiply_add(s0, weight, t0), multiply_add(s1, weight, t1)
                    t2, t3 = multiply_add(s2, weight, t2), multiply_add(s3, weight, t3)
                sums[e0], sums[e1], sums[e2], sums[e3] = (
                    sums[e0] + total(t0),
                    sums[e1] + total(t1),
                    sums[e2] + total(t2),
                    sums[e3] + total(t3),
                )


@kernel
def manhattan_distances(rows: Array, panels: Array, out: Array) -> None:
    """From each row to each reference in the panels."""
    width, padded = rows.shape[1], out.shape[1]
    for target in range(0, padded, LANES):
        for row in range(0, len(rows), 4):
            at = _four_from(row, len(rows))
            s0, s1, s2, s3 = _four_rows(rows, at, panels, target * width, True)
            store(out, at[0] * padded + target, s0)
            store(out, at[1] * padded + target, s1)
            store(out, at[2] * padded + target, s2)
            store(out, at[3] * padded + target, s3)


@inline
def fetch_row(rows: Array, order: Array, entry: int) -> None:
    """Start to load a row that will soon be needed."""
    if entry < order.size:
        for j in range(0, rows.shape[1], CACHE_LINE // rows.itemsize):
            prefetch(rows, order[entry] * rows.shape[1] + j)


@inline
def _centre(row: Array, centre: Array, out: Array) -> float:
    square = 0.0
    for j in range(row.size):
        gap = out[j] = np.float64(row[j]) - centre[j]
        square = add_unordered(square, gap * gap)
    return square


@kernel
def add_sums_by_products(
    queries: Array,
    query_bounds: Array,
    query_rows: Array,
    references: Array,
    reference_bounds: Array,
    reference_rows: Array,
    weights: Array | None,
    centred: Array,
    products: Array,
    sums: Array,
) -> None:
    """``centred`` is room for a tile of queries and then some references, padded with zeros.

    ``products`` is room for their products, and then the references' and the queries' squared
    lengths and the weights.
    """
    width, depth, room = queries.shape[1], centred.shape[1], products.shape[1]
    lengths, query_lengths, counted = products[TILE], products[TILE + 1], products[TILE + 2]
    cancelling = _CANCELLING * width
    for cluster in range(query_bounds.size - 1):
        first, stop = query_bounds[cluster], query_bounds[cluster + 1]
        end = reference_bounds[cluster + 1] if first < stop else 0
        for begin in range(reference_bounds[cluster], end, room):
            size = room if room < end - begin else end - begin
            centre = references[reference_rows[begin]]
            for member in range(size):
                fetch_row(references, reference_rows, begin + member + 1)
                row = reference_rows[begin + member]
                lengths[member] = _centre(references[row], centre, centred[TILE + member])
                counted[member] = 1.0 if weights is None else weights[row]
            for entry in range(first, stop, TILE):
                present = TILE if stop - entry > TILE else stop - entry
                for lane in range(present):
                    fetch_row(queries, query_rows, entry + lane + 1)
                    query = queries[query_rows[entry + lane]]
                    query_lengths[lane] = _centre(query, centre, centred[lane])
                for member in range(0, size, TILE):
                    tile = centred[TILE + member]
                    product_tile(centred, tile, depth, depth, products[0, member:], room)
                for lane in range(present):
                    found, length = products[lane], query_lengths[lane]
                    added, doubtful = 0.0, False
                    for member in range(size):
                        both = length + lengths[member]
                        square = both - 2 * found[member]
                        cancels = square < cancelling * both
                        found[member] = cancels
                        doubtful |= cancels
                        square = 0.0 if cancels else square
                        added = add_unordered(added, counted[member] * np.sqrt(square))
                    for member in range(size if doubtful else 0):
                        if found[member]:
                            query = queries[query_rows[entry + lane]]
                            reference, square = references[reference_rows[begin + member]], 0.0
                            for j in range(width):
                                gap = np.float64(query[j]) - reference[j]
                                square = add_unordered(square, gap * gap)
                            added += counted[member] * np.sqrt(square)
                    sums[entry + lane] += added
