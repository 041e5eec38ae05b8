"""All that the feature scores need of the rows: each cluster's size, mean and sum of squares."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streameval.kernels.compile import Array
from streameval.kernels.distances import OFFSET_REACH, Targets, worst_overlaps
from streameval.kernels.simd import LANES

# Centroids closer than this share of their clusters' radii differ by rounding alone.
_COINCIDENT = 1e-12
_CLUSTERS_PER_CALL = 256  # Short calls let Ctrl-C through.


@dataclass(frozen=True, eq=False)
class Centroids:
    """A mean is ``anchors + offsets``; ``squares`` sums the squared distances from it."""

    counts: Array
    anchors: Array
    offsets: Array
    squares: Array

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def width(self) -> int:
        return int(self.anchors.shape[1])

    @cached_property
    def variances(self) -> Array:
        return self.squares / self.counts

    @cached_property
    def within(self) -> float:
        return math.fsum(self.squares)

    @cached_property
    def between(self) -> float:
        largest = self.counts.argmax()
        gaps = (self.anchors - self.anchors[largest]) + (self.offsets - self.offsets[largest])
        gaps -= (self.counts / self.rows) @ gaps
        return math.fsum(self.counts * np.einsum("ij,ij->i", gaps, gaps))

    @cached_property
    def targets(self) -> Targets:
        panels = self.padded(self.anchors, np.inf).reshape(-1, LANES, self.width).transpose(0, 2, 1)
        reach = OFFSET_REACH * np.einsum("ij,ij->i", self.offsets, self.offsets)
        return Targets(self.anchors, self.offsets, panels.flatten(), self.padded(reach))

    @cached_property
    def radii(self) -> Array:
        return np.sqrt(self.variances)

    @cached_property
    def rms_overlaps(self) -> Overlaps:
        return self.overlaps(self.radii)

    def padded(self, values: Array, filler: float = 0.0) -> Array:
        padding = np.full((-len(self) % LANES, *values.shape[1:]), filler)
        return np.concatenate([values, padding])

    def overlaps(self, scatters: Array) -> Overlaps:
        """Compare every two clusters, a few at a time: a k-by-k matrix might not fit."""
        found = Overlaps(np.empty(len(self)), np.empty(len(self), np.int64), np.empty(len(self)))
        blur, scatters = _COINCIDENT * self.radii, self.padded(scatters)
        for first in range(0, len(self), _CLUSTERS_PER_CALL):
            block = slice(first, first + _CLUSTERS_PER_CALL)
            outputs = found.worst[block], found.nearest[block], found.distances[block]
            found.coincide |= worst_overlaps(self.targets, first, scatters, blur, *outputs)
        return found


@dataclass
class Overlaps:
    """For each cluster: its largest (s_i + s_j) / d_ij, its nearest centroid, and how far."""

    worst: Array
    nearest: Array
    distances: Array
    coincide: bool = False
