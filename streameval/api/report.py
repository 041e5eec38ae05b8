"""What ``evaluate`` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from streameval.api.slices import Slices
from streameval.errors import some_of, warn
from streameval.results.result import Result
from streameval.results.results import Results
from streameval.results.scoring import Scoring, build_result
from streameval.scores.table import SCORES, canonical
from streameval.statistics.labeling import Labelings, labelings_in, slices_in, totals_in
from streameval.statistics.summary import Excluded, Summary, SummarySpec
from streameval.statistics.table_statistics import Key

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Report(Results):
    """Results by predicted column: ``report["kmeans"]["adjusted_rand"].value``.

    ``passes`` counts the reads of the data. ``unmatched_pred`` and ``unmatched_true`` count the
    rows that a join left out, and are ``None`` without one.
    """

    @property
    def slices(self) -> Slices[Report]:
        """A report for each value of the ``by`` columns: ``report.slices["BR"]``."""
        return Slices(self._by, self._slices)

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
        body: dict[str, Any] = {
            **head,
            "results": {pred: result.to_dict() for pred, result in self.items()},
        }
        if self._by and self._key is None:
            body["slices"] = [
                {"by": each._by_values, "rows": each.rows, "results": each.to_dict()["results"]}
                for each in self._slices.values()
            ]
        return body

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


def build_report(
    whole: Labelings,
    slices: Mapping[Key, Labelings],
    spec: SummarySpec,
    scoring: Scoring,
    excluded: Excluded,
    files: int = 0,
    passes: int = 1,
) -> Report:
    def results(labelings: Labelings, scoring: Scoring, excluded: Excluded) -> dict[str, Result]:
        return {p: build_result(found, spec, scoring, excluded) for p, found in labelings.items()}

    run, plain, nothing = spec.options(), replace(scoring, details=False), Excluded()
    # A slice's own table counts the rows that were left out of it.
    reports = {
        key: Report(results(found, plain, nothing), files, passes, None, run, spec.by, _key=key)
        for key, found in slices.items()
    }
    joined = excluded.unmatched_pred or excluded.unmatched_true
    unmatched_true = excluded.unmatched_true if joined else None
    total = results(whole, scoring, excluded)
    return Report(total, files, passes, unmatched_true, run, spec.by, reports)


def report_of(summary: Summary, scoring: Scoring, files: int = 0) -> Report:
    """The report of a summary in memory, for whatever cannot read the rows again."""
    totals = totals_in(summary, scoring.reduction(summary.spec.policy))
    whole, slices = labelings_in(summary, totals), slices_in(summary, totals)
    return build_report(whole, slices, summary.spec, scoring, summary.excluded, files)
