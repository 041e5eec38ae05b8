"""Which clusters can be nearest to a row, judged from the clusters' moments.

``variances`` is each cluster's mean squared distance from its centroid, padded like the targets.
docs/silhouette.md proves the bounds.
"""

import numpy as np

from streameval.kernels.compile import Array, inline, kernel
from streameval.kernels.distances import (
    Targets,
    anchor_gaps,
    centroid_gaps,
    first_at,
    gap_table,
    least_sum,
)
from streameval.kernels.simd import LANES, all_above, load, splat

_SLACK = 1 + 1e-8  # Far above the rounding in a bound, and too small to cost any pruning.


@kernel
def mean_squared_distances(
    rows: Array,
    residuals: Array,
    codes: Array,
    targets: Targets,
    variances: Array,
    own: Array,
    other: Array,
    nearest: Array,
) -> None:
    """Each row's mean squared distance to its own cluster (itself included) and to the nearest.

    ``nearest`` names that cluster, unless it is empty.
    """
    gaps = gap_table(targets)
    for begin in range(0, len(rows), len(gaps)):
        block = slice(begin, begin + len(gaps))
        centroid_gaps(rows[block], residuals[block], targets, gaps)
        for row in range(min(len(gaps), len(rows) - begin)):
            cluster = codes[begin + row]
            own[begin + row] = gaps[row, cluster] + variances[cluster]
            gaps[row, cluster] = np.inf
        for row in range(min(len(gaps), len(rows) - begin)):
            lowest = other[begin + row] = least_sum(gaps, row, variances)
            if nearest.size:
                nearest[begin + row] = first_at(gaps, row, variances, lowest)


@inline
def _squared_lower_bound(gap: float, variance: float, shapes: Array, cluster: int) -> float:
    """m2^3 / m4, with m4 bounded by the cluster's shape, in units that cannot overflow."""
    second = gap + variance
    if variance == 0:
        return second
    inner, outer = variance / second, gap / second
    stretch, skew, spread = shapes[cluster, 0], shapes[cluster, 1], shapes[cluster, 2]
    excess = inner * (4 * stretch * outer + 4 * skew * np.sqrt(inner * outer) + spread * inner)
    return second / (1 + excess)


@kernel
def list_candidates(
    rows: Array,
    codes: Array,
    targets: Targets,
    variances: Array,
    shapes: Array,
    manhattan: bool,
    bounds: Array,
    clusters: Array,
) -> int:
    """List each row's own cluster, and then those that may be nearest to it.

    Row r's are ``clusters[bounds[r]:bounds[r + 1]]``. Returns the number of rows listed: fewer than
    all when ``clusters`` is full.
    """
    count, width = targets.anchors.shape
    gaps = gap_table(targets)
    no_residuals = np.empty((len(gaps), 0))
    blur = np.zeros(variances.size)
    extras = variances.copy()
    if manhattan:
        for cluster in range(count):
            for j in range(width):
                blur[cluster] += abs(targets.offsets[cluster, j])
            extras[cluster] = blur[cluster] + np.sqrt(width * variances[cluster])
    at = bounds[0] = 0
    for begin in range(0, len(rows), len(gaps)):
        block = rows[begin : begin + len(gaps)]
        if manhattan:
            anchor_gaps(block, targets, True, gaps)
        else:
            centroid_gaps(block, no_residuals, targets, gaps)
        for row in range(len(block)):
            if at + count > clusters.size:
                return begin + row
            clusters[at] = codes[begin + row]
            gaps[row, clusters[at]] = np.inf
            at += 1
            ceiling = least_sum(gaps, row, extras) * _SLACK
            for start in range(0, count, LANES):
                if all_above(
                    load(gaps, row * blur.size + start) - load(blur, start), splat(ceiling)
                ):
                    continue
                for cluster in range(start, min(start + LANES, count)):
                    gap = gaps[row, cluster]
                    if gap - blur[cluster] <= ceiling and (
                        manhattan
                        or _squared_lower_bound(gap, variances[cluster], shapes, cluster) <= ceiling
                    ):
                        clusters[at] = cluster
                        at += 1
            bounds[begin + row + 1] = at
    return len(rows)


@kernel
def pick_nearest(
    query_bounds: Array,
    query_rows: Array,
    sums: Array,
    codes: Array,
    counts: Array,
    own: Array,
    other: Array,
    nearest: Array,
) -> None:
    """Turn distance sums into mean distances, as above. ``other`` starts as infinity."""
    for cluster in range(counts.size):
        for entry in range(query_bounds[cluster], query_bounds[cluster + 1]):
            row = query_rows[entry]
            mean = sums[entry] / counts[cluster]
            if cluster == codes[row]:
                own[row] = mean
            elif mean < other[row]:
                other[row], nearest[row] = mean, cluster
