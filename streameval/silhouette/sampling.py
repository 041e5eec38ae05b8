"""Draw rows at random. Each row has a ticket in [0, 1), and a sample is the lowest tickets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streameval.data.batch import Batch
from streameval.data.rows import Rows
from streameval.kernels.compile import Array
from streameval.kernels.hashing import draw_tickets
from streameval.limits import limits


def tickets(batch: Batch, seed: int) -> Array:
    drawn = np.empty(batch.rows)
    draw_tickets(seed, batch.stream, batch.first_row, drawn)
    return drawn


class Sample:
    """The rows with the lowest tickets of those offered: ``size`` of them, or as many as fit."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.ceiling = 1.0  # No ticket above it can enter. It stays 1 until a row is turned away.
        self._parts: list[Rows] = []

    def __sizeof__(self) -> int:
        return sum(part.__sizeof__() for part in self._parts)

    @classmethod
    def merged(cls, samples: Sequence[Sample]) -> Sample:
        total = cls(min(sample.size for sample in samples))
        total.ceiling = min(sample.ceiling for sample in samples)
        total._parts = [part for sample in samples for part in sample._parts]
        total.rows()
        return total

    def offer(self, rows: Rows) -> None:
        self.size = min(
            self.size, max(limits().sample_bytes // (8 * rows.arrays["features"].shape[1]), 64)
        )
        self._parts.append(rows)
        if sum(map(len, self._parts)) > 2 * self.size:
            self.rows()

    def rows(self) -> Rows | None:
        """In ticket order, so that every start of the sample is a sample too."""
        if not self._parts:
            return None
        rows = Rows.concat(self._parts)
        order = np.argsort(rows.arrays["ticket"])
        if len(order) > self.size:
            self.ceiling = min(self.ceiling, float(rows.arrays["ticket"][order[self.size - 1]]))
        self._parts = [rows.take(order[: self.size])]
        return self._parts[0]


@dataclass(frozen=True)
class Draw:
    """A pass that samples the rows with features whose tickets lie above ``after``."""

    seed: int
    size: int
    after: float = -1.0
    ceiling: float = 1.0  # Where the row count is known, a ticket above it has no real chance.

    def start(self) -> Sample:
        sample = Sample(self.size)
        sample.ceiling = self.ceiling
        return sample

    def add(self, sample: Sample, batch: Batch) -> None:
        drawn = tickets(batch, self.seed)
        entering = (drawn > self.after) & (drawn <= sample.ceiling)
        if batch.incomplete is not None:
            entering &= ~batch.incomplete
        chosen = np.flatnonzero(entering)
        if len(chosen):
            rows = Rows.of(replace(batch, extras={}).take(chosen))
            sample.offer(replace(rows, arrays=rows.arrays | {"ticket": drawn[chosen]}))
