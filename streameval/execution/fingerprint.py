"""Make sure that every pass reads the same rows.

Files are known by their size and version. A Dask collection or a query is computed anew in each
pass, and may sample, refit a model or reorder its rows, so its rows are fingerprinted.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streameval.data.batch import Batch
from streameval.errors import InputError
from streameval.kernels.compile import frozen
from streameval.kernels.hashing import add_fingerprints


class Witness:
    """What one pass saw of one part."""

    def __init__(self, fingerprinted: bool) -> None:
        self.rows, self.fingerprinted = 0, fingerprinted
        self._sums = np.zeros(2, np.uint64)

    def see(self, batch: Batch) -> None:
        if self.fingerprinted and batch.features is not None:
            digests = np.zeros(batch.rows, np.int64)
            for column in (*batch.pred, *([] if batch.true is None else [batch.true])):
                digests = digests * 0x2545F4914F6CDD1D + column.spread(column.labels.keys)
            add_fingerprints(frozen(batch.features.view(np.uint32)), digests, self.rows, self._sums)
        self.rows += batch.rows

    def confirm(self, later: Witness, in_order: bool) -> None:
        compared = slice(1 + in_order)
        if later.rows != self.rows or (later._sums[compared] != self._sums[compared]).any():
            raise InputError(
                f"The input gave other rows{', or another order,' if in_order else ''} when it was "
                "read again. Persist it, or write it to Parquet, so that every pass reads the same."
            )


@dataclass(frozen=True)
class Witnessing:
    """A pass whose state has a witness for each part."""

    fingerprinted: bool

    def start(self) -> list[Witness]:
        return [Witness(self.fingerprinted)]

    def add(self, witnesses: list[Witness], batch: Batch) -> None:
        witnesses[0].see(batch)
