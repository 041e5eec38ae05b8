"""The file formats that streameval reads."""

from streameval.storage.listing import IPC, PARQUET
from streameval.storage.locations import DataFile


def bracket_of(file: DataFile) -> bytes:
    """What a finished file of this format starts and ends with, if anything."""
    return {PARQUET: b"PAR1", IPC: b"ARROW1"}.get(file.format, b"")
