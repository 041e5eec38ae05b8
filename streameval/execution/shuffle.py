"""Bring equal keys together with ordinary Dask tasks, which Dask can retry, move and spill.

Dask's own shuffle needs a distributed scheduler, and the default here is threads. Rows are sorted
into buckets by hash. A run of buckets makes a shard, and each task receives a shard from each
sender. The buckets are small, so the receiver works on one at a time, in cache. With many senders
the exchange takes stages, which keeps the graph near-linear in their number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from dask.task_spec import TaskRef

from streameval.data.rows import Rows
from streameval.execution.graph import Graph
from streameval.kernels.compile import Array
from streameval.limits import limits

FEWEST_SENDERS = 8  # Where the data allows, this is enough to keep a few threads busy.
# As the only key, this column names the receiver of each row, in place of a hash.
DESTINATION = "\0destination"
_MOST_BUCKETS = 1024  # More streams of writes than this overflow the processor's caches.
_ROWS_COMBINED_AT_ONCE = 1 << 17


class Keyed(NamedTuple):
    """Rows to send, under a name. Those that are equal in the ``keys`` columns will meet."""

    name: Hashable
    rows: Rows
    keys: Sequence[str]


@dataclass(frozen=True, eq=False)
class Shard:
    rows: Rows
    keys: Sequence[str]
    bounds: Array

    def __sizeof__(self) -> int:
        return self.rows.__sizeof__()


# What one task sends to one other: a shard of each of several tables, by name.
Message: TypeAlias = dict[Hashable, Shard]


@dataclass(frozen=True)
class Shuffle:
    stages: int
    fan_out: int
    buckets: int  # In each shard.
    copy_shards: bool  # A copy can be spilled and freed by itself, which a view cannot.
    combine: Callable[[Rows], Rows] | None  # Shrinks rows that share keys, and loses nothing.

    @classmethod
    def plan(
        cls,
        senders: int,
        table_bytes: int,
        copy_shards: bool,
        combine: Callable[[Rows], Rows] | None = None,
    ) -> Shuffle:
        """For senders that each hold about ``table_bytes`` of a table."""
        stages = max(math.ceil(math.log(senders, limits().fan_out) - 1e-9), 1)
        fan_out = math.ceil(senders ** (1 / stages) - 1e-9)
        buckets = max(min(table_bytes // limits().bucket_bytes, _MOST_BUCKETS // fan_out), 1)
        return cls(stages, fan_out, buckets, copy_shards, combine)

    def messages(self, tables: Iterable[Keyed], stage: int = 0) -> list[Message]:
        """What a sender returns: a message for each task that it sends to."""
        messages: list[Message] = [{} for _ in range(self.fan_out)]
        for table in tables:
            for message, shard in zip(messages, self._shards(table, stage), strict=True):
                message[table.name] = shard
        return messages

    def route(self, graph: Graph, name: str, senders: Sequence[TaskRef]) -> list[list[TaskRef]]:
        """The messages that each receiver needs. Each stage settles one digit of its number."""
        sending = dict(enumerate(senders))
        for stage in range(self.stages):
            unit = self.fan_out**stage
            inboxes: dict[int, list[TaskRef]] = {}
            for number, messages in sending.items():
                base = number - number // unit % self.fan_out * unit
                for digit in range(self.fan_out):
                    inbox = inboxes.setdefault(base + digit * unit, [])
                    inbox.append(graph.pick(name, messages, digit))
            if stage + 1 < self.stages:
                sending = {
                    number: graph.add(f"{name}-relay", self._relay, stage + 1, *inbox)
                    for number, inbox in inboxes.items()
                }
        return [inboxes[number] for number in sorted(inboxes)]

    def _relay(self, stage: int, *messages: Message) -> list[Message]:
        keys = {name: shard.keys for message in messages for name, shard in message.items()}
        tables = (
            Keyed(name, Rows.concat([m[name].rows for m in messages if name in m]), keys[name])
            for name in keys
        )
        return self.messages(tables, stage)

    def _shards(self, table: Keyed, stage: int) -> Iterator[Shard]:
        count = self.fan_out * self.buckets
        if DESTINATION in table.keys:
            digits = table.rows.labels[DESTINATION].keys // self.fan_out**stage % self.fan_out
            buckets = (digits * self.buckets).astype(np.uint16)
            bounds = np.append(0, np.bincount(buckets, minlength=count).cumsum())
            rows = table.rows.in_buckets(buckets, bounds)
        else:
            rows, bounds = table.rows.bucketed(table.keys, count, stage)
        if (combined := self._combined(rows, bounds)) is not None:
            rows, bounds = combined.bucketed(table.keys, count, stage)
        for first in range(0, count, self.buckets):
            edges = bounds[first : first + self.buckets + 1]
            shard = rows[edges[0] : edges[-1]]
            shard = Rows.concat([shard]) if self.copy_shards else shard
            yield Shard(shard, table.keys, edges - edges[0])

    def _combined(self, rows: Rows, bounds: Array) -> Rows | None:
        """Combining costs as much as sending, so a trial on one bucket must show that it pays."""
        if self.combine is None or not len(rows):
            return None
        sizes = np.diff(bounds)
        if sizes.max() < 4 * sizes.mean():  # Otherwise one key is so common that it always pays.
            trial = rows[bounds[sizes.argmax()] : bounds[sizes.argmax() + 1]]
            if len(self.combine(trial)) > 0.6 * len(trial):
                return None
        starts = bounds[bounds.searchsorted(range(0, len(rows), _ROWS_COMBINED_AT_ONCE))]
        edges = np.unique([*starts, len(rows)])
        return Rows.concat([self.combine(rows[a:b]) for a, b in pairwise(edges)])


def buckets_of(messages: Sequence[Message], name: Hashable) -> Iterator[Rows]:
    """One table's rows, a bucket at a time. Equal keys are in one bucket."""
    shards = [message[name] for message in messages if name in message]
    bounds = [shard.bounds.tolist() for shard in shards]
    for bucket in range(len(bounds[0]) - 1 if shards else 0):
        spans = [slice(edges[bucket], edges[bucket + 1]) for edges in bounds]
        yield Rows.concat([shard.rows for shard in shards], spans)
