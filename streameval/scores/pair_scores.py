"""Scores that count pairs of rows, in integers of any size. Python rounds their ratio once."""

import math

from streameval.scores.profile import Profile, Side
from streameval.scores.score import Degenerate


def pair_confusion(table: Profile) -> tuple[int, int, int, int]:
    """The pairs that are together in neither labeling, only predicted, only truly, and in both."""
    both = table.cells.pairs
    only_pred, only_true = table.pred.sizes.pairs - both, table.true.sizes.pairs - both
    return table.all_pairs - both - only_pred - only_true, only_pred, only_true, both


def rand(table: Profile) -> float:
    neither, _, _, both = pair_confusion(table)
    return (neither + both) / table.all_pairs if table.all_pairs else 1.0


def adjusted_rand(table: Profile) -> float:
    """Hubert and Arabie (1985): (index - expected) / (maximum - expected), times 2 C(n, 2)."""
    true, pred, both = table.true.sizes.pairs, table.pred.sizes.pairs, table.cells.pairs
    if true == pred == both:
        return 1.0
    chance = 2 * true * pred
    return (2 * both * table.all_pairs - chance) / ((true + pred) * table.all_pairs - chance)


def fowlkes_mallows(table: Profile) -> float:
    both = table.cells.pairs
    return math.sqrt(both**2 / (table.true.sizes.pairs * table.pred.sizes.pairs)) if both else 0.0


def pair_precision(table: Profile) -> float | Degenerate:
    if not table.pred.sizes.pairs:
        return Degenerate("No two rows share a predicted cluster.")
    return table.cells.pairs / table.pred.sizes.pairs


def pair_recall(table: Profile) -> float | Degenerate:
    if not table.true.sizes.pairs:
        return Degenerate("No two rows share a true class.")
    return table.cells.pairs / table.true.sizes.pairs


def pair_f1(table: Profile) -> float | Degenerate:
    either = table.true.sizes.pairs + table.pred.sizes.pairs
    if not either:
        return Degenerate("No two rows share a predicted cluster or a true class.")
    return 2 * table.cells.pairs / either


def _bcubed(side: Side) -> float:
    """Bagga and Baldwin (1998): the mean over rows of the share of its cluster that is like it."""
    return (
        math.fsum(squares / size for size, squares in side.squared_parts.items()) / side.sizes.rows
    )


def bcubed_precision(table: Profile) -> float:
    return _bcubed(table.pred)


def bcubed_recall(table: Profile) -> float:
    return _bcubed(table.true)


def bcubed_f1(table: Profile) -> float:
    precision, recall = bcubed_precision(table), bcubed_recall(table)
    return 2 * precision * recall / (precision + recall)


def purity(table: Profile) -> float:
    return table.pred.largest_parts / table.rows
