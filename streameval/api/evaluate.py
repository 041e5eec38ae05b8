"""``evaluate``, with its parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from streameval.api.evaluation import Options, run_evaluation
from streameval.api.options import Path
from streameval.api.report import Report


def evaluate(
    data: Any = None,
    *,
    pred: Any = None,
    true: Any = None,
    features: str | Iterable[str] | None = None,
    metrics: str | Iterable[str] | None = None,
    by: Any = None,
    counts: Any = None,
    normalize: bool = False,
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
    na_values: str | Iterable[str] | None = None,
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
    return run_evaluation(data, pred, true, features, metrics, Options.of(locals()))
