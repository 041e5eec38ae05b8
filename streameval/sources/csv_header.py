"""Find a delimited file's header and delimiter, guided by the columns that were asked for."""

import csv
import io
from dataclasses import dataclass
from fnmatch import fnmatchcase

from streameval.errors import InputError
from streameval.sources.names import is_pattern, loosely

LONGEST_LINE = 4 << 20
_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 100


@dataclass(frozen=True)
class Header:
    columns: list[str]
    delimiter: str
    is_all: bool  # Nothing follows it.
    lines: int  # To skip before the data: the header, and any title above it.


def line_too_long(name: str) -> InputError:
    return InputError(
        f"{name} has a line longer than the limit of {LONGEST_LINE >> 20} MiB. "
        "Look for a quote that is never closed, or convert the file to Parquet."
    )


def find_header(text: io.TextIOBase, name: str, wanted: list[str], delimiter: str | None) -> Header:
    """The first line that names most of the wanted columns, and not in one cell if possible."""
    lines = _first_lines(text, name)
    ended = not text.read(1)
    names = {loosely(column) for column in wanted}
    patterns = [column for column in names if is_pattern(column)]

    def merit(header: Header) -> tuple[int, bool, int, int]:
        cells = {loosely(cell) for cell in header.columns} - {""}
        matched = sum(any(fnmatchcase(cell, pattern) for cell in cells) for pattern in patterns)
        return len(names & cells) + matched, len(cells) > 1, -header.lines, len(header.columns)

    rivals = []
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
    return best


def _first_lines(text: io.TextIOBase, name: str) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < _LINES_SEARCHED and size < 1 << 18:
        line = text.readline(LONGEST_LINE + 1)
        if not line:
            break
        if len(line) > LONGEST_LINE:
            raise line_too_long(name)
        lines.append(line if lines else line.removeprefix("\ufeff"))
        size += len(line)
    return lines
