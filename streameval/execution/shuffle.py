"""Bring equal keys together with ordinary Dask tasks, which Dask can retry, move and spill.

Rows are dealt into buckets by hash. A run of buckets makes a shard, and each task receives a shard
from each sender. The buckets are small, so the receiver works on one at a time, in cache. Beyond
``_FAN_OUT`` senders the exchange takes stages, which keeps the graph near-linear in their number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from dask.task_spec import TaskRef

from streameval.data.rows import Rows
from streameval.execution.graph import Graph
from streameval.kernels.compile import Array

FEWEST_SENDERS = 8  # Where the data allows: enough to keep a few threads busy.
_FAN_OUT = 48
_BUCKET_BYTES = 2 << 20
_MOST_BUCKETS = 1024  # More streams of writes than this overflow the processor's caches.
_THINNING_ROWS = 1 << 17


@dataclass(frozen=True, eq=False)
class Shard:
    rows: Rows
    bounds: Array

    def __sizeof__(self) -> int:
        return self.rows.__sizeof__()


# One shard of each of several tables that travel together.
Parcel: TypeAlias = dict[Hashable, Shard]


@dataclass(frozen=True)
class Shuffle:
    stages: int
    fan_out: int
    buckets: int  # In each shard.
    keys: int  # How many of the leading label columns decide where a row goes.
    thin: Callable[[Rows], Rows] | None = None  # Shrinks rows that share keys, losing nothing.
    detach: bool = False  # Copy each shard, so that it can be spilled and freed by itself.

    @classmethod
    def plan(cls, senders: int, table_bytes: int, keys: int, **rest: Any) -> Shuffle:
        """For senders that each hold about ``table_bytes`` of a table."""
        stages = max(math.ceil(math.log(senders, _FAN_OUT) - 1e-9), 1)
        fan_out = math.ceil(senders ** (1 / stages) - 1e-9)
        buckets = max(min(table_bytes // _BUCKET_BYTES, _MOST_BUCKETS // fan_out), 1)
        return cls(stages, fan_out, buckets, keys, **rest)

    def parcels(self, tables: Iterable[tuple[Hashable, Rows]], stage: int = 0) -> list[Parcel]:
        """What a sender returns: a parcel for each task that it sends to."""
        parcels: list[Parcel] = [{} for _ in range(self.fan_out)]
        for name, rows in tables:
            for parcel, shard in zip(parcels, self._shards(rows, stage), strict=True):
                parcel[name] = shard
        return parcels

    def route(self, graph: Graph, name: str, senders: Sequence[TaskRef]) -> list[list[TaskRef]]:
        """The parcels that each receiver needs. A stage sorts by one digit of its number."""
        sending = dict(enumerate(senders))
        for stage in range(self.stages):
            unit = self.fan_out**stage
            inboxes: dict[int, list[TaskRef]] = {}
            for number, parcels in sending.items():
                base = number - number // unit % self.fan_out * unit
                for digit in range(self.fan_out):
                    inboxes.setdefault(base + digit * unit, []).append(
                        graph.pick(name, parcels, digit)
                    )
            if stage + 1 < self.stages:
                sending = {
                    number: graph.add(f"{name}-relay", self._relay, stage + 1, *inbox)
                    for number, inbox in inboxes.items()
                }
        return [inboxes[number] for number in sorted(inboxes)]

    def _relay(self, stage: int, *parcels: Parcel) -> list[Parcel]:
        names = dict.fromkeys(name for parcel in parcels for name in parcel)
        tables = (
            (name, Rows.concat([p[name].rows for p in parcels if name in p])) for name in names
        )
        return self.parcels(tables, stage)

    def _shards(self, rows: Rows, stage: int) -> Iterator[Shard]:
        buckets = self.buckets
        rows, bounds = rows.dealt(self.keys, self.fan_out * buckets, stage)
        if (thinned := self._thinned(rows, bounds)) is not None:
            rows, bounds = thinned.dealt(self.keys, self.fan_out * buckets, stage)
        for first in range(0, self.fan_out * buckets, buckets):
            edges = bounds[first : first + buckets + 1]
            shard = rows[edges[0] : edges[-1]]
            yield Shard(Rows.concat([shard]) if self.detach else shard, edges - edges[0])

    def _thinned(self, rows: Rows, bounds: Array) -> Rows | None:
        """Thinning costs as much as sending, so a trial must show that it pays."""
        if self.thin is None or not len(rows):
            return None
        sizes = np.diff(bounds)
        if sizes.max() < 4 * sizes.mean():  # Else one key is so common that it must be thinned.
            trial = rows[bounds[sizes.argmax()] : bounds[sizes.argmax() + 1]]
            if len(self.thin(trial)) > 0.6 * len(trial):
                return None
        edges = np.unique(
            [*bounds[bounds.searchsorted(range(0, len(rows), _THINNING_ROWS))], len(rows)]
        )
        return Rows.concat([self.thin(rows[a:b]) for a, b in pairwise(edges)])


def buckets_of(parcels: Sequence[Parcel], name: Hashable) -> Iterator[Rows]:
    """One table's rows, a bucket at a time. Equal keys are in one bucket."""
    shards = [parcel[name] for parcel in parcels if name in parcel]
    bounds = [shard.bounds.tolist() for shard in shards]
    for bucket in range(len(bounds[0]) - 1 if shards else 0):
        spans = [slice(edges[bucket], edges[bucket + 1]) for edges in bounds]
        yield Rows.concat([shard.rows for shard in shards], spans)
