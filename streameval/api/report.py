"""What ``evaluate`` returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from streameval.errors import some_of, suggestion, warn
from streameval.results.ranking import leaders
from streameval.results.result import ACCOUNT, Result
from streameval.scores.table import SCORES

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Report(Mapping[str, Result]):
    """Results by predicted column: ``report["kmeans"]["adjusted_rand"].value``.

    ``passes`` counts the reads of the data. ``unmatched_pred`` and ``unmatched_true`` count the
    rows that a join left out, and are ``None`` without one.
    """

    _results: dict[str, Result]
    files: int = 0
    passes: int = 1
    unmatched_true: int | None = None
    _run: dict[str, Any] = field(default_factory=dict)  # How it was made, for the HTML page.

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
        return None if self.unmatched_true is None else next(iter(self.values())).unmatched

    def best(self, score: str) -> str:
        """The column that does best at a score. Warns if others cannot be told from it."""
        scores = {pred: result[score] for pred, result in self.items()}
        if score not in SCORES:
            raise ValueError(
                f"{score} is a signal, not a score: no value of it is better than another. "
                "to_pandas() gives its value for each column."
            )
        ranked = leaders(score, scores)
        if not ranked:
            raise ValueError(f"No column has a value of {score} that can be compared.")
        if len(ranked) > 1:
            warn(f"There is a tie on {score}: {some_of(ranked)} cannot be told apart.")
        return ranked[0]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, which are strict JSON."""
        head = {"rows": self.rows, "files": self.files, "passes": self.passes}
        if self.unmatched_true is not None:
            head |= {
                "unmatched_pred": self.unmatched_pred or 0,
                "unmatched_true": self.unmatched_true,
            }
        return {**head, "results": {pred: result.to_dict() for pred, result in self.items()}}

    def to_pandas(self) -> pd.DataFrame:
        """A row for each predicted column and a column for each score; NaN where undefined."""
        import pandas as pd

        values = {
            pred: {name: score.value for name, score in result.items()}
            for pred, result in self.items()
        }
        return pd.DataFrame.from_dict(values, orient="index", dtype=float).rename_axis("pred")

    def __repr__(self) -> str:
        from streameval.render.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from streameval.render.page import notebook_table

        return notebook_table(self)
