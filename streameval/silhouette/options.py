"""How the silhouette is to be computed."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field

from streameval.errors import InputError, check_choice
from streameval.silhouette.values import DISTANCES, LINEAR_DISTANCES
from streameval.silhouette.work import pair_cost
from streameval.statistics.clustering import Clustering

# The work that "auto" accepts: about ten seconds of one core if no pair can be pruned. A linear
# pass may take longer, since sampling would have to read every row as well.
_CHEAP_PAIRS = 2e11
_CHEAP_LINEAR = 2e12


@dataclass(frozen=True)
class SilhouetteOptions:
    distance: str = "euclidean"
    method: str = field(default="auto", metadata={"keyword": "silhouette"})
    tolerance: float = 0.005
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("distance", self.distance, DISTANCES)
        check_choice("silhouette", self.method, ("auto", "exact", "sampled"))
        if not isinstance(self.tolerance, numbers.Real) or not 1e-6 <= self.tolerance <= 1:
            raise InputError(f"tolerance must lie between 1e-6 and 1, not {self.tolerance!r}.")
        if not isinstance(self.seed, numbers.Integral) or not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be a whole number from 0 to 2^63 - 1, not {self.seed!r}.")
        object.__setattr__(self, "seed", int(self.seed))

    def is_exact(self, clusterings: Sequence[Clustering], stored_rows: int) -> bool:
        """A row that counts several times is stored once, and costs as much as any other."""
        if self.method != "auto":
            return self.method == "exact"
        found = [(min(c.centroids.rows, stored_rows), c.centroids) for c in clusterings]
        if self.distance in LINEAR_DISTANCES:
            return max(rows * len(each) * each.width for rows, each in found) <= _CHEAP_LINEAR
        return max(rows**2 * pair_cost(each.width) for rows, each in found) <= _CHEAP_PAIRS
