"""The results of several predicted columns, apart from any way of showing them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from streameval.errors import suggestion
from streameval.results.ranking import leading_results
from streameval.results.result import ACCOUNT, Result
from streameval.scores.table import canonical
from streameval.statistics.table_statistics import Key


@dataclass(frozen=True, eq=False, repr=False)
class Results(Mapping[str, Result]):
    """What renderers and thresholds read. The public ``Report`` adds the methods for users."""

    _results: dict[str, Result]
    files: int = 0
    passes: int = 1
    unmatched_true: int | None = None
    _run: dict[str, Any] = field(default_factory=dict)  # How it was made, for the HTML page.
    _by: tuple[str, ...] = ()
    _slices: Mapping[Key, Self] = field(default_factory=dict)
    _key: Key | None = None  # The values of the `_by` columns, if this is itself a slice.

    def __getitem__(self, pred: str) -> Result:
        if pred not in self._results:
            raise KeyError(f"No column {pred!r} was scored. {suggestion(pred, self._results)}")
        return self._results[pred]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def rows(self) -> int:
        """The rows read."""
        result = next(iter(self.values()))
        return result.rows + sum(int(getattr(result, name)) for name in ACCOUNT)

    @property
    def unmatched_pred(self) -> int | None:
        """The rows of the data that a join left out, or ``None`` without a join."""
        return None if self.unmatched_true is None else next(iter(self.values())).unmatched

    def _leaders(self, name: str) -> list[str]:
        """The column that is best at a score, and then those that cannot be told from it."""
        return leading_results(canonical(name), self)

    @property
    def _title(self) -> str | None:
        """Which rows these are, if they are not all of them."""
        return None if self._key is None else slice_title(self._by, self._key)

    @property
    def _by_values(self) -> dict[str, Any]:
        return slice_values(self._by, self._key or ())


def slice_values(by: tuple[str, ...], key: Key) -> dict[str, Any]:
    """The values that a slice has, in a form that JSON can hold."""
    values = (value.hex() if isinstance(value, bytes) else value for value in key)
    return dict(zip(by, values, strict=False))


def slice_title(by: tuple[str, ...], key: Key) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in slice_values(by, key).items())
