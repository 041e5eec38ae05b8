"""Open whatever was saved."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

from streameval.api.accumulators import Accumulator, Contingency, Moments
from streameval.api.report import Report, report_of
from streameval.errors import InputError
from streameval.monitor.monitor import Monitor, total_in
from streameval.monitor.period_scores import scoring_for
from streameval.outputs.saved import Saved
from streameval.scores.table import Settings
from streameval.statistics.summary import Summary


class State(Accumulator):
    """What a run saved with ``save_state``. States of the same columns merge with ``+``."""

    _holds = "state"

    def report(
        self,
        metrics: str | Iterable[str] | None = None,
        *,
        details: bool = False,
        average_method: str = "arithmetic",
        beta: float = 1.0,
    ) -> Report:
        """The one-pass scores, or those named."""
        settings = Settings(average_method, beta)
        scoring = scoring_for(self._summary.spec, metrics, settings, details)
        return report_of(self._summary, scoring)


def load(path: str | os.PathLike[str]) -> Any:
    """The ``Contingency``, ``Moments``, ``Monitor`` or ``State`` that was saved at ``path``.

    Raises ``InputError``, naming the file, if it is damaged or from a newer release.
    """
    saved = Saved.read(path)
    if saved.holds == "monitor":
        return Monitor._restored(saved)
    kinds: list[type[Accumulator]] = [Contingency, Moments, State]
    return next(kind for kind in kinds if kind._holds == saved.holds)._of(saved.summaries[0])


def merge_files(paths: Sequence[str]) -> tuple[Summary, str]:
    """The union of saved states, and what a file of it holds."""
    seen: set[tuple[int, int]] = set()
    total, holds = None, set()
    for path in paths:
        saved = Saved.read(path)
        status = os.stat(path)  # Unlike a resolved path, this also knows a hard link.
        if (status.st_dev, status.st_ino) in seen:
            raise InputError(f"{path} is given twice, and its rows would count twice.")
        seen.add((status.st_dev, status.st_ino))
        holds.add(saved.holds)
        summary = total_in(saved)
        total = total or Summary(summary.spec)
        try:
            total.merge(summary)
        except InputError as error:
            raise InputError(f"Cannot merge {path} with {paths[0]}. {error}") from None
    assert total is not None
    return total, holds.pop() if holds in ({"contingency"}, {"moments"}) else "state"
