"""A local folder and a store's prefix, behind the few questions that a listing asks."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from streameval.errors import InputError
from streameval.sources.locations import (
    DataFile,
    Store,
    local_stamp,
    reading,
    remote_stamp,
    without_secrets,
)


class LocalTree:
    store = None

    def __init__(self, path: str) -> None:
        if not path:
            raise InputError("The path is empty. Name a file, a folder or a glob.")
        self.path = self.name = os.path.abspath(os.path.expanduser(path))
        self._real_folders: dict[str, str] = {}

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, recursive=True)

    def file(self, path: str) -> DataFile:
        status = os.stat(path)
        return DataFile(path, path, status.st_size, local_stamp(status))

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


class RemoteTree:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.store = Store(url, dict(options))
        self.name = without_secrets(url)
        with reading(self.name, self.store):
            self._filesystem = self.store.connect()
            self._filesystem.invalidate_cache()
            self.path: str = self._filesystem._strip_protocol(url).rstrip("/")
        self._children: dict[str, dict[str, bool]] = {}
        self._details: dict[str, Mapping[str, Any]] = {}

    def exists(self, path: str) -> bool:
        return bool(self._filesystem.exists(path))

    def is_folder(self, path: str) -> bool:
        if path in self._details:
            return bool(self._details[path]["type"] == "directory")
        return bool(self._filesystem.info(path)["type"] == "directory")

    def glob(self, pattern: str) -> list[str]:
        found = self._filesystem.glob(pattern, detail=True)
        self._details |= found
        return list(found)

    def file(self, path: str) -> DataFile:
        info = self._details.get(path, {})
        if info.get("size") is None:
            info = self._filesystem.info(path)
        name = without_secrets(self._filesystem.unstrip_protocol(path))
        return DataFile(name, path, info["size"], remote_stamp(info), self.store)

    def children(self, folder: str) -> Iterator[tuple[str, bool]]:
        if folder not in self._children:  # One recursive request, not one for each partition.
            for path, info in self._filesystem.find(folder, detail=True).items():
                self._details[path] = info
                child, is_folder = path.rstrip("/"), path.endswith("/")
                while len(child) > len(folder):
                    parent = child.rpartition("/")[0]
                    self._children.setdefault(child, {})
                    self._children.setdefault(parent, {})[child] = is_folder
                    child, is_folder = parent, True
        return iter(self._children.get(folder, {}).items())

    def identity(self, file: DataFile) -> str:
        return file.name


Tree: TypeAlias = LocalTree | RemoteTree
