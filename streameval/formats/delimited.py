"""CSV and TSV, streamed as untyped text: inferring types would merge `01` with `1`."""

import codecs
import io
import lzma
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streameval.data.batch import Selection
from streameval.data.raw import RawColumn, Untyped, text_buffers
from streameval.errors import InputError, count_notice
from streameval.formats.base import Format, Outline
from streameval.formats.csv_header import (
    Header,
    find_header,
    line_too_long,
    no_header,
)
from streameval.formats.csv_quoting import DoubledQuotes, Quoting, find_quoting
from streameval.kernels.cells import ANY_TITLE, BLANK, OWN_TITLE, keep_filler
from streameval.kernels.compile import Array
from streameval.limits import limits
from streameval.storage.locations import DataFile

_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_TITLES_COMPARED = 16


@dataclass(frozen=True)
class Delimited(Format):
    delimiter: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        mark = self.delimiter
        if mark is not None and (
            not isinstance(mark, str) or len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'
        ):
            raise InputError(f"delimiter must be one ASCII character or 'tab', not {mark!r}.")
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError):
            raise InputError(f"{self.encoding!r} is not a known text encoding.") from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)

    def outline(self, file: DataFile, stream: pa.NativeFile, wanted: Selection) -> Outline:
        return Outline(self._header(file, wanted).columns, None)

    def read(
        self,
        file: DataFile,
        stream: pa.NativeFile,
        selection: Selection,
        positions: Mapping[str, int],
        groups: Sequence[int],
    ) -> Iterator[tuple[int, dict[str, RawColumn]]]:
        header = self._header(file, selection)
        if header.is_all:
            return
        for batch in self._data_rows(file, header, sorted(set(positions.values())) or [0]):
            cells = {name: batch.column(str(position)) for name, position in positions.items()}
            yield len(batch), {name: Untyped(cells[name], header.delimiter) for name in cells}

    def _header(self, file: DataFile, wanted: Selection) -> Header:
        with self._decompressed(file) as stream:
            text = io.TextIOWrapper(stream, self.encoding, newline="")
            return find_header(
                text, file.name, wanted.columns, self.delimiter, file.partition_values()
            )

    def _data_rows(
        self, file: DataFile, header: Header, positions: list[int]
    ) -> Iterator[pa.RecordBatch]:
        """Leave out rows that are blank or repeat the header.

        Only a row's other cells can tell a blank row from a missing label, so at the first doubt
        the file is opened again with all its columns.
        """
        quoting = find_quoting(partial(self._below_header, file, header), file.name, header)
        if header.may_be_data and len(header.columns) > 1:
            count_notice(
                "The first row of {count} CSV files was taken for a header though it holds "
                "numbers. If it is data, add a header above it.",
                1,
            )
        done = 0
        for batch in self._batches(file, header, quoting, positions):
            if _filler(batch, header, positions).any():
                break
            done += len(batch)
            yield batch
        else:
            return
        everything = list(range(len(header.columns)))
        for batch in self._batches(file, header, quoting, positions, everything):
            rest, done = batch[done:], max(done - len(batch), 0)
            if len(rest):
                verdicts = _filler(rest, header, everything)
                if (verdicts == ANY_TITLE).any():
                    raise InputError(
                        f"{file.name} repeats its header with the columns in another order. "
                        "Keep the parts in separate files."
                    )
                if repeats := np.count_nonzero((verdicts & (OWN_TITLE | BLANK)) == OWN_TITLE):
                    if header.may_be_data:
                        raise no_header(file.name, "has rows equal to its first")
                    count_notice(
                        f"{{count}} rows of {file.name} repeat its header, and were left out.",
                        int(repeats),
                    )
                yield rest.filter(pa.array(verdicts == 0))

    def _batches(
        self,
        file: DataFile,
        header: Header,
        quoting: Quoting,
        positions: list[int],
        unchecked: Sequence[int] = (),
    ) -> Iterator[pa.RecordBatch]:
        names = [str(position) for position in range(len(header.columns))]
        types = {names[position]: pa.binary() for position in (*unchecked, -1)}
        types |= {names[position]: pa.string() for position in positions}
        blanks = f" \t{header.delimiter}"
        with self._below_header(file, header) as stream:
            if quoting is Quoting.BACKSLASH:
                stream = io.BufferedReader(DoubledQuotes(stream, header.delimiter))
            reader = pa.csv.open_csv(
                stream,
                pa.csv.ReadOptions(
                    column_names=names,
                    block_size=limits().csv_line_bytes,
                    use_threads=False,
                ),
                pa.csv.ParseOptions(
                    delimiter=header.delimiter,
                    quote_char=quoting is not Quoting.NONE and '"',
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip(blanks) else "skip",
                ),
                pa.csv.ConvertOptions(column_types=types, include_columns=list(types)),
            )
            # Checking a block takes as long as parsing it, and one task has the whole file.
            with ThreadPoolExecutor(1) as parser:
                upcoming = parser.submit(next, reader, None)
                while (batch := upcoming.result()) is not None:
                    upcoming = parser.submit(next, reader, None)
                    if len(batch):
                        yield batch

    @contextmanager
    def _below_header(self, file: DataFile, header: Header) -> Iterator[Any]:
        """The text in UTF-8, from the line after the header."""
        with self._decompressed(file) as stream:
            if self.encoding != "utf-8":
                stream = pa.transcoding_input_stream(stream, self.encoding, "utf-8")
            lines, previous = header.lines, b""
            while lines and (byte := stream.read(1)):
                lines -= byte == b"\r" or (byte == b"\n" and previous != b"\r")
                previous = byte
            yield stream

    @contextmanager
    def _decompressed(self, file: DataFile) -> Iterator[Any]:
        suffix = file.name.rpartition(".")[2].lower()
        try:
            with file.open() as stream:
                if suffix == "xz":
                    with lzma.LZMAFile(stream) as unpacked:
                        yield unpacked
                else:
                    yield pa.input_stream(stream, _CODECS.get(suffix), buffer_size=1 << 20)
        except lzma.LZMAError as error:
            raise OSError(error) from None
        except (UnicodeError, pa.ArrowInvalid) as error:
            if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                raise InputError(
                    f"{file.name} is not {self.encoding} text. If it is CSV, name its encoding "
                    "(--encoding), such as cp1252 or utf-16; else save it as CSV or Parquet."
                ) from None
            if "straddl" in str(error):
                raise line_too_long(file.name) from None
            raise InputError(
                f"Cannot read {file.name}: {str(error)[:300]}. Give every row the header's "
                "cells, or name the delimiter (--delimiter)."
            ) from None


def _filler(batch: pa.RecordBatch, header: Header, positions: list[int]) -> Array:
    """For each row: whether its cells at ``positions`` are all blank, or all from the header."""
    # In a file of one column, only an empty line is no row.
    possible = BLANK | OWN_TITLE | ANY_TITLE if len(header.columns) > 1 else 0
    if header.is_numbered:  # Such names are common labels too.
        possible &= BLANK
    elif all(cell.isdigit() for cell in header.columns if cell):
        possible &= BLANK | OWN_TITLE
    verdicts = np.full(len(batch), possible, np.uint8)
    for position in positions:
        names = [header.columns[position], *header.columns[:_TITLES_COMPARED]]
        titles = [name.encode() for name in dict.fromkeys(names)]
        bounds = np.cumsum([0, *map(len, titles)])
        cells = text_buffers(batch.column(str(position)))
        keep_filler(*cells, bounds, np.frombuffer(b"".join(titles), np.uint8), verdicts)
        if not verdicts.any():
            break
    return verdicts
