"""A table's scored cells, as the matching of clusters to classes needs them."""

from __future__ import annotations

import numpy as np

from streameval.data.rows import Rows
from streameval.scores.assignment import Cells
from streameval.statistics.contingency import PRED, TRUE
from streameval.statistics.policy import SINGLETON, Policy


def matching_cells(cells: Rows, policy: Policy) -> Cells:
    """Rows that are alone on one side can match their cluster or class, but only one of them."""
    alone = {
        side: policy.fates(cells.labels[side], side == TRUE) == SINGLETON for side in (TRUE, PRED)
    }
    both = alone[TRUE] & alone[PRED]
    codes = []
    for side, own in alone.items():
        shared, firsts = cells.group([side])
        codes.append(np.where(own, len(firsts) + np.arange(len(cells)), shared)[~both])
    counts = np.where(alone[TRUE] | alone[PRED], 1, cells.weights)[~both]
    rows, apart = int(cells.weights.sum()), int(cells.weights[both].sum())
    return Cells(codes[0], codes[1], counts, rows, apart)
