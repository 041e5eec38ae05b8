"""What a class would lose to random clusters of the predicted sizes, for the adjusted MI."""

import numpy as np

from streameval.estimates.sample import distinct
from streameval.kernels.compile import Array, frozen
from streameval.kernels.expected_mi import sum_large_means, sum_small_means
from streameval.scores.expected_mi import _largest_small_partner, _newton_coefficients
from streameval.scores.profile import Histogram


def chance_entropy(class_sizes: Array, pred: Histogram) -> Array:
    """For each class of c rows, its expected entropy over the clusters: ln c - E[Σ x ln x] / c.

    The mean over all rows is H(pred) - E[MI]. The sum over a class's cells x is split as in
    ``expected_mutual_info``.
    """
    rows = pred.rows
    sizes, codes = distinct(np.clip(class_sizes, 1, rows).astype(np.int64))
    limits = [_largest_small_partner(size, rows) for size in sizes.tolist()]
    splits = frozen(np.searchsorted(pred.sizes, np.array(limits, np.int64), side="right"))
    sides = [frozen(array) for array in (sizes, np.ones_like(sizes), pred.sizes, pred.groups)]
    small, excess = np.empty((2, len(sizes)))
    sum_small_means(rows, *sides, splits, _newton_coefficients(), small)  # type: ignore[call-arg]
    sum_large_means(rows, *sides, splits, excess)  # type: ignore[call-arg]

    def from_split(terms: Array) -> Array:
        return np.append(np.cumsum(terms[::-1])[::-1], 0.0)[splits]

    shares = pred.sizes * pred.groups / rows
    mean_log_mean = from_split(shares) * np.log(sizes) + from_split(
        shares * np.log(pred.sizes / rows)
    )
    return np.maximum(np.log(sizes) - mean_log_mean - (small + excess) / sizes, 0)[codes]
