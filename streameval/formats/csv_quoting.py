"""Find how a delimited file uses quotes. Read the wrong way, a quote swallows the rows after it."""

from dataclasses import replace

from streameval.errors import InputError
from streameval.formats.text_blocks import Scan, Splitter, Syntax
from streameval.kernels import quotes


def find_quoting(
    splitter: Splitter, syntax: Syntax, name: str, columns: int
) -> tuple[Syntax, Scan, int]:
    """The file's syntax, the scan by it, and how many of its cells span lines that look like rows.

    Any line may decide. Most files need one scan.
    """
    scan = splitter.scan(syntax)
    if scan.tally[quotes.BACKSLASHED]:
        escaped = splitter.scan(other := replace(syntax, quoting=quotes.ESCAPED))
        if escaped.tally[quotes.ESCAPES] and _faults(escaped) < _faults(scan):
            syntax, scan = other, escaped
    tally = scan.tally
    if not tally[quotes.MULTILINE]:
        return syntax, scan, 0
    all_rows = columns > 1 and splitter.all_lines_hold(syntax.delimiter, columns - 1)
    if all_rows and syntax.delimiter == "\t":
        plain = replace(syntax, quoting=quotes.PLAIN)
        return plain, splitter.scan(plain), 0
    if tally[quotes.BROKEN] or (tally[quotes.OPEN] and tally[quotes.SPANS]):
        raise InputError(
            f"{name} has a quote that is never closed, and would swallow the rows after it. "
            'Close it, or write such a cell in quotes with its own quotes doubled ("").'
        )
    return syntax, scan, int(tally[quotes.MULTILINE]) * all_rows


def _faults(scan: Scan) -> tuple[int, int, int]:
    tally = scan.tally
    return tally[quotes.STRAYS] + tally[quotes.OPEN], tally[quotes.INNER], tally[quotes.MULTILINE]
