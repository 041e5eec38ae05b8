"""What is known: the labelled rows, and the size of every predicted cluster."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streameval.kernels.compile import Array
from streameval.scores.profile import Histogram

DESIGNS = ("rows", "classes", "classes_by_size")


def distinct(sizes: Array) -> tuple[Array, Array]:
    """The distinct sizes, and each one's index. They are few, so this beats sorting them all."""
    found = np.unique(sizes)
    return found, np.searchsorted(found, sizes)


@dataclass(frozen=True, eq=False)
class Sample:
    """The labelled rows, and which of ``DESIGNS`` chose them.

    Entry i is ``counts[i]`` rows, at least one, that share the class ``classes[i]`` and share a
    cluster in every labeling. Classes are small codes from 0, and need not all occur.
    """

    design: str
    classes: Array
    counts: Array
    # The size that decided each class's chance, if these rows are only a slice of it.
    class_sizes: Array | None = None


@dataclass(frozen=True, eq=False)
class Labeling:
    """One prediction: each entry's cluster code, or -1 if its rows are left out of the scores.

    ``sizes[code]`` counts all the cluster's rows, labelled or not. ``histogram`` has the sizes of
    all predicted clusters, whether the sample touches them or not.
    """

    clusters: Array
    sizes: Array
    histogram: Histogram


@dataclass(frozen=True, eq=False)
class Cells:
    """The sample's contingency table for one labeling, with an item for each cell.

    Counts are floats, because their products pass 2^63.
    """

    classes: Array
    clusters: Array
    rows: Array
    cluster_sizes: Array  # In the whole population.
    scored: Array  # For each entry, whether it is in a cell.
    of_entries: Array  # For each of those entries, its cell.

    @classmethod
    def of(cls, sample: Sample, labeling: Labeling) -> Cells:
        scored, width = labeling.clusters >= 0, max(len(labeling.sizes), 1)
        keys = sample.classes[scored].astype(np.int64) * width
        keys += labeling.clusters[scored].astype(np.int64)
        keys, of_entries = np.unique(keys, return_inverse=True)
        classes, clusters = np.divmod(keys, width)
        rows = np.bincount(of_entries, sample.counts[scored])
        sizes = labeling.sizes[clusters].astype(float)
        return cls(classes, clusters, rows, sizes, scored, of_entries)
