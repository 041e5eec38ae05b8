"""Find how a delimited file uses quotes. Read the wrong way, a quote swallows the rows after it."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from enum import Enum
from typing import Any

import numpy as np

from streameval.errors import InputError, count_notice
from streameval.formats.csv_header import Header
from streameval.kernels import quotes
from streameval.kernels.compile import Array

_BLOCK = 1 << 20


class Quoting(Enum):
    DOUBLED = "doubled"  # RFC 4180
    BACKSLASH = "backslash"  # Spark's default
    NONE = "none"  # Plain TSV


def find_quoting(
    open_rows: Callable[[], AbstractContextManager[Any]], name: str, header: Header
) -> Quoting:
    """``open_rows`` gives the UTF-8 text below the header. Any line of it may decide."""

    def scan(backslash: bool) -> tuple[Array, bool]:
        tally, may_escape = np.zeros(quotes.TALLY_SIZE, np.int64), False
        with open_rows() as stream:
            for block in _blocks(stream):
                if b'"' not in block and tally[quotes.STATE] < quotes.QUOTED:
                    block = block[-1:]
                may_escape |= b"\\" in block and b'\\"' in block
                _follow(block, header.delimiter, backslash, tally)
        return tally, may_escape

    quoting, (tally, may_escape) = Quoting.DOUBLED, scan(False)
    if may_escape:
        escaped, _ = scan(True)
        if escaped[quotes.ESCAPES] and _faults(escaped) < _faults(tally):
            quoting, tally = Quoting.BACKSLASH, escaped
    if not tally[quotes.MULTILINE]:
        return quoting
    with open_rows() as stream:
        lines = io.TextIOWrapper(stream, "latin-1")
        marks = len(header.columns) - 1
        whole = marks and all(
            line.count(header.delimiter) == marks for line in lines if line.strip()
        )
    if whole and header.delimiter == "\t":
        return Quoting.NONE
    if tally[quotes.BROKEN] or (tally[quotes.STATE] == quotes.QUOTED and tally[quotes.SPANS]):
        raise InputError(
            f"{name} has a quote that is never closed, and would swallow the rows after it. "
            'Close it, or write such a cell in quotes with its own quotes doubled ("").'
        )
    if whole:
        count_notice(
            f"{{count}} quoted cells of {name} span lines that look like rows, and were each read "
            "as one cell. If those are rows, remove the quotes.",
            int(tally[quotes.MULTILINE]),
        )
    return quoting


def _faults(tally: Array) -> tuple[int, int, int]:
    unclosed = int(tally[quotes.STATE] == quotes.QUOTED)
    return tally[quotes.STRAYS] + unclosed, tally[quotes.INNER], tally[quotes.MULTILINE]


def _blocks(stream: Any) -> Iterator[bytearray]:
    while block := bytearray(stream.read(_BLOCK)):
        while block.endswith(b"\\") and (following := stream.read(1)):
            block += following
        yield block


def _follow(block: bytearray, delimiter: str, backslash: bool, tally: Array) -> None:
    quotes.follow_quotes(np.frombuffer(block, np.uint8), ord(delimiter), backslash, tally)


class DoubledQuotes(io.RawIOBase):
    """Text with its escaped quotes doubled. Arrow's own escape would act in unquoted cells too."""

    def __init__(self, stream: Any, delimiter: str) -> None:
        self._blocks, self._delimiter = _blocks(stream), delimiter
        self._tally = np.zeros(quotes.TALLY_SIZE, np.int64)
        self._ready = bytearray()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._ready:
            self._ready = next(self._blocks, bytearray())
            _follow(self._ready, self._delimiter, True, self._tally)
        size = min(len(buffer), len(self._ready))
        buffer[:size] = self._ready[:size]
        del self._ready[:size]
        return size
