"""Find a delimited file's header and delimiter, guided by the columns that were asked for."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from streameval.data.names import is_pattern, loosely
from streameval.errors import InputError
from streameval.limits import limits

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 100
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Header:
    columns: list[str]
    delimiter: str
    is_all: bool  # Nothing follows it.
    lines: int  # To skip before the data: the header, and any title above it.

    @property
    def is_numbered(self) -> bool:
        """Whether the names are 0, 1, 2 and so on, as pandas gives to the columns of an array."""
        return self.columns == [str(position) for position in range(len(self.columns))]

    @property
    def may_be_data(self) -> bool:
        words = [cell for cell in self.columns if not _NUMBER.fullmatch(cell)]
        return len(words) < min(2, len(self.columns)) and "" not in words and not self.is_numbered


def no_header(name: str, problem: str) -> InputError:
    return InputError(
        f"{name} {problem}: it seems to have no header row. Add a first line that names the "
        "columns in words (in Spark, write with header=True)."
    )


def line_too_long(name: str) -> InputError:
    return InputError(
        f"{name} has a line longer than the limit of {limits().csv_line_bytes >> 20} MiB. "
        "Look for a quote that is never closed, or convert the file to Parquet."
    )


def find_header(
    text: io.TextIOBase, name: str, wanted: list[str], delimiter: str | None, keys: Collection[str]
) -> Header:
    """The first line that names most of the wanted columns, and not in one cell if possible.

    ``keys`` are the columns that the file's path supplies.
    """
    lines = _first_lines(text, name)
    ended = not text.read(1)
    names = {loosely(column) for column in wanted}
    patterns = [column for column in names if is_pattern(column)]

    def merit(header: Header) -> tuple[int, bool, int, int]:
        cells = {loosely(cell) for cell in header.columns} - {""}
        matched = sum(any(fnmatchcase(cell, pattern) for cell in cells) for pattern in patterns)
        return len(names & cells) + matched, len(cells) > 1, -header.lines, len(header.columns)

    rivals, rows_by = [], {}
    for candidate in delimiter or _DELIMITERS:
        # The first lines hold the header, so a cell too long for this parser only ends the search.
        rows = csv.reader(lines, delimiter=candidate, skipinitialspace=candidate != " ")
        headers = []
        try:
            for cells in rows:
                if "".join(cells).strip():
                    headers.append(
                        Header(
                            [cell.strip() for cell in cells],
                            candidate,
                            rows.line_num == len(lines) and ended,
                            rows.line_num,
                        )
                    )
        except csv.Error:
            pass
        rows_by[candidate] = headers
        rivals += sorted(headers, key=merit)[-1:]
    if not rivals:
        raise InputError(f"{name} has no header row: it is empty, or it is not delimited text.")
    best = max(rivals, key=merit)
    for rival in rivals:
        if merit(rival) == merit(best) and merit(best)[0] and rival.columns != best.columns:
            raise InputError(
                f"The header of {name} can be split at {best.delimiter!r} or at "
                f"{rival.delimiter!r}. Say which with delimiter (--delimiter)."
            )
    stored = [column for column in wanted if column not in keys]
    _refuse_data(best, rows_by[best.delimiter], name, stored)
    return best


def _refuse_data(header: Header, rows: list[Header], name: str, wanted: list[str]) -> None:
    """A row of data must be neither taken for the header nor offered as the columns' names."""
    cells = header.columns
    others = [row for row in rows if len(row.columns) == len(cells) and row.columns != cells]
    below = [row.columns for row in others if row.lines > header.lines]
    numbers = {at for at, cell in enumerate(cells) if _NUMBER.fullmatch(cell)}
    recurring = {at for at, cell in enumerate(cells) for row in below if cell and row[at] == cell}
    if below and any(
        at not in numbers and all(_NUMBER.fullmatch(row[at]) for row in below)
        for at in range(len(cells))
    ):
        return  # A word above numbers is a name.
    folded = [loosely(cell) for cell in cells]
    for column in wanted:
        found = loosely(column) in folded or any(fnmatchcase(c, loosely(column)) for c in folded)
        if not found and (numbers or recurring):
            raise no_header(name, f"has no column {column!r}")
    chosen = {at for at, cell in enumerate(folded) if cell in map(loosely, wanted)}
    words = chosen - numbers
    above = any(row.lines < header.lines and all(row.columns) for row in others)
    if (chosen & numbers and words and words <= recurring) or (header.may_be_data and above):
        raise no_header(name, "has the names asked for only among its data")


def _first_lines(text: io.TextIOBase, name: str) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < _LINES_SEARCHED and size < 1 << 18:
        line = text.readline(limits().csv_line_bytes + 1)
        if not line:
            break
        if len(line) > limits().csv_line_bytes:
            raise line_too_long(name)
        lines.append(line if lines else line.removeprefix("\ufeff"))
        size += len(line)
    return lines
