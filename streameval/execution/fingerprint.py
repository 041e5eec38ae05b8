"""Make sure that every pass reads the same rows.

Files are known by their size and version. A Dask collection or a query is computed anew in each
pass, and may sample, refit a model or reorder its rows, so its rows are hashed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streameval.data.batch import Batch
from streameval.errors import InputError
from streameval.kernels.compile import frozen
from streameval.kernels.hashing import add_fingerprints


class ReadFingerprint:
    """What one pass saw of one task's rows: their number and, if ``hashed``, their content."""

    def __init__(self, hashed: bool) -> None:
        self.rows, self.hashed = 0, hashed
        self._sums = np.zeros(2, np.uint64)  # The second one also depends on the rows' order.

    def add(self, batch: Batch) -> None:
        if self.hashed and batch.features is not None:
            digests = (
                np.zeros(batch.rows, np.int64) if batch.counts is None else batch.counts.copy()
            )
            for column in batch.labels.values():
                digests = digests * 0x2545F4914F6CDD1D + column.spread(column.labels.keys)
            add_fingerprints(frozen(batch.features.view(np.uint32)), digests, self.rows, self._sums)
        self.rows += batch.rows

    def check(self, later: ReadFingerprint, in_order: bool) -> None:
        compared = slice(1 + in_order)
        if later.rows != self.rows or (later._sums[compared] != self._sums[compared]).any():
            raise InputError(
                f"The input gave other rows{', or another order,' if in_order else ''} when it was "
                "read again. Persist it, or write it to Parquet, so that every pass reads the same."
            )


@dataclass(frozen=True)
class Fingerprints:
    """A fold whose merged state is a list with the fingerprint of each task."""

    hashed: bool

    def start(self) -> list[ReadFingerprint]:
        return [ReadFingerprint(self.hashed)]

    def add(self, fingerprints: list[ReadFingerprint], batch: Batch) -> None:
        fingerprints[0].add(batch)
