"""A report as a table for the terminal, and as CSV."""

import csv
import io

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

from streameval.errors import printable
from streameval.render import wording
from streameval.render.slices import TextTable, slice_table
from streameval.render.wording import Cell, Line
from streameval.results.results import Results

_GAP = 2
_SLICES_SHOWN = 12
_LONGEST_NAME = 28
_CSV_FIELDS = ("value", "exact", "low", "high", "rows", "note")


def as_text(report: Results, width: int = 80, details: bool = False) -> str:
    return plain_text(render(report, width, details), width)


def plain_text(shown: RenderableType, width: int) -> str:
    console = Console(file=io.StringIO(), width=width, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(shown)
    return "\n".join(line.replace("\xa0", " ").rstrip() for line in captured.get().splitlines())


def render(report: Results, width: int, details: bool = False) -> RenderableType:
    """Scores down and labelings across while they fit; else labelings down, in several tables."""
    names = [printable(pred) for pred in report]
    short = [wording.shortened(pred, min(_LONGEST_NAME, max(width // 3, 8))) for pred in report]
    names = short if len(set(short)) == len(short) else names
    scores = wording.score_lines(report)
    lines = scores + wording.count_lines(report)
    columns = zip(names, zip(*(line.cells for line in lines), strict=True), strict=True)
    needed = max(len(line.name) for line in lines) + len("higher") + _GAP
    needed += sum(_GAP + max(cell_len(name) + 1, *map(_width, cells)) for name, cells in columns)
    tables = (
        [_across(names, scores, lines)]
        if needed <= width or len(names) == 1
        else _down(names, lines, width)
    )
    parts: list[RenderableType] = [Text(wording.headline(report), style="bold")]
    for table in tables:
        parts += ["", table]
    parts += _slices(report, width)
    remarks = [wording.legend(scores), *wording.notes(report)]
    parts += ["", *(Text(remark, style="dim") for remark in remarks)]
    for pred, result in report.items() if details else ():
        for worst in wording.worst_clusters(result):
            parts += [
                "",
                Text(f"{printable(pred)}: {worst.title.lower()}", style="bold"),
                _listed(worst),
            ]
    return Group(*parts)


def _slices(report: Results, width: int) -> list[RenderableType]:
    found = slice_table(report, _SLICES_SHOWN, most_scores=6)
    return [] if found is None else ["", Text(found.title, style="bold"), text_table(found, width)]


def text_table(found: TextTable, width: int) -> Table:
    """The table, with as many of its columns as fit."""
    table, free = plain_table(), width
    for place, column in enumerate(zip(found.headings, *found.rows, strict=True)):
        free -= _GAP * (place > 0) + max(map(cell_len, column))
        if free < 0 and place > found.labels + 1:
            break
        justify: JustifyMethod = "left" if place < found.labels else "right"
        table.add_column(Text(column[0]), justify=justify, overflow="fold")
    for row in found.rows:
        table.add_row(*map(Text, row[: len(table.columns)]))
    return table


def _listed(worst: wording.Worst) -> RenderableType:
    table = plain_table()
    for column, heading in enumerate(worst.headings):
        table.add_column(heading, justify="right" if column in (1, 2) else "left", overflow="fold")
    for row in worst.rows:
        table.add_row(*map(Text, row))
    return table if worst.rows else "None."


def plain_table() -> Table:
    return Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1), collapse_padding=True
    )


def _width(cell: Cell) -> int:
    return max(len(cell.value), len(cell.margin)) + 1


def _text(cell: Cell, joint: str) -> Text:
    text = Text(
        cell.value + ("*" if cell.best else "\xa0"), style="bold green" if cell.best else ""
    )
    return text.append(f"{joint}{cell.margin}\xa0", style="dim") if cell.margin else text


def _across(names: list[str], scores: list[Line], lines: list[Line]) -> Table:
    table = plain_table()
    table.add_column("score", overflow="fold")
    table.add_column("better", style="dim")
    for name in names:
        table.add_column(Text(name + "\xa0"), justify="right", overflow="fold")
    for line in lines:
        cells = (_text(cell, "\n") for cell in line.cells)
        table.add_row(line.name, line.better, *cells, end_section=[line] == scores[-1:])
    return table


def _down(names: list[str], lines: list[Line], width: int) -> list[Table]:
    tables: list[Table] = []
    columns: list[list[list[Text]]] = []
    free = 0
    for line in lines:
        heading = [
            *line.name.replace("_", "_ ").split(),
            *([f"({line.better})"] if line.better else []),
        ]
        cells = [_text(cell, " " * cell.margin.startswith("-")) for cell in line.cells]
        needed = _GAP + max(*(len(word) + 1 for word in heading), *map(len, cells))
        if needed > free:
            tables.append(plain_table())
            tables[-1].add_column("pred", overflow="fold")
            columns.append([[Text(name) for name in names]])
            free = width - max(4, *map(cell_len, names))
        tables[-1].add_column(
            Text("\n".join(word + "\xa0" for word in heading)), justify="right", overflow="fold"
        )
        columns[-1].append(cells)
        free -= needed
    for table, content in zip(tables, columns, strict=True):
        for row in zip(*content, strict=True):
            table.add_row(*row)
    return tables


def as_csv(report: Results) -> str:
    """A line for each score of each column, in full precision, and then those of any slices."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    slicing = ["slice", *report._by] if report._slices else []
    writer.writerow(map(inert, ["pred", "score", *_CSV_FIELDS, *slicing]))
    parts: list[Results] = [report, *report._slices.values()]
    for part in parts:
        place = (
            [None] * len(slicing) if part is report else [part._title, *part._by_values.values()]
        )
        for pred, result in part.items():
            for name, score in result.items():
                fields = (getattr(score, field) for field in _CSV_FIELDS)
                writer.writerow(map(inert, [pred, name, *fields, *place]))
    return text.getvalue()


def inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)
