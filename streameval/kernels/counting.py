"""Count rows by label code. Unsigned indices spare numba's check for negative ones."""

import numpy as np

from streameval.kernels.compile import Array, kernel

_RUN = 512


@kernel
def value_range(values: Array) -> tuple[int, int]:
    low = high = values[0]
    for row in range(values.size):
        low = min(low, values[row])
        high = max(high, values[row])
    return low, high


@kernel
def mark_used(indices: Array, base: int, used: Array) -> None:
    for row in range(indices.size):
        used[np.uint64(indices[row] - base)] = True


@kernel
def translate(indices: Array, base: int, lookup: Array, codes: Array) -> None:
    for row in range(indices.size):
        codes[row] = lookup[np.uint64(indices[row] - base)]


@kernel
def count_pairs(
    true: Array,
    true_base: int,
    row_starts: Array,
    pred: Array,
    pred_base: int,
    columns: Array,
    table: Array,
) -> None:
    """Add one to the flat ``table`` for each row, translating both labels on the way."""
    if 4 * row_starts.size * columns.size > true.size:
        for row in range(true.size):
            start = row_starts[np.uint64(true[row] - true_base)]
            table[np.uint64(start + columns[np.uint64(pred[row] - pred_base)])] += 1
        return
    # With many rows for each cell, count by the indices as they are and translate the cells.
    # Their numbers are worked out a run at a time, in a loop of its own that can be vectorised.
    counts = np.zeros(row_starts.size * columns.size, np.uint32)
    cells = np.empty(_RUN, np.uint32)
    width = np.uint32(columns.size)
    for first in range(0, true.size, _RUN):
        left, right = true[first : first + _RUN], pred[first : first + _RUN]
        for row in range(left.size):
            cells[row] = np.uint32(left[row] - true_base) * width + np.uint32(
                right[row] - pred_base
            )
        for row in range(left.size):
            counts[cells[row]] += 1
    for i in range(row_starts.size):
        for j in range(columns.size):
            if counts[i * columns.size + j]:
                table[row_starts[i] + columns[j]] += counts[i * columns.size + j]


@kernel
def add_at(totals: Array, codes: Array, amounts: Array | None) -> None:
    """``totals[codes] += amounts`` with repeats, in the totals' own type. No amounts means ones."""
    for row in range(codes.size):
        totals[np.uint64(codes[row])] += 1 if amounts is None else amounts[row]


def by_cluster(codes: Array, clusters: int) -> tuple[Array, Array]:
    """Where each cluster starts, and the rows in cluster order. Negative codes are left out."""
    bounds, order = np.zeros(clusters + 1, np.int64), np.empty(len(codes), np.int64)
    _sort_by_code(codes, bounds, order)
    return bounds, order[: bounds[-1]]


@kernel
def _sort_by_code(codes: Array, bounds: Array, order: Array) -> None:
    """A stable counting sort that leaves out negative codes. ``bounds`` starts as zeros."""
    for code in codes:
        if code >= 0:
            bounds[code + 1] += 1
    for code in range(bounds.size - 1):
        bounds[code + 1] += bounds[code]
    cursor = bounds.copy()
    for row in range(codes.size):
        if codes[row] >= 0:
            order[cursor[codes[row]]] = row
            cursor[codes[row]] += 1


@kernel
def largest_per_group(groups: Array, sizes: Array, ties: Array, largest: Array) -> None:
    """Fill ``largest[group]``, which starts as -1, with its rows of greatest size, in order."""
    for row in range(groups.size):
        moving = row
        for rank in range(largest.shape[1]):
            held = largest[groups[row], rank]
            if held < 0:
                largest[groups[row], rank] = moving
                break
            if (sizes[moving], ties[held]) > (sizes[held], ties[moving]):
                largest[groups[row], rank] = moving
                moving = held
