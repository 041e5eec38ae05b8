"""Files here or in a store: how to open them, name them safely, and notice when they change."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streameval.errors import InputError

_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]*:[^/@\s]*@|\?[\w-]+=[^\s'\"]*")
_STAMP_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "created")


def without_secrets(url: str) -> str:
    """A URL without its password or its signed query."""
    return _URL_SECRETS.sub("", url) if "://" in url else url


@dataclass(frozen=True)
class Store:
    """An fsspec file system, described so that each worker opens its own."""

    url: str = field(repr=False)
    options: Mapping[str, Any] = field(repr=False)

    def connect(self) -> Any:
        import fsspec

        try:
            return fsspec.url_to_fs(self.url, **self.options)[0]
        except ImportError as error:
            extra = " streameval's `s3` extra brings s3fs." if self.url.startswith("s3") else ""
            raise InputError(f"Cannot open {without_secrets(self.url)}: {error}.{extra}") from None

    def redact(self, text: str) -> str:
        secrets = [*_strings_in(self.options), *re.findall(r"://[^/@]*:([^/@]+)@", self.url)]
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) > 3 else text
        return _URL_SECRETS.sub("", text)


def _strings_in(options: Mapping[str, Any]) -> Iterator[str]:
    for value in options.values():
        if isinstance(value, Mapping):
            yield from _strings_in(value)
        elif isinstance(value, str):
            yield value


@contextmanager
def reading(name: str, store: Store | None) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    # Each store's driver raises its own types, and may quote credentials in them.
    failures = Exception if store else (OSError, EOFError, pa.ArrowException)
    try:
        yield
    except (InputError, MemoryError):
        raise
    except failures as error:
        cause = (store.redact(str(error)) if store else str(error)).strip().rstrip(".")
        advice = "Restore or rewrite it if it is truncated or corrupt"
        if isinstance(error, FileNotFoundError):
            advice = "It must exist, at this path, for the client and for every worker"
        elif store:
            advice = "Check the file, the URL and the storage options"
        raise InputError(f"Cannot read {name}: {cause}. {advice}.") from None


def local_stamp(status: os.stat_result) -> str:
    """Unlike the modification time, the change time cannot be set back."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def remote_stamp(info: Mapping[str, Any]) -> str:
    """The size and, after a colon, whatever marks the version, if the store gives anything."""
    version = next((info[key] for key in _STAMP_FIELDS if info.get(key)), "")
    return f"{info['size']}:{version.timestamp() if isinstance(version, datetime) else version}"


@dataclass(frozen=True)
class DataFile:
    name: str  # Safe to show: an absolute path, or a URL without its secrets.
    path: str = field(repr=False)
    size: int
    stamp: str  # Changes when the file does.
    store: Store | None = None
    format: str = ""
    identity: str = ""  # Its name with links resolved: the same by whatever path it is reached.

    def partition_values(self) -> dict[str, str]:
        """The Hive keys in the file's path. A missing value is empty, as in a CSV cell."""
        folders = self.name.replace(os.sep, "/").split("/")[:-1]
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        return {
            _unescape(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else _unescape(value)
            for key, value in pairs
        }

    def open(self) -> pa.NativeFile:
        if self.store is None:
            return pa.OSFile(os.fsencode(self.path))
        # Readers ask for large ranges themselves; a cache would only fetch unwanted columns.
        return pa.PythonFile(self.store.connect().open(self.path, cache_type="none"), mode="r")

    @contextmanager
    def opened(self) -> Iterator[pa.NativeFile]:
        """Open the file, and vouch afterwards that it was the one listed throughout."""
        with reading(self.name, self.store):
            try:
                with self.open() as stream:
                    yield stream
            except Exception:
                self._check_unchanged()
                raise
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        if self.store is None:
            stamp = local_stamp(os.stat(self.path))
        else:
            filesystem = self.store.connect()
            filesystem.invalidate_cache(self.path)
            stamp = remote_stamp(filesystem.info(self.path))
        if self.stamp not in (stamp, stamp.partition(":")[0] + ":"):  # A listing may tell less.
            raise InputError(
                f"{self.name} changed while it was being scored. Run again once it is complete."
            )


def _unescape(text: str) -> str:
    return unquote(text, errors="surrogateescape")
