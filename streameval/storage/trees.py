"""A local folder and a store's prefix, behind the few questions that a listing asks."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import PurePath
from typing import Any, TypeAlias

from streameval.data.names import is_pattern
from streameval.errors import InputError
from streameval.storage.locations import (
    DataFile,
    Store,
    local_stamp,
    reading,
    remote_stamp,
    without_secrets,
)

_NO_DATA = re.compile(r"[._][^=]*|lost\+found")  # Folders that need not be readable.
# What S3, Cloud Storage, CloudFront and Azure add to a URL to sign it.
_SIGNATURE = re.compile(
    r"(x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|signature|expires|policy|key-pair-id|"
    r"sig|s[eprtv]|spr|sk(oid|tid|[tesv]))=.*",
    re.IGNORECASE,
)


class LocalTree:
    store = None
    system = ""

    def __init__(self, path: str) -> None:
        if not path:
            raise InputError("The path is empty. Name a file, a folder or a glob.")
        self.path = self.name = os.path.abspath(os.path.expanduser(path))
        self._real_folders: dict[str, str] = {}

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def holds(self, folder: str, name: str) -> bool:
        return os.path.lexists(os.path.join(folder, name))

    def names(self, folder: str, must: bool = False) -> list[str]:
        """What a folder holds. Its files may be readable though it cannot be listed."""
        try:
            return os.listdir(folder)
        except (PermissionError, FileNotFoundError):
            if must:
                raise
            return []

    def glob(self, pattern: str) -> list[str]:
        """As ``glob.glob``, which would pass over a folder that it cannot read."""
        anchor, *steps = PurePath(os.path.abspath(pattern)).parts
        return list(dict.fromkeys(self._matches(anchor, steps)))

    def _matches(self, path: str, steps: list[str]) -> Iterator[str]:
        if not steps:
            yield path
            return
        step, *rest = steps
        try:
            if is_pattern(step):
                children = list(self.children(path))
            else:
                os.lstat(child := os.path.join(path, step))
                children = [(child, os.path.isdir(child))]
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError:
            if _NO_DATA.fullmatch(os.path.basename(path)):
                return
            raise
        if step == "**":
            yield from self._matches(path, rest)
        for child, is_folder in children:
            name = os.path.basename(child)
            if not fnmatch(name, step) or (name.startswith(".") and not step.startswith(".")):
                continue
            if is_folder:
                yield from self._matches(child, steps if step == "**" else rest)
            elif not rest:
                yield child
            elif "=" in name:
                os.stat(child)  # A partition may be a link to a disk that is not mounted.

    def file(self, path: str) -> DataFile:
        status = os.stat(path)
        inode = (status.st_dev, status.st_ino) if status.st_nlink > 1 and status.st_ino else None
        return DataFile(path, path, status.st_size, local_stamp(status), inode=inode)

    def children(self, folder: str) -> Iterator[tuple[str, bool]]:
        real = os.path.realpath(folder)
        with os.scandir(folder) as entries:
            for entry in entries:
                loops = entry.is_symlink() and (real + os.sep).startswith(
                    os.path.realpath(entry.path) + os.sep
                )
                if not loops:
                    yield entry.path, entry.is_dir()

    def identity(self, file: DataFile) -> str:
        if os.path.islink(file.path):
            return os.path.realpath(file.path)
        folder, name = os.path.split(file.path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)

    def variant(self, file: DataFile) -> str:
        return ""


class RemoteTree:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.store = Store(url, dict(options))
        self.name = without_secrets(url)
        with reading(self.name, self.store):
            self._filesystem = self.store.connect()
            self._filesystem.invalidate_cache()
            self.path: str = self._filesystem._strip_protocol(url).rstrip("/")
            address = self._filesystem._get_kwargs_from_urls(url)
        self.system = f"{self._filesystem.protocol} {address.get('host')} {address.get('port')}"
        self._has_folders = not url.startswith(("http://", "https://"))
        self._ends_in_slash = url.endswith("/")
        self._children: dict[str, dict[tuple[str, bool], None]] = {}
        self._details: dict[str, Mapping[str, Any]] = {}

    def _ask(self, method: str, path: str, **options: Any) -> Any:
        return self.store.retrying(getattr(self._filesystem, method), path, **options)

    def _search(self, method: str, path: str) -> dict[str, Mapping[str, Any]]:
        found = dict(self._ask(method, path, detail=True))
        # From a cached listing, a driver may open the folder `o/` in place of the object `o`.
        self._filesystem.invalidate_cache()
        return found

    def _walks(self) -> bool:
        """Whether the driver inherits the search that passes over a folder it fails to list."""
        from fsspec import AbstractFileSystem

        return getattr(self._filesystem.find, "__func__", None) is AbstractFileSystem.find

    def _find(self, folder: str) -> dict[str, Mapping[str, Any]]:
        if not self._walks():
            return self._search("find", folder)
        found = {}
        for info in self._ask("ls", folder, detail=True):
            path = info["name"].rstrip("/")
            if info["type"] != "directory":
                found[path] = info
            elif path != folder and not _NO_DATA.fullmatch(os.path.basename(path)):
                found |= self._find(path)
            elif path != folder:
                with suppress(PermissionError):
                    found |= self._find(path)
        return found

    def exists(self, path: str) -> bool:
        try:
            self._ask("info", path)  # A driver's own `exists` takes any failure for a no.
        except FileNotFoundError:
            return False
        return True

    def is_folder(self, path: str) -> bool:
        info = self._details.get(path) or self._ask("info", path)
        if info["type"] == "directory":
            return True
        # A store may have both an object `o` and objects under `o/`.
        meant = (path == self.path and self._ends_in_slash) or info.get("size") == 0
        return self._has_folders and meant and any(self.children(path))

    def holds(self, folder: str, name: str) -> bool:
        if folder in self._children:
            return name in self.names(folder)
        try:
            return self._has_folders and self.exists(f"{folder}/{name}")
        except PermissionError:  # A store may grant a prefix and nothing above it.
            return False

    def names(self, folder: str, must: bool = False) -> list[str]:
        """What a folder holds. Its files may be readable though it cannot be listed."""
        if folder in self._children:
            return [os.path.basename(child) for child, _ in self._children[folder]]
        try:
            paths = self._ask("ls", folder, detail=False) if self._has_folders else []
        except (PermissionError, FileNotFoundError, NotImplementedError):
            if must:
                raise
            return []
        self._filesystem.invalidate_cache(folder)
        return [os.path.basename(path.rstrip("/")) for path in paths]

    def glob(self, pattern: str) -> list[str]:
        found = self._search("glob", pattern)
        self._details |= found
        above = pattern if "**" in os.path.basename(pattern) else os.path.dirname(pattern)
        while self._walks() and is_pattern(above):
            for path, info in self._search("glob", above).items():
                if info["type"] == "directory" and not _NO_DATA.fullmatch(os.path.basename(path)):
                    self.names(path, must=True)
            above = os.path.dirname(above)
        return list(found)

    def file(self, path: str) -> DataFile:
        info = self._details.get(path, {})
        if info.get("size") is None:
            info = self._ask("info", path)
        name = without_secrets(self._filesystem.unstrip_protocol(path))
        return DataFile(name, path, info["size"], remote_stamp(info), self.store)

    def children(self, folder: str) -> Iterator[tuple[str, bool]]:
        if folder not in self._children:  # One recursive request, not one for each partition.
            for path, info in self._find(folder).items():
                self._details[path] = info
                child, is_folder = path.rstrip("/"), path.endswith("/")
                while len(child) > len(folder):
                    parent = child.rpartition("/")[0]
                    self._children.setdefault(child, {})
                    self._children.setdefault(parent, {})[child, is_folder] = None
                    child, is_folder = parent, True
        return iter(self._children.get(folder, {}))

    def identity(self, file: DataFile) -> str:
        return file.name

    def variant(self, file: DataFile) -> str:
        """What tells files apart though their names omit it: the host, and the unsigned query."""
        query = file.path.partition("?")[2].split("&")
        unsigned = sorted(pair for pair in query if pair and not _SIGNATURE.fullmatch(pair))
        return f"{self.system} {unsigned}"


Tree: TypeAlias = LocalTree | RemoteTree
