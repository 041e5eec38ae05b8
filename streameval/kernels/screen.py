"""Lower bounds on squared distances, from products of vectors rounded to float32 or to 8 bits.

For vectors x and t, less a common centre, |x - t|^2 >= floor(x) + floor(t) - 2 x'.t', where x' and
t' are the rounded vectors. A floor is the squared length less all that rounding can cost.
docs/silhouette.md proves it.
"""

import numpy as np

from streameval.kernels.compile import Array, inline, kernel
from streameval.kernels.moments import two_sum
from streameval.kernels.simd import add_unordered32, fused, larger
from streameval.kernels.tiles import PANEL, SCAN, SCREEN_ROWS, at_most, lowest_bit, screen_tile

# Squared lengths beyond this might overflow float32, and differences below its inverse underflow.
LARGEST_SQUARE = 1e30
_NO_BOUND = -1e37


@kernel
def centre_rows(
    rows: Array,
    scales: Array,
    offsets: Array | None,
    centre: Array,
    unit: float,
    centred: Array,
    squares: Array,
) -> None:
    """``(rows * scales - centre) * unit`` in float32, and its squared lengths.

    Centroids come with their ``offsets``, and are not scaled.
    A centre with one more coordinate is of directions, where that coordinate marks a zero vector.
    A row too long for float32 becomes zeros, of infinite length.
    """
    width = rows.shape[1]
    for row in range(len(rows)):
        scale, out = scales[row], centred[row]
        square = np.float32(0)
        for j in range(width):
            if offsets is None:
                gap = fused(np.float64(rows[row, j]), scale, -centre[j])
            else:
                mean, lost = two_sum(rows[row, j], offsets[row, j])
                gap = (mean - centre[j]) + lost
            value = out[j] = np.float32(gap * unit)
            square = add_unordered32(square, value * value)
        if centre.size > width:
            value = out[width] = np.float32(((scale == 0) - centre[width]) * unit)
            square += value * value
        squares[row] = square
        if not square < LARGEST_SQUARE:
            squares[row] = np.inf
            for j in range(centre.size):
                out[j] = 0


@kernel
def round_to_bytes(
    centred: Array, most: int, digits: Array, steps: Array, errors: Array, sums: Array
) -> None:
    """Round each row to at ``most`` so many of its own steps. Note the error's squared length."""
    for row in range(steps.size):
        values, out = centred[row], digits[row]
        largest = np.float32(1 / LARGEST_SQUARE)
        for j in range(values.size):
            largest = larger(largest, abs(values[j]))
        step, inverse = largest / np.float32(most), np.float32(most) / largest
        error = total = np.float32(0)
        for j in range(values.size):
            digit = np.rint(values[j] * inverse)
            out[j] = np.int32(digit)
            lost = values[j] - digit * step
            error, total = add_unordered32(error, lost * lost), add_unordered32(total, digit)
        steps[row], errors[row], sums[row] = step, error, total


def floors(squares: Array, width: int, errors: Array | None = None, balance: float = 0) -> Array:
    """Squared lengths less the cost of float32's rounding, and of any ``errors`` from 8 bits."""
    found = squares * (1 - (width + 32) * 2.0**-22 - balance) - 1 / LARGEST_SQUARE
    if errors is not None:
        found -= errors * (1.05 * (1 + 1 / balance))
    return np.where(squares < np.inf, found, _NO_BOUND)


@kernel
def fill_bounds(
    rows: Array, row_terms: Array, panels: Array, panel_terms: Array, table: Array
) -> None:
    """Bound every row against every target. A panel stays in cache while the rows pass by."""
    words, stride = rows.shape[1], table.shape[1]
    for panel in range(len(panels)):
        targets, terms = panels[panel], panel_terms[panel]
        for row in range(0, len(table), SCREEN_ROWS):
            out = table[row, panel * PANEL :]
            screen_tile(rows[row], row_terms[row], targets, terms, words, out, stride)


@inline
def in_units(square: float, unit: float) -> np.float32:
    """A squared distance as the screen measures it, rounded up."""
    return np.float32(square * unit * unit * (1 + 1e-6) + 1 / LARGEST_SQUARE)


@inline
def next_at_most(bounds: Array, first: int, limit: np.float32) -> int:
    """The next position from ``first`` on whose bound is at most the limit, or else the length."""
    start, skipped = first - first % SCAN, first % SCAN
    while start < bounds.size:
        bits = at_most(bounds, start, limit) >> skipped
        if bits:
            return start + skipped + lowest_bit(bits)
        start, skipped = start + SCAN, 0
    return bounds.size


@kernel
def add_roots(table: Array, unit: float, codes: Array, weights: Array | None, sums: Array) -> None:
    """Add each row's bounds on distances to its cluster's, skipping negative codes."""
    for row in range(codes.size):
        if codes[row] >= 0:
            bounds, out = table[row], sums[codes[row]]
            factor = (1 if weights is None else weights[row]) / unit
            for target in range(out.size):
                out[target] += factor * np.sqrt(larger(bounds[target], np.float32(0)))
