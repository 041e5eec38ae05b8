"""Turn keywords and flags into the small option objects that the rest of the package takes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeAlias, TypeVar

from streameval.errors import InputError
from streameval.inputs.opening import as_names, one_name

Path: TypeAlias = str | os.PathLike[str]
_Options = TypeVar("_Options")


def from_keywords(kind: type[_Options], keywords: Mapping[str, Any]) -> _Options:
    """Build a dataclass from those keywords that name its fields. It checks them itself."""
    names = {each.metadata.get("keyword", each.name): each.name for each in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: keywords[key] for key, name in names.items() if key in keywords})


@dataclass(frozen=True)
class JoinOptions:
    """How labels in another data set are paired with the rows."""

    true_data: Any = None
    on: tuple[str, ...] = ()
    true_on: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        on = as_names("on", self.on)
        true_on = as_names("true_on", self.true_on) or on
        object.__setattr__(self, "on", on)
        object.__setattr__(self, "true_on", true_on)
        if self.true_data is None and true_on:
            raise InputError(
                "on and true_on name the keys of a join, and need true_data (--true-data)."
            )
        if self.true_data is not None and not on:
            raise InputError("true_data needs on (--on), the key to join by.")
        if len(on) != len(true_on):
            raise InputError(
                f"on names {len(on)} columns and true_on {len(true_on)}. They must pair up."
            )


@dataclass(frozen=True)
class RowOptions:
    """How the rows are grouped, weighted and scaled."""

    by: tuple[str, ...] = ()
    counts: str | None = None
    normalize: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "by", tuple(dict.fromkeys(as_names("by", self.by))))
        one_name("counts", self.counts)


@dataclass(frozen=True)
class OutputOptions:
    """What a run keeps or writes beside its scores."""

    details: bool = False
    per_cluster: Path | None = None
    per_row: Path | None = None
    id: tuple[str, ...] = ()
    save_state: Path | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", as_names("id", self.id))
        object.__setattr__(self, "details", self.details or self.per_cluster is not None)
        if self.id and self.per_row is None:
            raise InputError(
                "id names a column for the per_row output, and needs per_row (--per-row)."
            )
