"""What ``evaluate`` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from streameval.errors import some_of, warn
from streameval.results.results import Results
from streameval.results.scoring import Scoring, results_of
from streameval.scores.table import SCORES, canonical
from streameval.statistics.summary import Summary

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Report(Results):
    """Results by predicted column: ``report["kmeans"]["adjusted_rand"].value``.

    ``passes`` counts the reads of the data. ``unmatched_pred`` and ``unmatched_true`` count the
    rows that a join left out, and are ``None`` without one.
    """

    def best(self, score: str) -> str:
        """The column that does best at a score. Warns if others cannot be told from it."""
        score = canonical(score)
        ranked = self._leaders(score)
        if score not in SCORES:
            raise ValueError(
                f"{score} is a signal, not a score: no value of it is better than another. "
                "to_pandas() gives its value for each column."
            )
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


def report_of(summary: Summary, scoring: Scoring, files: int = 0) -> Report:
    """The report of a summary in memory, for whatever cannot read the rows again."""
    excluded = summary.excluded
    joined = excluded.unmatched_pred or excluded.unmatched_true
    unmatched_true = excluded.unmatched_true if joined else None
    return Report(results_of(summary, scoring), files, 1, unmatched_true, summary.spec.options())
