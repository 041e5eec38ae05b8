"""The steps of ``evaluate``: open the inputs, join them, gather statistics, and report."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any

from streameval.api.options import JoinOptions, OutputOptions, RowOptions, from_keywords
from streameval.api.report import Report, build_report
from streameval.data.batch import Selection
from streameval.errors import InputError, warn
from streameval.execution.resources import Resources
from streameval.execution.runner import Runner
from streameval.execution.scan import Scan
from streameval.inputs.dataset import DataSet, Source
from streameval.inputs.files import FileOptions
from streameval.inputs.opening import one_name, open_columns, open_input
from streameval.outputs.parquet_sink import ROW_COLUMNS, parquet_output
from streameval.outputs.saved import Saved, stage_state
from streameval.outputs.staging import Outputs
from streameval.passes.join import join
from streameval.passes.matching import JoinSpec
from streameval.passes.plan import Plan
from streameval.passes.run import run_plan
from streameval.passes.writers import write_clusters
from streameval.results.notes import warn_of_measurements
from streameval.results.scoring import Scoring
from streameval.scores.table import SCORES, Settings, choose_scores
from streameval.silhouette.options import SilhouetteOptions
from streameval.statistics.policy import Policy
from streameval.statistics.summary import Excluded, Kind, SummarySpec


@dataclass(frozen=True)
class Options:
    policy: Policy
    settings: Settings
    silhouette: SilhouetteOptions
    files: FileOptions
    resources: Resources
    joins: JoinOptions
    outputs: OutputOptions
    rows: RowOptions

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Options:
        kinds = Policy, Settings, SilhouetteOptions, FileOptions, Resources, JoinOptions
        parts: list[Any] = [
            from_keywords(kind, keywords) for kind in (*kinds, OutputOptions, RowOptions)
        ]
        options = cls(*parts)
        if options.outputs.per_row is None:
            return options
        if options.silhouette.method == "sampled":
            raise InputError(
                "per_row writes every row's exact silhouette, so it cannot be sampled."
            )
        return replace(options, silhouette=replace(options.silhouette, method="exact"))


def run_evaluation(
    data: Any, pred: Any, true: Any, features: Any, metrics: Any, options: Options
) -> Report:
    started = time.monotonic()
    source, truth = _open_sources(data, pred, true, features, options)
    sources = [source] if truth is None else [source, truth]
    scoring = _choose_scoring(metrics, true is not None, sources, options)
    wanted = options.outputs
    with Outputs.of_run() as outputs, ExitStack() as cleanup:
        outputs.protect(path for each in sources for path in each.paths)
        state_file = stage_state(outputs, wanted.save_state)
        per_row, per_cluster = (
            None if path is None else cleanup.enter_context(parquet_output(outputs, path))
            for path in (wanted.per_row, wanted.per_cluster)
        )
        local = not all(each.portable for each in sources)
        runner = cleanup.enter_context(Runner(options.resources, local=local))
        rows = opened = runner.open(source)
        spec, excluded = SummarySpec.of(source.selection, options.policy), Excluded()
        if truth is not None:
            rows, spec, excluded = _join_truth(runner, opened, runner.open(truth), spec)
        plan = Plan.for_scores(spec, scoring, rows.repeatable, state_file is not None)
        found = run_plan(Scan.of(rows, runner), plan, options.silhouette, per_row)
        first, passes = found.first, runner.passes[opened.origin]
        warn_of_measurements(each.table for each in found.whole.values())
        results = build_report(
            found.whole, found.slices, spec, scoring, excluded, len(source.paths), passes
        )
        if per_cluster is not None:
            layouts = {
                pred: each._details.columns for pred, each in results.items() if each._details
            }
            clusters = {pred: first.clusters[spec.statistic(Kind.TABLE, pred)] for pred in results}
            write_clusters(runner, per_cluster, layouts, clusters)
        if state_file is not None:
            first.summary.excluded = excluded
            state_file.write(Saved("state", [first.summary]).to_bytes())
    run = _described(sources, spec, scoring, options)
    run["seconds"] = round(time.monotonic() - started, 2)
    unmatched_true = None if truth is None else excluded.unmatched_true
    return replace(results, unmatched_true=unmatched_true, _run=run)


def _open_sources(
    data: Any, pred: Any, true: Any, features: Any, options: Options
) -> tuple[Source, Source | None]:
    """The data, and the data set that holds the true labels if that is another one."""
    joins, outputs = options.joins, options.outputs
    ids = () if outputs.per_row is None else outputs.id or joins.on
    if clash := set(ids) & set(ROW_COLUMNS):
        raise InputError(
            f"per_row writes a column {clash.pop()!r} itself. Use an id of another name."
        )
    base = Selection(allow_missing=options.policy.missing != "error")
    wanted = replace(base, keys=joins.on, extras=ids, locate=bool(outputs.per_row and not ids))
    wanted = replace(wanted, **asdict(options.rows))
    if joins.true_data is None:
        return open_input(data, pred, true, features, wanted, options.files), None
    if true is None:
        raise InputError("true_data needs true (--true), the name of its labels.")
    truth = replace(base, true=one_name("true", true), keys=joins.true_on)
    return (
        open_input(data, pred, None, features, wanted, options.files),
        open_columns(joins.true_data, truth, options.files),
    )


def _choose_scoring(metrics: Any, truth: bool, sources: list[Source], options: Options) -> Scoring:
    features = bool(sources[0].selection.features)
    definitions = choose_scores(metrics, truth=truth, features=features)
    if options.outputs.per_row is not None:
        if not features:
            raise InputError(
                "per_row writes silhouettes, which need features (features, --features)."
            )
        if not sources[0].repeatable and len(sources) == 1:  # A join keeps the rows.
            raise InputError("per_row needs a second read, and this input can be read only once.")
        definitions = list(dict.fromkeys([*definitions, SCORES["silhouette"]]))
    return Scoring(definitions, options.settings, options.outputs.details)


def _join_truth(
    runner: Runner, data: DataSet, truth: DataSet, spec: SummarySpec
) -> tuple[DataSet, SummarySpec, Excluded]:
    true = str(truth.selection.true)
    alias = data.selection.unused_name(true)  # Two runs may give their labels the same name.
    keys = data.selection.keys, truth.selection.keys
    joined, counts = join(runner, data, truth, JoinSpec(*keys, {true: alias}, spec.pred))
    excluded = Excluded(counts.left_unmatched, counts.right_unmatched, counts.left_keyless)
    if excluded.unmatched_pred or excluded.unmatched_true:
        warn(
            f"{counts.matched:,} rows matched and are scored; {excluded.unmatched_pred:,} rows of "
            f"the data and {excluded.unmatched_true:,} of true_data are unmatched."
        )
    return joined, replace(spec, true=true, true_alias=alias), excluded


def _described(
    sources: list[Source], spec: SummarySpec, scoring: Scoring, options: Options
) -> dict[str, Any]:
    """How the report was made, for its HTML page."""
    run = {"data": sources[0].title, **spec.options()}
    if len(sources) > 1:
        run |= {"true_data": sources[1].title, "on": list(options.joins.on)}
    run |= asdict(options.settings)
    return run | (asdict(options.silhouette) if SCORES["silhouette"] in scoring.definitions else {})
