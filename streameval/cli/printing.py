"""Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from streameval.errors import printable
from streameval.outputs.staging import StagedFile, writing

if TYPE_CHECKING:
    from streameval.api.report import Report
    from streameval.results.thresholds import Thresholds

DONE, CROSSED, BAD_INPUT, FAILED, INTERRUPTED = 0, 1, 2, 3, 130
STANDARD_OUTPUT = "standard output"
_ALERTS_SHOWN = 200


def say(message: object) -> None:
    print(printable(message), file=sys.stderr, flush=True)


@writing(STANDARD_OUTPUT)
def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False), flush=True)


@writing(STANDARD_OUTPUT)
def print_report(report: Report, format: str, details: bool = False) -> None:
    if format == "json":
        print_json(report.to_dict())
        return
    from rich.console import Console

    from streameval.render import terminal

    console = Console()
    if format == "csv":
        print(terminal.as_csv(report), end="", flush=True)
    elif console.is_terminal:
        console.print(terminal.render(report, console.width, details))
    else:
        print(terminal.as_text(report, console.width, details), flush=True)


def say_alerts(alerts: list[str]) -> None:
    for alert in alerts[:_ALERTS_SHOWN]:
        say(f"threshold crossed: {alert}")
    if len(alerts) > _ALERTS_SHOWN:
        say(f"threshold crossed: {len(alerts) - _ALERTS_SHOWN:,} more times.")


def conclude(
    report: Report,
    format: str,
    thresholds: Thresholds,
    page: StagedFile | None,
    details: bool = False,
    min_rows: int = 1,
) -> int:
    """Judge a finished report, write its page and print it. Returns the exit status."""
    alerts = [str(alert) for alert in thresholds.judge(report, min_rows=min_rows)]
    if report._slices:  # They are listed by the score that is being watched.
        ranking = {"ranked_by": next(iter(thresholds.names), None), "min_rows": min_rows}
        report = replace(report, _run=report._run | ranking)
    if page is not None:
        from streameval.render.page import write_page

        write_page(report, page, alerts=alerts)
    print_report(report, format, details)
    say_alerts(alerts)
    return CROSSED if alerts else DONE
