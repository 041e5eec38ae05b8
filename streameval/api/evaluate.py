"""``evaluate``: check the options, open the inputs, and run the job."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any, TypeAlias

from streameval.api.report import Report
from streameval.data.batch import Selection
from streameval.errors import InputError
from streameval.execution.runner import Runner
from streameval.execution.scan import Scan
from streameval.formats.delimited import Delimited
from streameval.inputs.dataset import Source
from streameval.inputs.files import FileOptions
from streameval.inputs.opening import as_names, one_name, open_columns, open_input
from streameval.outputs.parquet_sink import ROW_COLUMNS, parquet_output
from streameval.outputs.saved import stage_state
from streameval.outputs.staging import Outputs
from streameval.passes.gather import Job
from streameval.passes.join import join
from streameval.scores.table import SCORES, Settings, choose_scores
from streameval.silhouette.passes import SilhouetteOptions
from streameval.statistics.policy import Policy
from streameval.statistics.summary import Excluded, SummarySpec

Path: TypeAlias = str | os.PathLike[str]


def evaluate(
    data: Any = None,
    *,
    pred: Any = None,
    true: Any = None,
    features: str | Iterable[str] | None = None,
    metrics: str | Iterable[str] | None = None,
    distance: str = "euclidean",
    silhouette: str = "auto",
    tolerance: float = 0.005,
    seed: int = 0,
    missing: str = "error",
    noise: str = "cluster",
    true_noise: str = "cluster",
    noise_label: Any = -1,
    average_method: str = "arithmetic",
    beta: float = 1.0,
    true_data: Any = None,
    on: str | Iterable[str] | None = None,
    true_on: str | Iterable[str] | None = None,
    details: bool = False,
    per_cluster: Path | None = None,
    per_row: Path | None = None,
    id: str | Iterable[str] | None = None,
    save_state: Path | None = None,
    storage_options: Mapping[str, Any] | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    client: Any = None,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    temp_dir: Path | None = None,
    progress: bool = False,
) -> Report:
    """Score one or many clusterings of the same rows. docs/api.md describes every option.

    ``data`` is a path, glob or URL (or a list of them), a table, or a stream of batches, whose
    columns ``pred``, ``true`` and ``features`` name. Or ``data`` is the feature matrix, if any, and
    ``pred`` (an array, or a dict of them) and ``true`` are the labels themselves.

    Raises ``InputError`` for data or options that cannot be scored.

    >>> report = evaluate([[0], [1], [10], [11]], pred=[0, 0, 1, 1], true=["a", "a", "b", "b"])
    >>> report["pred"]["adjusted_rand"].value, round(report["pred"]["silhouette"].value, 4)
    (1.0, 0.8997)
    """
    started = time.monotonic()
    policy = Policy(missing, noise, true_noise, noise_label)
    settings = Settings(average_method, beta)
    sampling = SilhouetteOptions(distance, silhouette, tolerance, seed)
    files = FileOptions(storage_options or {}, Delimited(delimiter, encoding))
    runner = Runner(client, workers, memory_limit, temp_dir, progress)
    keys, true_keys = _join_keys(true_data, true, on, true_on)
    ids = _id_columns(id, per_row, silhouette, keys)
    base = Selection(keys=keys, extras=ids, allow_missing=missing != "error")
    sources = [open_input(data, pred, None if keys else true, features, base, files)]
    if keys:
        truth = Selection(
            true=one_name("true", true), keys=true_keys, allow_missing=base.allow_missing
        )
        sources.append(open_columns(true_data, truth, files))
    definitions = choose_scores(
        metrics, truth=true is not None, features=bool(sources[0].selection.features)
    )
    if per_row is not None:
        _check_per_row(sources[0], joined=bool(keys))
        definitions = list(dict.fromkeys([*definitions, SCORES["silhouette"]]))
        sampling = replace(sampling, method="exact")
    with Outputs.of_run() as outputs, ExitStack() as resources:
        outputs.protect(file.path for source in sources for file in source.files)
        state_out = stage_state(outputs, save_state)
        rows_out, clusters_out = (
            None if path is None else resources.enter_context(parquet_output(outputs, path))
            for path in (per_row, per_cluster)
        )
        if not all(source.portable for source in sources):
            runner.stay_local()
        resources.enter_context(runner)
        scan, *truth_scan = (Scan.of(source, runner) for source in sources)
        scan.locate = per_row is not None and not ids
        excluded = join(scan, *truth_scan) if truth_scan else Excluded()
        details = details or per_cluster is not None
        job = Job(
            definitions, settings, policy, sampling, details, rows_out, clusters_out, state_out
        )
        results = job.run(scan, excluded)
    run = {"data": sources[0].title, **SummarySpec.of(scan.selection, policy).options()}
    if truth_scan:
        run |= {"true_data": sources[1].title, "on": list(keys)}
    run |= asdict(settings) | (asdict(sampling) if SCORES["silhouette"] in definitions else {})
    run["seconds"] = round(time.monotonic() - started, 2)
    unmatched_true = excluded.unmatched_true if truth_scan else None
    return Report(results, len(sources[0].files), scan.passes, unmatched_true, run)


def _join_keys(
    true_data: Any, true: Any, on: Any, true_on: Any
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    keys, true_keys = as_names("on", on), as_names("true_on", on if true_on is None else true_on)
    if true_data is None and true_keys:
        raise InputError(
            "on and true_on name the keys of a join, and need true_data (--true-data)."
        )
    if true_data is not None and (not keys or true is None):
        raise InputError(
            "true_data needs on (--on), the key to join by, and true (--true), its labels."
        )
    if len(keys) != len(true_keys):
        raise InputError(
            f"on names {len(keys)} columns and true_on {len(true_keys)}. They must pair up."
        )
    return keys, true_keys


def _id_columns(
    id: Any, per_row: Path | None, silhouette: str, keys: tuple[str, ...]
) -> tuple[str, ...]:
    ids = as_names("id", id)
    if per_row is None:
        if ids:
            raise InputError(
                "id names a column for the per_row output, and needs per_row (--per-row)."
            )
        return ()
    if silhouette == "sampled":
        raise InputError("per_row writes every row's exact silhouette, so it cannot be sampled.")
    if clash := set(ids or keys) & set(ROW_COLUMNS):
        raise InputError(
            f"per_row writes a column {clash.pop()!r} itself. Use an id of another name."
        )
    return ids or keys


def _check_per_row(source: Source, joined: bool) -> None:
    if not source.selection.features:
        raise InputError("per_row writes silhouettes, which need features (features, --features).")
    if not source.repeatable and not joined:
        raise InputError("per_row needs a second read, and this input can be read only once.")
