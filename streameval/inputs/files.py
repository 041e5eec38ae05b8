"""A set of files as one input: check every footer first, then cut the files into pieces."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from streameval.data.batch import Batch, Selection
from streameval.data.checking import check, locating
from streameval.data.features import check_feature_type
from streameval.data.label_column import kind_of_type
from streameval.data.names import find_column, loosely, no_such_column, resolve
from streameval.data.raw import Constant, RawBatch
from streameval.errors import InputError, some_of, warn
from streameval.formats.base import Format, Outline
from streameval.formats.delimited import Delimited
from streameval.formats.ipc import Ipc
from streameval.formats.parquet import Parquet
from streameval.inputs.dataset import DataSet, Mapper, Piece, Source, piece_size
from streameval.storage.listing import IPC, PARQUET, list_files
from streameval.storage.locations import DataFile, without_secrets

_FOOTERS_PER_TASK = 64


@dataclass(frozen=True)
class FileOptions:
    storage_options: Mapping[str, Any] | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    na_values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        Delimited(self.delimiter, self.encoding)  # It checks them.

    def format_of(self, file: DataFile) -> Format:
        return {PARQUET: Parquet(), IPC: Ipc()}.get(file.format) or Delimited(
            self.delimiter, self.encoding
        )


@dataclass(frozen=True)
class Footer:
    """What is kept of a file's outline once it has been checked."""

    positions: dict[str, int]  # The selected columns that are stored, not taken from the path.
    kinds: dict[str, str]
    groups: list[int] | None
    row_bytes: int
    checksum: int | None = None


@dataclass(frozen=True, kw_only=True)
class FilePiece(Piece):
    file: DataFile
    format: Format
    number: int
    positions: dict[str, int]
    groups: range = range(0)
    first_row: int = 0
    own_numbering: bool = True

    def read(self, selection: Selection, *needed: Any) -> Iterator[Batch]:
        wanted = selection.columns
        positions = {name: self.positions[name] for name in wanted if name in self.positions}
        keys = self.file.partition_values()
        row = self.first_row
        with self.file.opened() as stream:
            for rows, columns in self.format.read(
                self.file, stream, selection, positions, self.groups
            ):
                columns |= {
                    name: Constant(keys[name], rows) for name in wanted if name not in columns
                }
                yield from check(RawBatch(self.file.name, row, columns), selection, self.number)
                row += rows
            if self.rows not in (None, row - self.first_row):
                raise OSError(f"its footer promises {self.rows} rows, not {row - self.first_row}")


