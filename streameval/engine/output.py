"""Parquet that workers write in parts, and that appears whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from streameval.errors import InputError
from streameval.writing import check_writable, hidden_beside, refuse_overwriting, replacing

_PREFIX = "streameval-"


@dataclass(frozen=True)
class Parts:
    folder: Path

    def write(self, place: tuple[int, ...], table: pa.Table) -> None:
        """A task that runs twice writes the same name twice, so no row is repeated."""
        name = _PREFIX + "-".join(f"{number:012d}" for number in place) + ".parquet"
        if not self.folder.is_dir():
            raise InputError(f"A worker cannot see {self.folder.parent}. Write to a shared folder.")
        temporary = hidden_beside(self.folder / name)
        pq.write_table(table, temporary)
        os.replace(temporary, self.folder / name)


@contextmanager
def parquet_output(path: str | os.PathLike[str], inputs: Collection[str]) -> Iterator[Parts]:
    """One file if the path has an extension, else a folder of parts."""
    check_writable(path, folder_allowed=True)
    refuse_overwriting(path, inputs)
    target = Path(path).absolute()
    as_folder = target.is_dir() or (not target.suffix and not target.exists())
    if target.is_dir() and any(not entry.name.startswith(_PREFIX) for entry in target.iterdir()):
        raise InputError(f"{target} holds other files. Name a new folder, or a .parquet file.")
    staging = hidden_beside(target)
    staging.mkdir()
    try:
        yield Parts(staging)
        parts = sorted(staging.glob(f"{_PREFIX}*"))
        if not parts:
            raise InputError(
                f"There is nothing to write to {target}: the scores it would hold are undefined."
            )
        if as_folder:
            for leftover in staging.glob(".*"):  # From a worker that died while writing.
                leftover.unlink()
            if target.exists():
                shutil.rmtree(target.rename(hidden_beside(target)))
            staging.rename(target)
        else:
            _concatenate(parts, target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _concatenate(parts: list[Path], target: Path) -> None:
    schema = pa.unify_schemas(
        [pq.read_schema(part) for part in parts], promote_options="permissive"
    )
    with replacing(target) as temporary, pq.ParquetWriter(temporary, schema) as writer:
        for part in parts:
            writer.write_table(pq.ParquetFile(part).read().cast(schema))
