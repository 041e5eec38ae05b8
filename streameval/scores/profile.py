"""All that the label scores need of a contingency table: integer histograms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal, localcontext
from functools import cached_property

import numpy as np

from streameval.kernels.compile import Array, frozen
from streameval.kernels.counting import add_at
from streameval.scores.logarithms import PRECISE, ln


def _nothing() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Distinct positive sizes, ascending, and how many groups have each."""

    sizes: Array = field(default_factory=_nothing)
    groups: Array = field(default_factory=_nothing)

    @classmethod
    def of(cls, sizes: Array, groups: Array | None = None) -> Histogram:
        """Tally sizes, each standing for one group or for ``groups`` of them."""
        if not len(sizes):
            return cls()
        if sizes.max() <= max(len(sizes), 256):
            distinct, codes = np.arange(sizes.max() + 1), sizes
        else:
            distinct, codes = np.unique(sizes, return_inverse=True)
        totals = np.zeros(len(distinct), np.int64)
        add_at(totals, frozen(codes), None if groups is None else frozen(groups))
        return cls(distinct[totals > 0], totals[totals > 0])

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Python integers, which cannot overflow."""
        return zip(self.sizes.tolist(), self.groups.tolist(), strict=True)

    @cached_property
    def count(self) -> int:
        return int(self.groups.sum())

    @cached_property
    def rows(self) -> int:
        return int(self.sizes @ self.groups)

    @cached_property
    def pairs(self) -> int:
        """The unordered pairs of rows that share a group."""
        return sum(groups * (size * (size - 1) // 2) for size, groups in self)

    @cached_property
    def entropy(self) -> Decimal:
        with localcontext(PRECISE):
            if self.count < 2:
                return Decimal(0)
            return ln(self.rows) - sum(size * groups * ln(size) for size, groups in self) / Decimal(
                self.rows
            )


@dataclass(frozen=True, eq=False)
class Side:
    """One labeling's clusters. A cluster's *parts* are its cells: its rows by the other label."""

    sizes: Histogram = field(default_factory=Histogram)
    largest_parts: int = 0  # Summed over the clusters.
    squared_parts: Counter[int] = field(default_factory=Counter)  # Summed, by cluster size.


@dataclass(frozen=True, eq=False)
class Profile:
    cells: Histogram = field(default_factory=Histogram)
    true: Side = field(default_factory=Side)
    pred: Side = field(default_factory=Side)

    @property
    def rows(self) -> int:
        return self.cells.rows

    @property
    def all_pairs(self) -> int:
        return self.rows * (self.rows - 1) // 2