class FileSource(Source):
    def __init__(self, files: Sequence[DataFile], wanted: Selection, options: FileOptions) -> None:
        self._files, self.paths = files, [file.path for file in files]
        self._wanted, self._options = wanted, options
        self.selection = select_among(files, options, wanted)

    @classmethod
    def find(cls, paths: Sequence[str], wanted: Selection, options: FileOptions) -> FileSource:
        listing = list_files(paths, options.storage_options or {}, watching=False)
        for message in listing.warnings():
            warn(message)
        source = cls(listing.files, wanted, options)
        source.title = ", ".join(map(without_secrets, paths))
        return source

    def open(self, run: Mapper) -> DataSet:
        files = self._files
        step = min(_FOOTERS_PER_TASK, max(len(files) // 8, 1 if files[0].store else 16))
        options = replace(self._options, storage_options=None)  # Each file has its own store.
        inspect = partial(_read_footers, options, self._wanted, self.selection)
        bundles = [files[start : start + step] for start in range(0, len(files), step)]
        footers = [footer for found in run("check-footers", inspect, bundles) for footer in found]
        _check_kinds(files, footers)
        total = sum(sum(footer.groups or []) * footer.row_bytes for footer in footers)
        target = piece_size(total)
        return DataSet(
            self.selection,
            tuple(
                piece
                for number, (file, footer) in enumerate(zip(files, footers, strict=True))
                for piece in cut_file(file, self._options.format_of(file), footer, target, number)
            ),
        )


def cut_file(
    file: DataFile, format: Format, footer: Footer, target: int, number: int = 0
) -> Iterator[FilePiece]:
    # A file that does not count its rows is taken to swell as much as small integers in text do.
    whole = FilePiece(
        file=replace(file, checksum=footer.checksum),
        format=format,
        number=number,
        positions=footer.positions,
        rows=None,
        size=3 * file.size,
    )
    if footer.groups is None:
        yield whole
        return
    first_group = first_row = rows = 0
    for group, group_rows in enumerate(footer.groups, start=1):
        rows += group_rows
        size = rows * footer.row_bytes
        if rows and (size >= target or group == len(footer.groups)):
            groups = range(first_group, group)
            yield replace(whole, rows=rows, size=size, groups=groups, first_row=first_row)
            first_group, first_row, rows = group, first_row + rows, 0


def select_among(files: Sequence[DataFile], options: FileOptions, wanted: Selection) -> Selection:
    """Find the columns in the first file that has rows: an empty part may have any columns."""
    for file in files:
        outline = _outline(file, options.format_of(file), wanted)
        if not outline.is_empty:
            return _resolve(file, outline, wanted)
    return select_in(files[0], options.format_of(files[0]), wanted)


def select_in(file: DataFile, format: Format, wanted: Selection) -> Selection:
    return _resolve(file, _outline(file, format, wanted), wanted)


def _outline(file: DataFile, format: Format, wanted: Selection) -> Outline:
    with file.opened() as stream:
        return format.outline(file, stream, wanted)


def _resolve(file: DataFile, outline: Outline, wanted: Selection) -> Selection:
    columns = outline.columns + [
        key for key in file.partition_values() if key not in outline.columns
    ]
    return resolve(wanted, columns, file.name, loose=outline.types is None)


def _read_footers(
    options: FileOptions, wanted: Selection, selection: Selection, files: Sequence[DataFile]
) -> list[Footer]:
    return [read_footer(file, options.format_of(file), wanted, selection) for file in files]


def read_footer(file: DataFile, format: Format, wanted: Selection, selection: Selection) -> Footer:
    """Check that a file has the selected columns, in types that can be scored."""
    outline = _outline(file, format, selection)
    if outline.is_empty:
        return Footer({}, {}, [], 0)  # Writers give an empty part whatever types they like.
    positions, keys = {}, file.partition_values()
    for name in selection.columns:
        position = find_column(name, outline.columns, file.name, loose=outline.types is None)
        if position is not None:
            positions[name] = position
        elif name not in keys:
            raise no_such_column(name, outline.columns, file.name)
    if wanted.columns != selection.columns:
        known = {loosely(name) for name in selection.columns}
        extra = [
            name for name in _resolve(file, outline, wanted).columns if loosely(name) not in known
        ]
        if extra:
            raise InputError(
                f"In {file.name} the patterns also match {some_of(extra)}, which other files lack. "
                "Name the columns, or write the files alike."
            )
    kinds = {}
    for name, position in positions.items() if outline.types else ():
        stored = (outline.types or [])[position]
        with locating(file.name, name):
            if name in selection.labels and (kind := kind_of_type(stored)):
                kinds[name] = kind
            if name in selection.features:
                check_feature_type(stored)
    row_bytes = outline.row_bytes + 8 * (len(selection.columns) - len(positions))
    return Footer(positions, kinds, outline.groups, row_bytes, file.sample_checksum())


def _check_kinds(files: Sequence[DataFile], footers: Sequence[Footer]) -> None:
    first_seen: dict[str, tuple[str, DataFile]] = {}
    for file, footer in zip(files, footers, strict=True):
        for name, kind in footer.kinds.items():
            expected, example = first_seen.setdefault(name, (kind, file))
            if kind != expected:
                raise InputError(
                    f"Column {name!r} holds {expected} in {example.name} but {kind} in "
                    f"{file.name}, so equal-looking labels would not match. Rewrite one of them."
                )
