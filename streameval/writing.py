"""Write a file so that its path holds the old content or the new, never a part."""

import os
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from streameval.errors import InputError


def check_writable(path: str | os.PathLike[str], folder_allowed: bool = False) -> None:
    """Refuse a hopeless output path before the long work, not after it."""
    if "://" in os.fspath(path):
        raise InputError("Results are written to local or mounted paths, not to URLs.")
    target = Path(path).absolute()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: the folder {target.parent} does not exist.")
    if target.is_dir() and not folder_allowed:
        raise InputError(f"Cannot write {target}: it is a folder.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {target}: its folder is read-only.")


def refuse_overwriting(path: str | os.PathLike[str], inputs: Collection[str]) -> None:
    if os.path.isfile(path) and any(
        os.path.exists(each) and os.path.samefile(path, each) for each in inputs
    ):
        raise InputError(f"{os.fspath(path)} is one of the input files. Write to another path.")


def check_page_path(path: str | None) -> None:
    """A page may replace an earlier page, and nothing else: it might be the data."""
    if path is not None:
        check_writable(path)
        if os.path.isfile(path) and not path.lower().endswith((".html", ".htm")):
            with open(path, "rb") as file:
                if file.read(1) not in b"<":
                    raise InputError(f"{path} exists, and is not a page. Write to another path.")


def hidden_beside(path: str | os.PathLike[str]) -> Path:
    """A new name on the same file system, which no listing of data files picks up."""
    return Path(path).absolute().with_name(f".streameval-{uuid.uuid4().hex}.tmp")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path to write, and move it to ``path`` if all goes well."""
    check_writable(path)
    temporary = hidden_beside(path)
    try:
        yield temporary
        with open(temporary, "rb+") as written:
            os.fsync(written.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
