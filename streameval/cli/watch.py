"""``streameval watch``."""

from typing import Any

import click

from streameval.cli import options


@click.command(cls=options.Command, short_help="Follow a growing folder, counting every row once.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--state", required=True, metavar="DIR", help="Where the watcher keeps what it has counted."
)
@options.columns
@options.rows
@options.scores
@options.names(
    "--true-data",
    metavar="PATH",
    help="Watch these files too, for --true, joined by --on. Repeatable.",
)
@options.names("--on", help="The key to join by. Repeatable.")
@options.names("--true-on", help="The key in --true-data, if named otherwise. Repeatable.")
@click.option(
    "--truth-within",
    metavar="DURATION",
    help="How long rows wait for their partners. By default the retention, or without --time 7d.",
)
@click.option("--time", metavar="COL", help="Event times, for windows.")
@click.option("--window", metavar="DURATION", help="The length of a window, such as 1h.")
@click.option(
    "--slide", metavar="DURATION", help="How far apart windows start. By default, their length."
)
@click.option(
    "--retention", metavar="DURATION", help="How long windows are kept. By default, 1,000 of them."
)
@click.option(
    "--min-rows",
    type=click.IntRange(0),
    default=1,
    show_default=True,
    help="A threshold waits until a window or slice has this many rows.",
)
@click.option(
    "--baseline",
    metavar="STATE",
    help="Measure drift from this saved state, not from the last healthy window.",
)
@click.option(
    "--accept-drift",
    is_flag=True,
    help="Before counting, take the latest closed window as the new normal.",
)
@click.option(
    "--alerts-after",
    type=click.IntRange(0),
    default=0,
    metavar="SEQUENCE",
    help="In JSON, give only the alert history that is newer than this.",
)
@click.option(
    "--on-delete",
    type=click.Choice(["keep", "forget"]),
    help="Whether the rows of a vanished file stay counted.",
)
@click.option(
    "--interval",
    default="10s",
    show_default=True,
    metavar="DURATION",
    help="The pause between rounds.",
)
@click.option("--once", is_flag=True, help="Do one round and exit, as for cron.")
@click.option(
    "--prometheus-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Serve the scores to Prometheus.",
)
@click.option(
    "--prometheus-address",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Where to listen.",
)
@options.outputs
@click.option("--windows", metavar="FILE", help="Also write every kept window's scores, as CSV.")
@options.files
@options.execution
def watch(**flags: Any) -> int:
    """Score each file that arrives, with the one-pass scores, without reading history again.

    \b
    streameval watch events/ --state state/ --pred cluster --true label --time at --window 1h
    """
    from streameval.cli.watching import watch_folder

    return watch_folder(flags)
