"""What a class would lose to random clusters of the predicted sizes, for the adjusted MI."""

import numpy as np

from streameval.estimates.sample import distinct
from streameval.kernels.compile import Array
from streameval.scores.expected_mi import cell_sums
from streameval.scores.profile import Histogram


def chance_entropy(class_sizes: Array, pred: Histogram) -> Array:
    """For each class of c rows, its expected entropy over the clusters: ln c - E[Σ x ln x] / c.

    The mean over all rows is H(pred) - E[MI]. The sum over a class's cells x is split as in
    ``expected_mutual_info``.
    """
    rows = pred.rows
    sizes, codes = distinct(np.clip(class_sizes, 1, rows).astype(np.int64))
    splits, small, excess = cell_sums(sizes, np.ones_like(sizes), pred)

    def from_split(terms: Array) -> Array:
        return np.append(np.cumsum(terms[::-1])[::-1], 0.0)[splits]

    shares = pred.sizes * pred.groups / rows
    mean_log_mean = from_split(shares) * np.log(sizes) + from_split(
        shares * np.log(pred.sizes / rows)
    )
    return np.maximum(np.log(sizes) - mean_log_mean - (small + excess) / sizes, 0)[codes]
