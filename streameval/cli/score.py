"""``streameval score``."""

import glob
import os
import re
from typing import Any

import click

from streameval.cli import options
from streameval.cli.printing import conclude

_NAMED = re.compile(r"([^/\\=]+)=(.+)")


def _named_paths(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
    """Paths by their names, or a list if none has one. A partition such as k=5 is a path."""
    found: dict[str, list[str]] = {}
    for text in texts:
        named = None if glob.glob(text) or os.path.exists(text) else _NAMED.fullmatch(text)
        name, path = named.groups() if named else ("", text)
        found.setdefault(name, []).append(path)
    if "" in found and len(found) > 1:
        raise click.BadParameter("give every path a NAME=, or none of them.")
    return found.get("") or found or None


@click.command(
    cls=options.Command, short_help="Score the labelings in Parquet, CSV or other files."
)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@options.labels(pred_required=False)
@options.features
@options.policy
@options.rows
@options.scores
@options.min_rows
@options.choice(
    "--distance", "euclidean sqeuclidean cosine manhattan", "The silhouette's distance."
)
@options.choice("--silhouette", "auto exact sampled", "auto is exact while that is cheap.")
@click.option(
    "--tolerance",
    type=float,
    default=0.005,
    show_default=True,
    help="Half-width of a sampled silhouette's 95% interval.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="For the sampled silhouette.")
@click.option(
    "--pred-data",
    multiple=True,
    metavar="[NAME=]PATH",
    callback=_named_paths,
    help="Read --pred from these files. Each NAME is a labeling of its own. Repeatable.",
)
@options.truth
@click.option("--positional", is_flag=True, help="Pair the data sets by row order, not by --on.")
@options.outputs
@click.option("--details", is_flag=True, help="Also print the worst clusters of each labeling.")
@click.option("--per-cluster", metavar="PATH", help="Write each cluster's details to Parquet.")
@click.option("--per-row", metavar="PATH", help="Write each row's exact silhouette to Parquet.")
@options.names("--id", help="A column that names the rows in --per-row. Repeatable.")
@options.files
@options.execution
@options.memory
def score(
    paths: tuple[str, ...],
    format: str,
    html: str | None,
    details: bool,
    scheduler: str | None,
    fail_under: dict[str, float],
    fail_over: dict[str, float],
    min_rows: int,
    **keywords: Any,
) -> int:
    """Score the labelings in files, folders, globs or URLs.

    They may hold Parquet, Arrow IPC, Delta, CSV, JSON Lines, AnnData, HDF5, Zarr or NumPy.

    \b
    streameval score runs/ --pred kmeans --pred 'dbscan_*' --true label --features embedding
    """
    from streameval.api.evaluate import evaluate
    from streameval.data.label_column import untyped_label
    from streameval.outputs.staging import Outputs
    from streameval.render.page_file import stage_page
    from streameval.results.thresholds import Thresholds

    if keywords["pred"] is None and keywords["pred_data"] is None:
        raise click.UsageError("Missing option '--pred'.")
    thresholds = Thresholds(fail_under, fail_over)
    thresholds.require(signals=())
    if scheduler is not None and keywords["memory_limit"] is not None:
        raise click.UsageError(
            "--memory-limit bounds a local run. Give a cluster's limit to `dask worker`."
        )
    keywords["metrics"] = thresholds.with_their_scores(keywords["metrics"])
    keywords["noise_label"] = untyped_label(keywords["noise_label"])
    with Outputs() as outputs:
        page = stage_page(outputs, html)
        with outputs.shared(), options.client_at(scheduler) as client:
            report = evaluate(paths, client=client, details=details or html is not None, **keywords)
        return conclude(report, format, thresholds, page, details, min_rows)
