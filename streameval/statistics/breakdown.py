"""Each cluster of one side with its size and its largest parts: where a labeling goes wrong."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from streameval.data.rows import Rows
from streameval.kernels.compile import Array
from streameval.limits import limits

LABEL = "label"
PART_NAMES = ("part_0", "part_1", "part_2")  # The labels of a cluster's largest parts.


@dataclass(frozen=True, eq=False)
class Shortlist:
    """The rows that rank highest by one of their arrays. Shortlists add up to that of the whole."""

    by: str
    parts: tuple[Rows, ...] = ()
    candidates: int = 0
    length: int = field(default_factory=lambda: limits().listed_clusters)

    @classmethod
    def of(cls, rows: Rows, by: str, length: int | None = None) -> Shortlist:
        ranked = np.flatnonzero(rows.arrays[by] > 0)
        kept = rows if len(ranked) == len(rows) else rows.take(ranked)
        return cls(by, (kept,), len(ranked), length or limits().listed_clusters)._trimmed()

    def __add__(self, other: Shortlist) -> Shortlist:
        if not other.parts:
            return self
        both = Shortlist(
            self.by, self.parts + other.parts, self.candidates + other.candidates, other.length
        )
        return both._trimmed()

    @property
    def truncated(self) -> bool:
        return self.candidates > self.length

    def ranked(self) -> Rows:
        """Highest first. Ties go by label, so the list is the same however it was gathered."""
        rows = Rows.concat(self.parts)
        merit: Array = rows.arrays[self.by]
        if len(rows) > self.length:
            rows = rows.take(
                np.flatnonzero(merit >= np.partition(merit, -self.length)[-self.length])
            )
        ties = [labels.keys for labels in [*rows.labels.values()][1::-1]]
        return rows.take(np.lexsort([*ties, -rows.arrays[self.by]])[: self.length])

    def _trimmed(self) -> Shortlist:
        if sum(map(len, self.parts)) <= 4 * self.length:
            return self
        return replace(self, parts=(self.ranked(),))


@dataclass(frozen=True, eq=False)
class Breakdown:
    """Rows of a cluster's label and its parts' labels, with ``size``, ``pairs`` and ``parts``.

    ``pairs`` counts those of the cluster's pairs that the other side keeps apart. A ``cells``
    row has the true and the predicted label, with ``size``.
    """

    clusters: Shortlist = field(default_factory=lambda: Shortlist("size"))
    merges: Shortlist = field(default_factory=lambda: Shortlist("pairs"))
    splits: Shortlist = field(default_factory=lambda: Shortlist("pairs"))
    cells: Shortlist = field(default_factory=lambda: Shortlist("size"))
    true_variety: frozenset[int] = frozenset()
    pred_variety: frozenset[int] = frozenset()

    def __add__(self, other: Breakdown) -> Breakdown:
        return Breakdown(
            self.clusters + other.clusters,
            self.merges + other.merges,
            self.splits + other.splits,
            self.cells + other.cells,
            self.true_variety | other.true_variety,
            self.pred_variety | other.pred_variety,
        )
