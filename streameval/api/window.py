"""The report of one window of a stream."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from streameval.api.report import Report


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Window(Report):
    """The rows from ``start`` up to ``end``: times in UTC, or batch numbers.

    It is ``closed`` once the stream has passed its end; a late row may still join it.
    """

    start: datetime | int
    end: datetime | int
    closed: bool

    @property
    def _title(self) -> str:
        if isinstance(self.start, int):
            return f"batches {self.start} to {self.end}"
        return f"{self.start:%Y-%m-%d %H:%M:%S} to {self.end:%Y-%m-%d %H:%M:%S} UTC"

    def to_dict(self) -> dict[str, Any]:
        start, end = (
            e.isoformat() if isinstance(e, datetime) else e for e in (self.start, self.end)
        )
        body = super().to_dict()
        return {
            "start": start,
            "end": end,
            "closed": self.closed,
            "rows": body["rows"],
            "results": body["results"],
        }

    def __repr__(self) -> str:
        return f"<Window of {self.rows:,} rows, {self._title}>"
