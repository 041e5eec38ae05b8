"""``streameval score``."""

from typing import Any

import click

from streameval.cli import options
from streameval.cli.printing import conclude


@click.command(
    cls=options.Command, short_help="Score the labelings in Parquet, Arrow or CSV files."
)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@options.columns
@options.scores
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
@options.names(
    "--true-data", metavar="PATH", help="Read --true from these files, joined by --on. Repeatable."
)
@options.names("--on", help="The key to join by. Repeatable.")
@options.names("--true-on", help="The key in --true-data, if named otherwise. Repeatable.")
@options.outputs
@click.option("--details", is_flag=True, help="Also print the worst clusters of each labeling.")
@click.option("--per-cluster", metavar="PATH", help="Write each cluster's details to Parquet.")
@click.option("--per-row", metavar="PATH", help="Write each row's exact silhouette to Parquet.")
@options.names("--id", help="A column that names the rows in --per-row. Repeatable.")
@options.files
@options.execution
@click.option(
    "--memory-limit", metavar="SIZE", help="Bound a local run, such as 4GB, by spilling to disk."
)
@click.option("--temp-dir", metavar="DIR", help="Where to spill.")
@click.option(
    "--progress/--no-progress", default=True, help="Show a progress bar, on a terminal only."
)
def score(
    paths: tuple[str, ...],
    format: str,
    html: str | None,
    details: bool,
    scheduler: str | None,
    fail_under: dict[str, float],
    fail_over: dict[str, float],
    **keywords: Any,
) -> int:
    """Score the labelings in files, folders, globs or URLs of Parquet, Arrow IPC or CSV.

    \b
    streameval score runs/ --pred kmeans --pred 'dbscan_*' --true label --features embedding
    """
    from streameval.api.evaluate import evaluate
    from streameval.data.label_column import untyped_label
    from streameval.outputs.staging import Outputs
    from streameval.render.page_file import stage_page
    from streameval.results.thresholds import Thresholds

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
        return conclude(report, format, thresholds, page, details)
