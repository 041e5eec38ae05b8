"""Keep compiled kernels on disk, in the folder that numba chooses.

numba's own files are checked against the kernel's source file alone, though a kernel holds code
from others too, and any fault in them ends the run. Here each file carries a checksum of its
contents and of every kernel's source. One that fails it is compiled again and replaced.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, serialize

_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def _sources() -> bytes:
    """A digest of the kernels' sources and of the compiler's version."""
    digest = hashlib.sha256(f"{numba.__version__} {llvmlite.__version__}".encode())
    for file in sorted(resources.files(__package__).iterdir(), key=lambda file: file.name):
        if file.name.endswith((".py", ".pyc")):
            digest.update(file.read_bytes())
    return digest.digest()


class _CheckedFiles:
    """One file for each signature and processor. There is no index for processes to race over."""

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        self._folder = Path(folder)
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._sources = _sources()

    def _path(self, key: Any) -> Path:
        signature, processor, _ = key
        variant = hashlib.sha256(repr((signature, processor)).encode()).hexdigest()[:20]
        return self._folder / f"{self._name}.{sys.implementation.cache_tag}.{variant}.nbc"

    def _checksum(self, path: Path, payload: bytes) -> bytes:
        return hashlib.sha256(self._sources + path.name.encode() + payload).digest()

    def load(self, key: Any) -> Any:
        path = self._path(key)
        try:
            contents = path.read_bytes()
        except OSError:
            return None
        checksum, payload = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == self._checksum(path, payload) else None

    def save(self, key: Any, compiled: Any) -> None:
        path, payload = self._path(key), serialize.dumps(compiled)
        unfinished = path.with_suffix(f".{uuid.uuid4().hex[:16]}")
        try:
            unfinished.write_bytes(self._checksum(path, payload) + payload)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


class KernelCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self.cache_path, function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import and set up its whole compiler, which takes half a second.
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # The kernel is compiled, and runs without a file.
            super().save_overload(signature, compiled)
