"""A run's outputs: written under hidden names, and moved into place together if it succeeds."""

from __future__ import annotations

import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Self, TypeAlias, TypeVar

from streameval.errors import InputError, some_of
from streameval.outputs.termination import unwinding_on_termination

AnyPath: TypeAlias = str | os.PathLike[str]
PREFIX = "streameval-"


@contextmanager
def writing(name: AnyPath) -> Iterator[None]:
    """Name the user's path in a failure, which otherwise names a hidden file or none."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise OSError(f"Cannot write {os.fspath(name)}: {error}") from None
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(name)) from None


def hidden_in(folder: Path) -> Path:
    """A new name, which no listing of data files picks up."""
    return folder / f".streameval-{uuid.uuid4().hex}.tmp"


class Staged(ABC):
    """One output. Its hidden folder holds the ``new`` content, and the old until all is done."""

    def __init__(self, path: AnyPath) -> None:
        if "://" in os.fspath(path):
            raise InputError("Results are written to local or mounted paths, not to URLs.")
        self.name = Path(path).absolute()
        self.target = Path(os.path.realpath(path))  # A link stays, and leads to the new content.
        self.hidden = hidden_in(self.target.parent)

    @property
    def new(self) -> Path:
        return self.hidden / "new"

    def check(self) -> None:
        """Refuse a hopeless path, or one whose content is not streameval's to replace."""
        folder = self.hidden.parent
        if not folder.is_dir():
            raise InputError(f"Cannot write {self.name}: the folder {folder} does not exist.")
        if not os.access(folder, os.W_OK):
            raise InputError(f"Cannot write {self.name}: its folder is read-only.")

    @abstractmethod
    def existing(self) -> list[Path]:
        """What is there now, none of which may be an input."""

    @abstractmethod
    def publish(self, undo: ExitStack) -> None:
        """Move the new content into place, and tell ``undo`` how to take each step back."""


class StagedFile(Staged):
    """It replaces only an empty file, or an earlier ``kind`` that ``recognise`` accepts."""

    def __init__(self, path: AnyPath, kind: str, recognise: Callable[[Path], bool]) -> None:
        super().__init__(path)
        self._kind, self._recognise = kind, recognise

    def check(self) -> None:
        if self.name.exists() and not self.name.is_file():
            found = "a folder" if self.name.is_dir() else "a device or a pipe"
            raise InputError(f"Cannot write {self.name}: it is {found}.")
        super().check()
        if self.existing() and self.target.stat().st_size and not self._recognise(self.target):
            raise InputError(
                f"{self.name} exists, and is not a {self._kind} that streameval can replace. "
                "It is left as it is: write to another path, or remove it."
            )

    def existing(self) -> list[Path]:
        return [self.target] if self.target.is_file() else []

    @contextmanager
    def written(self) -> Iterator[Path]:
        """The path at which to write the content."""
        with writing(self.name):
            self.hidden.mkdir(exist_ok=True)
            yield self.new
            with open(self.new, "rb+") as file:
                os.fsync(file.fileno())

    def write(self, content: bytes) -> None:
        with self.written() as path:
            path.write_bytes(content)

    def publish(self, undo: ExitStack) -> None:
        if not self.existing():
            _move(self.new, self.target, undo)
            return
        old = self.hidden / "old"
        with suppress(PermissionError):  # Some mounts have no modes.
            shutil.copymode(self.target, self.new)
        # The old file is not moved aside, so that the path is never empty, even after a crash.
        try:
            os.link(self.target, old)
        except OSError:  # Some file systems have no hard links.
            shutil.copyfile(self.target, old)
        undo.callback(os.replace, old, self.target)
        os.replace(self.new, self.target)


