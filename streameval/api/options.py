"""Turn keywords and flags into the small option objects that the rest of the package takes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias, TypeVar, get_type_hints

from streameval.errors import InputError, check_choice
from streameval.estimates import DESIGNS
from streameval.execution.resources import Resources
from streameval.inputs.files import FileOptions
from streameval.inputs.opening import as_names, has_named_columns
from streameval.scores.table import Settings
from streameval.silhouette.options import SilhouetteOptions
from streameval.statistics.policy import Policy

Path: TypeAlias = str | os.PathLike[str]
_Options = TypeVar("_Options")


def from_keywords(kind: type[_Options], keywords: Mapping[str, Any]) -> _Options:
    """Build a dataclass from those keywords that name its fields. It checks them itself."""
    names = {each.metadata.get("keyword", each.name): each.name for each in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: keywords[key] for key, name in names.items() if key in keywords})


@dataclass(frozen=True)
class JoinOptions:
    """Labels in other data sets, how they are paired with the rows, and which rows have truth."""

    pred_data: Any = None
    true_data: Any = None
    on: tuple[str, ...] = ()
    true_on: tuple[str, ...] = ()
    positional: bool = False
    true_pairs: tuple[str, ...] = ()
    true_sample: str | None = None

    def __post_init__(self) -> None:
        for name in ("on", "true_on", "true_pairs"):
            object.__setattr__(self, name, as_names(name, getattr(self, name)))
        if self.true_data is None and (self.true_on or self.true_pairs):
            raise InputError("true_on and true_pairs name columns of true_data (--true-data).")
        if self.true_data is None and self.pred_data is None and (self.on or self.positional):
            raise InputError(
                "on and positional say how to pair rows, and need true_data (--true-data) or "
                "pred_data (--pred-data)."
            )
        if self.on and self.positional:
            raise InputError("Rows are paired either by a key (on) or by position, not by both.")
        if self.true_on and len(self.on) != len(self.true_on):
            raise InputError(
                f"on names {len(self.on)} columns and true_on {len(self.true_on)}. "
                "They must pair up."
            )
        if self.true_sample is not None:
            check_choice("true_sample", self.true_sample, DESIGNS)
        if self.true_pairs:
            self._check_pairs()
        object.__setattr__(self, "true_on", self.true_on or self.on)

    def _check_pairs(self) -> None:
        if len(self.true_pairs) != 2 or len(set(self.true_pairs)) != 2:
            raise InputError("true_pairs must name two columns (give --true-pairs twice).")
        if len(self.on) != 1 or self.true_on:
            raise InputError(
                "true_pairs needs on (--on): the one column of the data whose keys the pairs hold."
            )
        if self.true_sample is not None:
            raise InputError(
                "With true_pairs a row that is in no pair is alone in its class, so no row is "
                "unlabelled and true_sample does not apply. For a sample, give each row's class."
            )

    @property
    def predictions(self) -> dict[str | None, Any]:
        """The data sets of ``pred_data`` by name. One that is given by itself has no name."""
        given = self.pred_data
        if given is None:
            return {}
        # A dict of columns is one table, unless its arrays can only be labelings.
        if isinstance(given, Mapping) and (
            not self.on or all(map(has_named_columns, given.values()))
        ):
            if not given:
                raise InputError("pred_data is empty. Give at least one data set.")
            return {str(name): data for name, data in given.items()}
        return {None: given}


@dataclass(frozen=True)
class RowOptions:
    """How the rows are grouped, weighted, scaled and measured."""

    by: Any = None  # Names of columns or, to `evaluate`, arrays.
    counts: Any = None
    normalize: bool = False
    centroids: Any = None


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


@dataclass(frozen=True)
class Options:
    """All the options of ``evaluate``. Each field is built from the keywords that it names."""

    policy: Policy
    settings: Settings
    silhouette: SilhouetteOptions
    files: FileOptions
    resources: Resources
    joins: JoinOptions
    rows: RowOptions
    outputs: OutputOptions

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Options:
        options = cls(*(from_keywords(kind, keywords) for kind in get_type_hints(cls).values()))
        if options.outputs.per_row is None:
            return options
        if options.silhouette.method == "sampled":
            raise InputError(
                "per_row writes every row's exact silhouette, so it cannot be sampled."
            )
        return replace(options, silhouette=replace(options.silhouette, method="exact"))

    def __post_init__(self) -> None:
        if self.joins.true_sample is None:
            return
        if self.outputs.save_state is not None:
            raise InputError(
                "A state cannot hold a sample of truth, since samples from two runs would not "
                "merge into one. Leave out save_state or true_sample."
            )
        if self.policy.true_noise == "drop":
            raise InputError(
                "true_noise='drop' cannot go with true_sample: which of the unlabelled rows are "
                "noise is not known. Use 'singletons' or 'cluster'."
            )
