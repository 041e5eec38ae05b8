"""Distinct rows with their counts, which are kept only while they are few."""

from __future__ import annotations

from dataclasses import dataclass

from streameval.data.rows import Rows


@dataclass(frozen=True, eq=False)
class BoundedRows:
    """They add up. Whether the total passes ``most`` does not depend on how the rows were cut."""

    most: float = 0
    parts: tuple[Rows, ...] = ()
    overflowed: bool = False

    @classmethod
    def of(cls, distinct: Rows, most: float) -> BoundedRows:
        if len(distinct) > most:
            return cls(most, overflowed=True)
        return cls(most, (distinct,) if len(distinct) else ())

    def __add__(self, other: BoundedRows) -> BoundedRows:
        most, parts = max(self.most, other.most), self.parts + other.parts
        if self.overflowed or other.overflowed:
            return BoundedRows(most, overflowed=True)
        # Combining only when the backlog has doubled keeps the work linear.
        if len(parts) > 4 and sum(map(len, parts)) > 2 * len(parts[0]):
            return BoundedRows.of(Rows.concat(parts).combined(), most)
        return BoundedRows(most, parts)

    def __sizeof__(self) -> int:
        return sum(part.__sizeof__() for part in self.parts)

    def settled(self) -> BoundedRows:
        """The same rows in at most one part, with ``overflowed`` decided."""
        if len(self.parts) < 2:
            return self
        return BoundedRows.of(Rows.concat(self.parts).combined(), self.most)
