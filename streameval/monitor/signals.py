"""Signs of drift that need no true labels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from streameval.data.labels import Labels
from streameval.data.rows import Rows
from streameval.errors import InputError, some_of
from streameval.kernels.compile import Array
from streameval.scores.score import Score
from streameval.statistics.clustering import Clustering
from streameval.statistics.contingency import PRED, TRUE
from streameval.statistics.policy import SINGLETON, Policy
from streameval.statistics.summary import Kind, Summary, SummarySpec


@dataclass(frozen=True)
class Snapshot:
    """One labeling's clusters at one time."""

    sizes: Rows
    clustering: Clustering | None

    @classmethod
    def of(cls, summary: Summary, pred: str, policy: Policy) -> Snapshot:
        cells = summary.table(pred).cells()
        fates = (policy.fates(cells.labels[side], true=side == TRUE) for side in (TRUE, PRED))
        # The singletons made of noise count together, since none of them recurs.
        scored = cells.take(np.flatnonzero(np.maximum(*fates) <= SINGLETON))
        clustering = None
        if (moments := summary.cluster_moments(pred)) is not None:
            clustering = Clustering.of(moments, policy, summary.spec.statistic(Kind.MOMENTS, pred))
        return cls(scored.select([PRED]).combined(), clustering)


def baseline_snapshots(baseline: Summary, spec: SummarySpec) -> list[Snapshot]:
    """The baseline's clusters for each predicted column: its only labeling, or that of the name."""
    names, features = baseline.spec.pred, baseline.spec.features
    if not baseline.rows:
        raise InputError("The baseline has no rows.")
    if len(names) > 1 and (absent := [pred for pred in spec.pred if pred not in names]):
        raise InputError(
            f"The baseline has the columns {some_of(names)}, and not {some_of(absent)}."
        )
    if min(len(features), len(spec.features)) > 1 and features != spec.features:
        raise InputError(
            f"The baseline's features are {some_of(features)}, not {some_of(spec.features)}."
        )
    columns = [pred if len(names) > 1 else names[0] for pred in spec.pred]
    return [Snapshot.of(baseline, column, spec.policy) for column in columns]


def size_drift(now: Snapshot, before: Snapshot) -> Score:
    """The Jensen-Shannon distance of the clusters' shares of the rows, in bits: 0 to 1."""
    if not len(now.sizes) or not len(before.sizes):
        return Score(None, note="There are no rows to compare.")
    groups, firsts = Labels.concat([now.sizes.labels[PRED], before.sizes.labels[PRED]]).group()
    p, q = (
        np.bincount(codes, sizes.weights / sizes.weights.sum(), len(firsts))
        for codes, sizes in zip(
            np.split(groups, [len(now.sizes)]), (now.sizes, before.sizes), strict=True
        )
    )
    divergence = (_relative_entropy(p, (p + q) / 2) + _relative_entropy(q, (p + q) / 2)) / 2
    note = None if (p * q).any() else "No label is in both periods. Are they of the same type?"
    return Score(
        math.sqrt(min(max(divergence, 0), 1)), rows=int(now.sizes.weights.sum()), note=note
    )


def _relative_entropy(p: Array, q: Array) -> float:
    present = p > 0
    return math.fsum(p[present] * np.log1p((p - q)[present] / q[present])) / math.log(2)


def centroid_shift(now: Snapshot, before: Snapshot) -> Score:
    """The root mean square, over rows, of how far the row's cluster's centroid has moved."""
    moved = _mean_squared_gap(now, before, with_scatter=False)
    return (
        moved
        if moved.value is None
        else Score(math.sqrt(moved.value), rows=moved.rows, note=moved.note)
    )


def baseline_mse(now: Snapshot, baseline: Snapshot) -> Score:
    """The mean squared distance from a row to the baseline's centroid of its cluster."""
    return _mean_squared_gap(now, baseline, with_scatter=True)


def _mean_squared_gap(now: Snapshot, before: Snapshot, with_scatter: bool) -> Score:
    if now.clustering is None or before.clustering is None:
        return Score(None, note="The baseline has no features.")
    new, old = now.clustering.centroids, before.clustering.centroids
    codes = before.clustering.membership.vocabulary.find(
        now.clustering.membership.vocabulary.labels
    )
    shared = np.flatnonzero(codes >= 0)
    if not len(shared):
        return Score(None, note="No cluster is in both periods.")
    if new.width != old.width:
        return Score(None, note=f"Rows have {new.width} features, and had {old.width}.")
    codes, counts = codes[shared], new.counts[shared]
    gaps = (new.anchors[shared] - old.anchors[codes]) + (new.offsets[shared] - old.offsets[codes])
    squares = counts * np.einsum("ij,ij->i", gaps, gaps) + (
        new.squares[shared] if with_scatter else 0
    )
    rows = int(counts.sum())
    note = (
        f"{new.rows - rows:,} rows are in new clusters, and left out." if rows < new.rows else None
    )
    return Score(math.fsum(squares) / rows, rows=rows, note=note)