class StagedFolder(Staged):
    """It replaces only the files whose names ``is_part`` accepts."""

    def __init__(self, path: AnyPath, is_part: Callable[[str], object]) -> None:
        super().__init__(path)
        self._is_part = is_part
        target = self.target
        if target.is_dir() and (
            target.is_mount() or target.samefile(".") or not os.access(target.parent, os.W_OK)
        ):
            self.hidden = hidden_in(target)  # This folder cannot be swapped for another.

    def check(self) -> None:
        super().check()
        names = (entry.name for entry in self.existing())
        if others := [name for name in names if not name.startswith((PREFIX, "."))]:
            raise InputError(
                f"{self.name} holds other files: {some_of(others, 3)}. "
                "Name a new folder, or a .parquet file."
            )

    def existing(self) -> list[Path]:
        return sorted(self.target.iterdir()) if self.target.is_dir() else []

    def publish(self, undo: ExitStack) -> None:
        entries = self.existing()
        earlier = [entry for entry in entries if self._is_part(entry.name) and entry.is_file()]
        if earlier == entries:  # Swapping the folder shows no reader a mix of two runs.
            if self.target.is_dir():
                with suppress(PermissionError):
                    shutil.copymode(self.target, self.new)
                _move(self.target, self.hidden / "old", undo)
            _move(self.new, self.target, undo)
            return
        for part in earlier:
            _move(part, self.hidden / part.name, undo)
        for part in list(self.new.iterdir()):
            _move(part, self.target / part.name, undo)


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    # This is noted first, since a signal may arrive just after the rename.
    undo.callback(lambda: source.exists() or target.rename(source))
    source.rename(target)


_S = TypeVar("_S", bound=Staged)
_shared: ContextVar[Outputs | None] = ContextVar("outputs", default=None)


class Outputs:
    """Whatever is added and written appears when the block ends well, and otherwise nothing does.

    Add every output before the long work, so that a bad path is refused at once.
    """

    def __init__(self) -> None:
        self._staged: list[Staged] = []
        self._inputs: list[AnyPath] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def add(self, output: _S) -> _S:
        if any(output.target == other.target for other in self._staged):
            raise InputError(f"{output.name} is named for two outputs. Each needs its own path.")
        _refuse_inputs(output, self._inputs)
        output.check()
        if not self._staged:
            self._cleanup.enter_context(unwinding_on_termination())
        self._staged.append(output)
        self._cleanup.callback(shutil.rmtree, output.hidden, ignore_errors=True)
        return output

    def make_folder(self, path: AnyPath) -> None:
        """Make a folder for outputs, which is taken away again if none of them appears in it."""
        if "://" in os.fspath(path) or Path(path).is_dir():
            return  # An output in a URL is refused when it is added.
        try:
            Path(path).mkdir()
        except OSError as error:
            raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from None
        self._cleanup.enter_context(unwinding_on_termination())
        self._cleanup.callback(_remove_if_empty, Path(path))

    def protect(self, inputs: Iterable[AnyPath]) -> None:
        """No output, added before or after, may replace these files or be their folder."""
        self._inputs += inputs
        for output in self._staged:
            _refuse_inputs(output, self._inputs)

    def __exit__(self, *error: object) -> None:
        with self._cleanup, ExitStack() as undo:
            written = [each for each in self._staged if error[0] is None and each.new.exists()]
            # Folders go first, since another output may be bound for one of them.
            for output in sorted(written, key=lambda each: isinstance(each, StagedFile)):
                output.check()  # Something else may have taken the path during the run.
                with writing(output.name):
                    output.publish(undo)
            undo.pop_all()

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Make the outputs of a run started in this block wait for these."""
        token = _shared.set(self)
        try:
            yield
        finally:
            _shared.reset(token)

    @classmethod
    def of_run(cls) -> AbstractContextManager[Outputs]:
        """The outputs that a caller has ``shared``, or else new ones."""
        shared = _shared.get()
        return cls() if shared is None else nullcontext(shared)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _refuse_inputs(output: Staged, inputs: Iterable[AnyPath]) -> None:
    at_risk = {_inode(path) for path in output.existing()} - {None}
    for path in inputs if at_risk else ():
        if _inode(path) in at_risk:
            relation = "holds" if output.target.is_dir() else "is"
            raise InputError(
                f"{output.name} {relation} one of the input files. Write to another path."
            )


def _inode(path: AnyPath) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
