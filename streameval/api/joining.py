"""Bring the labels of every side into one data set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from streameval.api.inputs import Role, Side
from streameval.data.labels import Labels, missing_label
from streameval.errors import warn
from streameval.execution.runner import Runner
from streameval.inputs.dataset import DataSet
from streameval.passes.join import join
from streameval.passes.join_counts import JoinCounts
from streameval.passes.matching import JoinSpec
from streameval.passes.pairs import CLASS, classes_of_pairs
from streameval.passes.zipping import zip_rows
from streameval.statistics.policy import ALONE, NO_KEY, NO_MATCH


def join_sides(
    runner: Runner, data: DataSet, sides: Sequence[Side], keep_keys: bool = False
) -> tuple[DataSet, JoinCounts | None]:
    """Return the joined rows and, if the true labels were joined by key, that join's counts.

    Its left rows are counted as unmatched or keyless only if they were left out.
    """
    truth = None
    for side in sides:
        other = runner.open(side.source)
        if not side.by_key:
            data = zip_rows(runner, data, other, side.columns, side.name)
            continue
        columns = side.columns
        if side.role is Role.PAIRS:
            other, columns = classes_of_pairs(runner, other), {CLASS: next(iter(columns.values()))}
        keys = data.selection.keys, other.selection.keys
        spec = JoinSpec(*keys, columns, keep_keys or side is not sides[-1], right_name=side.name)
        spec = _with_fills(spec, side.role, other.selection.sampled)
        data, counts = join(runner, data, other, spec)
        _warn_of_unmatched(side, spec, counts)
        if side.role is not Role.PRED:
            truth = counts if spec.unmatched is None else replace(counts, left_unmatched=0)
            truth = truth if spec.keyless is None else replace(truth, left_keyless=0)
    return data, truth


def _with_fills(spec: JoinSpec, role: Role, sampled: bool) -> JoinSpec:
    if role is Role.PRED:
        return replace(spec, unmatched=Labels.of([NO_MATCH]), keyless=Labels.of([NO_KEY]))
    if role is Role.PAIRS:
        return replace(spec, unmatched=Labels.of([ALONE]))
    return replace(spec, unmatched=missing_label(), keyless=missing_label()) if sampled else spec


def _warn_of_unmatched(side: Side, spec: JoinSpec, counts: JoinCounts) -> None:
    left, right = counts.left_unmatched, counts.right_unmatched
    if side.role is not Role.PRED and spec.unmatched is not None:  # Most rows are meant to lack it.
        if right:
            warn(f"{right:,} keys of true_data are unmatched: the data has no such rows.")
    elif left or right:
        warn(
            f"{counts.matched:,} rows matched and are scored; {left:,} rows of the data and "
            f"{right:,} of {side.name} are unmatched."
        )
