"""Which earlier window a window's drift is measured from, when there is no baseline."""

from __future__ import annotations

from bisect import bisect_right
from typing import NamedTuple

_FEW_ROWS = 100


class Pin(NamedTuple):
    """A reference that is kept past its retention, for the windows from ``since`` on."""

    reference: int
    since: int


class References:
    """Walks through the windows of one series in order. A window is known by its start.

    The reference is the last healthy window that shares no rows with this one. While a threshold
    on drift is crossed the reference is held, so that a collapse never becomes the new normal.
    """

    def __init__(self, width: int, pin: Pin | None) -> None:
        self._width, self._pin = width, pin
        self._healthy: list[int] = []
        self._held: int | None = None
        self._untested_rows: dict[int, int] = {}  # Of a window that had nothing to compare with.
        self._last_crossing: Pin | None = None

    def choose(self, start: int) -> int | None:
        if self._pin is not None and start >= self._pin.since:
            self._held, self._pin = self._pin.reference, None
        if self._held is not None or not self._healthy:
            return self._held
        # Early in a sliding stream every window shares rows with this one, and the first serves.
        return self._healthy[max(bisect_right(self._healthy, start - self._width) - 1, 0)]

    def record(self, start: int, rows: int, reference: int | None, crossed: bool) -> None:
        """Note the verdict on a window that has enough rows."""
        if reference is None or (crossed and self._is_too_small(reference, rows)):
            self.start_afresh()
            self._untested_rows = {start: rows}
        elif crossed:
            if self._last_crossing is None or self._last_crossing.reference != reference:
                self._last_crossing = Pin(reference, start)
            self._held = reference
            return
        self._held = None
        self._healthy.append(start)

    def start_afresh(self) -> None:
        self._healthy, self._held = [], None

    def _is_too_small(self, reference: int, rows: int) -> bool:
        """A stream's first few rows, in a part of a window, are no standard to hold it to."""
        return self._untested_rows.get(reference, rows) <= min(rows // 2, _FEW_ROWS - 1)

    def pin(self, horizon: int, after: int) -> Pin | None:
        """What must outlive the windows before ``horizon``. The next one starts ``after`` this."""
        crossing = self._last_crossing
        upcoming = self._pin.reference if self._pin else self._held
        if upcoming is None and self._healthy:
            upcoming = self._healthy[-1]
        if upcoming is not None and upcoming < horizon:
            is_same = crossing is not None and crossing.reference == upcoming
            return crossing if is_same else Pin(upcoming, after + 1)
        if crossing is None or crossing.reference >= horizon:
            return None
        # An ended crossing needs its reference only as long as its own windows are kept.
        recovered = self._healthy[bisect_right(self._healthy, crossing.since) :][:1]
        return crossing if recovered and recovered[0] > horizon else None
