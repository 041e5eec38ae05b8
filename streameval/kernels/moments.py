"""Per-cluster counts, means and centred sums of squares.

A mean is ``anchor + offset``, never added up: the anchor is subtracted first, so the digits that
far-off rows share cancel exactly. ``squares`` holds a sum and its compensation. ``residuals``,
where given, are the digits that the rows themselves lost to rounding.
"""

import numpy as np

from streameval.kernels.compile import Array, inline, kernel
from streameval.kernels.simd import add_unordered, fused

LARGEST_FEATURE = 1e140  # Its square, summed over 2^63 rows, still fits a float64.


@inline
def _two_sum(left: float, right: float) -> tuple[float, float]:
    """The rounded sum, and what the rounding lost (Knuth)."""
    rounded = left + right
    share = rounded - left
    return rounded, (left - (rounded - share)) + (right - share)


@inline
def _add_square(squares: Array, cluster: int, amount: float) -> None:
    squares[cluster, 0], lost = _two_sum(squares[cluster, 0], amount)
    squares[cluster, 1] += lost


@inline
def _move_anchor(anchors: Array, offsets: Array, cluster: int) -> None:
    """Move the anchor onto the mean, so that an outlying first row costs no precision."""
    for j in range(anchors.shape[1]):
        anchors[cluster, j], offsets[cluster, j] = _two_sum(
            anchors[cluster, j], offsets[cluster, j]
        )


@kernel
def add_rows(
    rows: Array,
    residuals: Array | None,
    codes: Array,
    counts: Array,
    anchors: Array,
    offsets: Array,
    squares: Array,
) -> None:
    """Welford's update, skipping rows whose code is negative."""
    width = rows.shape[1]
    for row in range(codes.size):
        if codes[row] < 0:
            continue
        cluster = np.uint64(codes[row])
        count = counts[cluster] + 1
        counts[cluster] = count
        if count == 1:
            for j in range(width):
                anchors[cluster, j] = rows[row, j]
        share = 1.0 / count
        square = 0.0
        for j in range(width):
            gap = (rows[row, j] - anchors[cluster, j]) - offsets[cluster, j]
            if residuals is not None:
                gap += residuals[row, j]
            offsets[cluster, j] += gap * share
            square = add_unordered(square, gap * gap)
        _add_square(squares, cluster, square * (1.0 - share))  # type: ignore[arg-type]
        if count & (count - 1) == 0:
            _move_anchor(anchors, offsets, cluster)  # type: ignore[arg-type]


@kernel
def add_clusters(
    new_counts: Array,
    new_anchors: Array,
    new_offsets: Array,
    new_squares: Array,
    codes: Array,
    counts: Array,
    anchors: Array,
    offsets: Array,
    squares: Array,
) -> None:
    """Chan's merge of whole clusters into those at ``codes``."""
    for new in range(codes.size):
        cluster = codes[new]
        before = counts[cluster]
        counts[cluster] += new_counts[new]
        share = new_counts[new] / counts[cluster]
        square = 0.0
        for j in range(anchors.shape[1]):
            if before == 0:
                anchors[cluster, j], offsets[cluster, j] = new_anchors[new, j], new_offsets[new, j]
                continue
            gap = (new_anchors[new, j] - anchors[cluster, j]) + (
                new_offsets[new, j] - offsets[cluster, j]
            )
            if share <= 0.5:
                offsets[cluster, j] += gap * share
            else:  # Step from the larger side: the shorter step rounds less.
                anchors[cluster, j] = new_anchors[new, j]
                offsets[cluster, j] = new_offsets[new, j] - gap * (before / counts[cluster])
            square += gap * gap
        _add_square(squares, cluster, new_squares[new] + square * before * share)
        _move_anchor(anchors, offsets, cluster)


@kernel
def add_distances(rows: Array, codes: Array, anchors: Array, offsets: Array, sums: Array) -> None:
    """Add each row's distance from its centroid to that cluster's compensated sum."""
    for row in range(codes.size):
        if codes[row] < 0:
            continue
        cluster = np.uint64(codes[row])
        square = 0.0
        for j in range(rows.shape[1]):
            gap = (rows[row, j] - anchors[cluster, j]) - offsets[cluster, j]
            square = add_unordered(square, gap * gap)
        _add_square(sums, cluster, np.sqrt(square))  # type: ignore[arg-type]


@kernel
def add_shapes(
    rows: Array,
    bounds: Array,
    order: Array,
    anchors: Array,
    offsets: Array,
    scales: Array,
    scatter: Array,
    skew: Array,
    fourth: Array,
) -> None:
    """Sum z z' (its lower triangle), z |z|^2 and |z|^4, with z a row less its centroid, scaled.

    Cluster c's rows are ``order[bounds[c]:bounds[c + 1]]``. Four at a time share each store.
    """
    width = rows.shape[1]
    z = np.empty((4, width))
    for cluster in range(scales.size):
        for first in range(bounds[cluster], bounds[cluster + 1], 4):
            z[:] = 0.0
            for lane in range(min(4, bounds[cluster + 1] - first)):
                row = np.uint64(order[first + lane])
                square = 0.0
                for j in range(width):
                    gap = (rows[row, j] - anchors[cluster, j]) - offsets[cluster, j]
                    z[lane, j] = gap * scales[cluster]
                    square = add_unordered(square, z[lane, j] ** 2)
                fourth[cluster] += square * square
                for j in range(width):
                    skew[cluster, j] += square * z[lane, j]
            for i in range(width):
                a, b, c, d = z[0, i], z[1, i], z[2, i], z[3, i]
                for j in range(i + 1):
                    scatter[cluster, i, j] += a * z[0, j] + b * z[1, j] + c * z[2, j] + d * z[3, j]


@kernel
def all_within(values: Array, limit: float) -> bool:
    """Whether no value is NaN or beyond the limit."""
    within = True
    for index in range(values.size):
        within &= abs(values[index]) <= limit
    return within


@kernel
def to_directions(rows: Array, directions: Array, residuals: Array) -> None:
    """Scale rows to length one. A last coordinate is 1 for the zero vector, else 0.

    Half the squared distance from a direction to any other row is then their cosine distance.
    """
    width = rows.shape[1]
    for row in range(len(rows)):
        square = 0.0
        for j in range(width):
            square = add_unordered(square, np.float64(rows[row, j]) ** 2)
        scale = 1.0 / np.sqrt(square) if square > 0 else 0.0
        for j in range(width):
            direction = rows[row, j] * scale
            directions[row, j] = direction
            residuals[row, j] = fused(np.float64(rows[row, j]), scale, -direction)
        directions[row, width] = square == 0
        residuals[row, width] = 0.0
