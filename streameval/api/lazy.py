"""The one-pass report as an expression of a Dask data frame, which shares that frame's tasks."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from streameval.api.inputs import open_inputs
from streameval.api.options import Options
from streameval.api.report import Report, report_of
from streameval.data.batch import Selection
from streameval.data.checking import check
from streameval.data.raw import RawBatch
from streameval.data.tables import raw_columns
from streameval.errors import InputError
from streameval.inputs.frames import FrameSource
from streameval.results.scoring import Scoring
from streameval.statistics.summary import Summary, SummarySpec


def lazy_report(
    data: Any, pred: Any, true: Any, features: Any, metrics: Any, options: Options
) -> Any:
    _refuse_what_needs_a_run(options)
    inputs = open_inputs(data, pred, true, features, options)
    if not isinstance(inputs.data, FrameSource):
        raise InputError(
            "compute=False needs a Dask data frame as the data, with pred, true and features "
            "naming its columns. Only then can Dask share its partitions with other work."
        )
    selection, spec = inputs.data.selection, inputs.spec
    scoring = Scoring.one_pass(spec, metrics, options.settings, options.outputs.details)
    columns = [name for name in data.columns if str(name) in selection.columns]
    return data[columns].reduction(
        partial(_summarize, selection, spec),
        combine=_merge,
        aggregate=partial(_report, scoring),
        meta=object,
        token="streameval",
    )


def _refuse_what_needs_a_run(options: Options) -> None:
    joins, outputs, resources = options.joins, options.outputs, options.resources
    given = {
        "pred_data, true_data or true_sample": (
            joins.pred_data,
            joins.true_data,
            joins.true_sample,
        ),
        "per_row, per_cluster or save_state": (
            outputs.per_row,
            outputs.per_cluster,
            outputs.save_state,
        ),
        "client, workers or memory_limit": (
            resources.client,
            resources.workers,
            resources.memory_limit,
        ),
    }
    for names, values in given.items():
        if any(value is not None for value in values):
            raise InputError(
                f"compute=False makes one pass, wherever you compute it. It cannot take {names}."
            )


def _summarize(selection: Selection, spec: SummarySpec, partition: Any) -> Summary:
    summary, origin = Summary(spec), "a partition"
    raw = RawBatch(origin, 0, raw_columns(partition, selection.columns, origin))
    for batch in check(raw, selection):
        summary.add(batch)
    return summary


def _merge(summaries: Iterable[Summary]) -> Summary:
    return Summary.merged(summaries)


def _report(scoring: Scoring, summaries: Iterable[Summary]) -> Report:
    total = _merge(summaries)
    if not total.rows:
        raise InputError("The input has no rows to score.")
    return report_of(total, scoring)
