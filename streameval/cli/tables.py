"""Print a table to standard output."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from streameval.cli.printing import STANDARD_OUTPUT
from streameval.outputs.staging import writing

if TYPE_CHECKING:
    from rich.console import RenderableType


@writing(STANDARD_OUTPUT)
def print_table(of_width: Callable[[int], RenderableType]) -> None:
    """Print what ``of_width`` lays out for the terminal's width, without padding at line ends."""
    from rich.console import Console

    console = Console(highlight=False)
    with console.capture() as captured:
        console.print(of_width(console.width))
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)
