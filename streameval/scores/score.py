"""One score's value, with what a reader needs to trust it."""

from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Score:
    """A value, or ``None`` with a ``note`` saying why there is none.

    ``rows`` is how many rows it describes. An estimate is not ``exact`` and has a 95% interval
    from ``low`` to ``high``. A ``stand_in`` is the value that scikit-learn gives where the
    definition has none: it never wins a comparison or passes a threshold.
    """

    value: float | None
    exact: bool = True
    rows: int = 0
    low: float | None = None
    high: float | None = None
    note: str | None = None
    stand_in: bool = False

    def __float__(self) -> float:
        if self.value is None:
            raise ValueError(f"The score is undefined: {self.note}")
        return float(self.value)

    def to_dict(self) -> dict[str, Any]:
        extras = {"low": self.low, "high": self.high, "note": self.note}
        extras = {key: value for key, value in extras.items() if value is not None}
        marks = {"stand_in": True} if self.stand_in else {}
        return {"value": self.value, "exact": self.exact, "rows": self.rows, **extras, **marks}


class Degenerate(NamedTuple):
    """What a formula returns where its definition gives no value."""

    note: str
    stand_in: float | None = None
