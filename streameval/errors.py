"""What streameval raises and warns, and how a message suggests a name."""

import difflib
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile


class InputError(ValueError):
    """The data or the options cannot be scored. The message says where, and what to do."""


class ClusterError(RuntimeError):
    """The Dask cluster cannot be reached, or cannot run this release of streameval."""


class InputWarning(UserWarning):
    """The data was scored, but something about it deserves a look."""


def warn(message: str) -> None:
    """Warn at the line of the caller's own code."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = takewhile(
        lambda frame: frame.f_globals.get("__name__", "").startswith("streameval."), frames
    )
    warnings.warn(message, InputWarning, stacklevel=1 + len(list(ours)))


_notices: ContextVar[Counter[str]] = ContextVar("notices")


def count_notice(template: str, count: int) -> None:
    """Add to a warning whose ``{count}`` is summed over all tasks, and issued by the client.

    A warning raised on a worker would reach only that worker's log. Where nothing is collecting
    notices, the warning is issued at once.
    """
    if (notices := _notices.get(None)) is None:
        warn_of({template: count})
    else:
        notices[template] += count


@contextmanager
def collecting_notices() -> Iterator[Counter[str]]:
    notices: Counter[str] = Counter()
    token = _notices.set(notices)
    try:
        yield notices
    finally:
        _notices.reset(token)


def collected_notices() -> Counter[str]:
    """The counter that ``count_notice`` is adding to in this task."""
    return _notices.get()


def warn_of(notices: Mapping[str, int]) -> None:
    for template, count in sorted(notices.items()):
        warn(template.replace("{count}", f"{count:,}"))


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot move the cursor or break a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def some_of(names: Collection[object], limit: int = 12) -> str:
    """Quote the first few names and count the others."""
    listed = ", ".join(repr(name) for name in list(names)[:limit])
    return listed if len(names) <= limit else f"{listed} and {len(names) - limit:,} more"


def suggestion(name: object, known: Collection[str]) -> str:
    """A sentence offering the known names nearest to a wrong one."""
    folded = {candidate.casefold(): candidate for candidate in known}
    wanted = str(name).casefold()
    near = difflib.get_close_matches(wanted, folded, n=3)
    near += [other for other in folded if wanted in other and other not in near][:3]
    if near:
        return f"Did you mean {' or '.join(repr(folded[match]) for match in near)}?"
    return f"Choose from {some_of(known, limit=25)}." if known else "There are none."


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option} must be one of {some_of(choices)}, not {value!r}.")
