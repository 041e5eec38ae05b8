"""Distances between the rows of a CSR matrix with sorted, distinct indices."""

import numpy as np

from streameval.kernels.compile import Array, inline, kernel


@inline
def _size(value: float, manhattan: bool) -> float:
    return abs(value) if manhattan else value * value


@kernel
def sparse_distances(
    bounds: Array,
    indices: Array,
    values: Array,
    dense: Array,
    rows: Array,
    manhattan: bool,
    out: Array,
) -> None:
    """Squared Euclidean, or Manhattan, distances from each of ``rows`` to every row.

    ``dense`` is a row of zeros to work in.
    """
    for query in range(rows.size):
        start, stop = bounds[rows[query]], bounds[rows[query] + 1]
        whole = 0.0
        for entry in range(start, stop):
            dense[indices[entry]] = values[entry]
            whole += _size(values[entry], manhattan)
        for other in range(bounds.size - 1):
            shared = covered = 0.0
            for entry in range(bounds[other], bounds[other + 1]):
                value = dense[np.uint64(indices[entry])]
                shared += _size(value - values[entry], manhattan)
                covered += _size(value, manhattan)
            rest = whole - covered
            if shared + rest < 1e-3 * whole:  # The subtraction cancelled: add the rest up instead.
                rest, at = 0.0, bounds[other]
                for entry in range(start, stop):
                    while at < bounds[other + 1] and indices[at] < indices[entry]:
                        at += 1
                    if at == bounds[other + 1] or indices[at] != indices[entry]:
                        rest += _size(values[entry], manhattan)
            out[query, other] = shared + rest
        for entry in range(start, stop):
            dense[indices[entry]] = 0.0
