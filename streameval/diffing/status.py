"""What became of each cluster, from the cells of the two runs' contingency table.

The cells are seen twice: with each old cluster's together, and then with each new cluster's.
"""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from streameval.data.labels import Labels, missing_label
from streameval.data.rows import Rows, sum_by
from streameval.diffing.runs import NEW, OLD
from streameval.kernels.compile import Array
from streameval.statistics.contingency import groups_in

CLUSTER, CONTINUES, _OLD_SIZE = "cluster", "continues", "old_size"
# A cell travels with two facts about its old cluster, in the low bits of its count.
_WHOLE, _MAJORITY, _FLAG_BITS = 1, 2, 2


class Status(IntEnum):
    SAME = 0
    MERGED = 1
    SPLIT = 2
    MIXED = 3
    NEW = 4
    GONE = 5


def by_old_cluster(cells: Rows, removed: Rows, sizes: bool) -> tuple[Rows, Rows]:
    """Given all cells and removed rows of some old clusters, flag the cells and list the gone.

    With ``sizes``, each cell also takes along the size of its old cluster.
    """
    clusters, codes, common, total = _clusters_of(cells, removed, OLD)
    counts, own = cells.weights, common[codes]
    flagged = counts << _FLAG_BITS | _WHOLE * (counts == own) | _MAJORITY * (2 * counts > own)
    labels = cells.labels | ({_OLD_SIZE: Labels(total[codes])} if sizes else {})
    gone = np.flatnonzero(common == 0)
    none = np.zeros(len(gone), np.int64)
    arrays = {"status": none + Status.GONE, "size": none, "common": none, "moved": none}
    listed = _listed(clusters.take(gone), OLD, missing_label().take(none), arrays, total[gone])
    return Rows(labels, flagged.astype(np.min_scalar_type(flagged.max(initial=0)))), listed


def unflagged(flagged: Rows) -> Rows:
    return Rows(flagged.without([_OLD_SIZE]).labels, flagged.weights.astype(np.int64) >> _FLAG_BITS)


def by_new_cluster(flagged: Rows, added: Rows) -> Rows:
    """Given all flagged cells and added rows of some new clusters, list those clusters."""
    cells, flags = unflagged(flagged), flagged.weights
    clusters, codes, common, total = _clusters_of(cells, added, NEW)
    count, counts = len(clusters), cells.weights
    parts, whole_parts = sum_by(codes, count, None), sum_by(codes[flags & _WHOLE > 0], count, None)
    status = np.select(
        [parts == 0, (parts == 1) & (whole_parts == 1), parts == 1, whole_parts == parts],
        [Status.NEW, Status.SAME, Status.SPLIT, Status.MERGED],
        Status.MIXED,
    )
    # More than half of each side's common rows, so a cluster has at most one such cell.
    continuing = np.flatnonzero((flags & _MAJORITY > 0) & (2 * counts > common[codes]))
    cell_of = np.full(count, len(cells))
    cell_of[codes[continuing]] = continuing
    continues = Labels.concat([cells.labels[OLD], missing_label()]).take(cell_of)
    moved = common - np.append(counts, 0)[cell_of]
    old_sizes = np.zeros(count, np.int64)
    if _OLD_SIZE in flagged.labels:
        old_sizes = np.append(flagged.labels[_OLD_SIZE].keys, 0)[cell_of]
    arrays = {"status": status, "size": total, "common": common, "moved": moved}
    return _listed(clusters, NEW, continues, arrays, old_sizes)


def _clusters_of(cells: Rows, others: Rows, side: str) -> tuple[Rows, Array, Array, Array]:
    """One side's clusters, each cell's cluster, and the clusters' common and total sizes."""
    keys = [*groups_in(cells), side]
    rows = Rows.concat([cells.select(keys), others.select(keys)])
    codes, firsts = rows.group(keys)
    own = codes[: len(cells)]
    common, total = sum_by(own, len(firsts), cells.counts), sum_by(codes, len(firsts), rows.counts)
    return Rows(rows.labels).take(firsts), own, common, total


def _listed(
    clusters: Rows, side: str, continues: Labels, arrays: dict[str, Array], old_sizes: Array
) -> Rows:
    labels = {
        CLUSTER: clusters.labels[side],
        CONTINUES: continues,
        **clusters.without([side]).labels,
    }
    # The rows by which a cluster changed: those that moved or were added to it, or all that went.
    gone = old_sizes * (arrays["status"] == Status.GONE)
    changed = arrays["moved"] + arrays["size"] - arrays["common"] + gone
    return Rows(labels, arrays=arrays | {_OLD_SIZE: old_sizes, "changed": changed})
