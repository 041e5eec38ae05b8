"""The flags that several subcommands share. Each is named after its keyword in ``evaluate``."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click

from streameval.errors import warn

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Command(click.Command):
    """Warns of a flag that takes one value and is given more, of which click keeps the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(given).items():
            if count > 1 and not flag.multiple:
                _warn_of_repeats("/".join(flag.opts + flag.secondary_opts), count)
        return super().parse_args(ctx, args)


def _warn_of_repeats(what: str, count: int) -> None:
    warn(f"{what} is given {count} times, and takes one value. Only the last counts.")


def _together(*options: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def choice(flag: str, values: str, help: str) -> Decorator:
    """The first value is the default."""
    kind = click.Choice(values.split(), case_sensitive=False)
    return click.option(flag, type=kind, default=values.split()[0], show_default=True, help=help)


def names(*flags: str, help: str, metavar: str = "COL", required: bool = False) -> Decorator:
    """A flag that may be repeated, and is ``None`` when absent."""
    return click.option(
        *flags,
        multiple=True,
        metavar=metavar,
        required=required,
        help=help,
        callback=lambda _, __, value: list(value) or None,
    )


def pairs(*flags: str, metavar: str, read: Callable[[str], Any], help: str) -> Decorator:
    def collect(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
        try:
            given = [
                (name.strip(), read(value))
                for name, value in (text.split("=", 1) for text in texts)
            ]
        except ValueError:  # The text is not echoed: it may be a secret.
            raise click.BadParameter(f"write it as {metavar}.") from None
        for name, count in Counter(name for name, _ in given).items():
            if count > 1:
                _warn_of_repeats(f"{flags[0]} {name}", count)
        return dict(given)

    return click.option(*flags, multiple=True, metavar=metavar, callback=collect, help=help)


def _storage_value(text: str) -> Any:
    """Digits stay text, as a key made of them must."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return json.loads(text) if text.startswith("{") else text


_NOISE = "cluster drop singletons"


def labels(pred_required: bool) -> Decorator:
    return _together(
        names(
            "--pred",
            required=pred_required,
            help="Predicted labels: a column, or a pattern such as 'k_*'. Repeatable.",
        ),
        click.option("--true", metavar="COL", help="True labels."),
    )


features = names(
    "--features", help="One list column, or scalar columns by name or pattern. Repeatable."
)
policy = _together(
    choice(
        "--missing", "error drop singletons", "What to do with rows that lack a label or a feature."
    ),
    choice("--noise", _NOISE, "What to do with noise among the predicted labels."),
    choice("--true-noise", _NOISE, "What to do with noise among the true labels."),
    click.option(
        "--noise-label",
        default="-1",
        show_default=True,
        metavar="LABEL",
        help="The label that marks noise.",
    ),
)
columns = _together(labels(pred_required=True), features, policy)
by = names("--by", help="Also score the rows of each value of this column. Repeat to combine.")
rows = _together(
    by,
    click.option("--counts", metavar="COL", help="How many rows each row stands for."),
    click.option("--normalize", is_flag=True, help="Scale each row of features to unit length."),
    click.option(
        "--centroids", metavar="FILE", help="The model's centroids, for Davies-Bouldin in one pass."
    ),
)
min_rows = click.option(
    "--min-rows",
    type=click.IntRange(0),
    default=1,
    show_default=True,
    help="Thresholds pass over smaller slices, and the table lists them last.",
)
truth = _together(
    names("--true-data", metavar="PATH", help="Read --true from these files. Repeatable."),
    names("--on", help="The key to join by. Repeatable."),
    names("--true-on", help="The key in --true-data, if named otherwise. Repeatable."),
    names("--true-pairs", help="Give it twice: --true-data lists matching keys in these columns."),
    click.option(
        "--true-sample",
        type=click.Choice(["rows", "classes", "classes_by_size"], case_sensitive=False),
        help="How the rows with a true label were drawn. The scores are then estimated for all.",
    ),
)
memory = _together(
    click.option(
        "--memory-limit",
        metavar="SIZE",
        help="Bound a local run, such as 4GB, by spilling to disk.",
    ),
    click.option("--temp-dir", metavar="DIR", help="Where to spill."),
    click.option(
        "--progress/--no-progress", default=True, help="Show a progress bar, on a terminal only."
    ),
)
scores = _together(
    names(
        "--metric",
        "--metrics",
        "metrics",
        metavar="NAME",
        help="Scores (see `streameval scores`), 'one_pass' or 'all'. Repeat it, or use commas. "
        "By default, the main scores.",
    ),
    choice(
        "--average-method",
        "arithmetic min geometric max",
        "How NMI and AMI average the two entropies.",
    ),
    click.option(
        "--beta",
        type=float,
        default=1.0,
        show_default=True,
        help="The V-measure's weight on completeness.",
    ),
    pairs(
        "--fail-under",
        metavar="NAME=NUMBER",
        read=float,
        help="Exit 1 if a score is under this. Repeatable.",
    ),
    pairs(
        "--fail-over",
        metavar="NAME=NUMBER",
        read=float,
        help="Exit 1 if a score is over this. Repeatable.",
    ),
)
files = _together(
    click.option(
        "--delimiter", metavar="CHAR", help="Of CSV files. By default, found from the header."
    ),
    click.option(
        "--encoding", default="utf-8", show_default=True, metavar="NAME", help="Of CSV files."
    ),
    names(
        "--na-value",
        "na_values",
        metavar="TEXT",
        help="A label or feature that means missing, such as NA. Repeatable.",
    ),
    pairs(
        "--storage-option",
        "storage_options",
        metavar="KEY=VALUE",
        read=_storage_value,
        help="For fsspec, to open URLs. Repeatable.",
    ),
)
execution = _together(
    click.option(
        "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, not on local threads."
    ),
    click.option(
        "--workers", type=int, metavar="N", help="Local threads. By default, one for each core."
    ),
)
outputs = _together(
    choice("--format", "table json csv", "Of the results on standard output."),
    click.option(
        "--html", metavar="FILE", help="Also write a report with charts and the worst clusters."
    ),
    click.option(
        "--save-state", metavar="FILE", help="Also save the summary, for `merge` or `--baseline`."
    ),
)


def client_at(scheduler: str | None) -> AbstractContextManager[Any]:
    from streameval.execution.cluster import connected

    return nullcontext() if scheduler is None else connected(scheduler)
