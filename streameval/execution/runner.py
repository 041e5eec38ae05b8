"""Run graphs on local threads or on a cluster, behind one interface."""

from __future__ import annotations

import numbers
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import dask.local
import dask.threaded
from dask.system import CPU_COUNT
from dask.task_spec import TaskRef
from dask.utils import parse_bytes

from streameval.errors import ClusterError, InputError, warn
from streameval.execution import cluster, progress
from streameval.execution.graph import Graph
from streameval.inputs.dask_graphs import Upstream

_LARGEST_PART = 128 << 20
_PARTS_PER_THREAD = 16  # A task that shuffles holds its part several times over.
_MEMORY_PER_THREAD = 512 << 20
_LARGEST_INLINE = 8 << 20


class Runner:
    def __init__(
        self,
        client: Any = None,
        workers: int | None = None,
        memory_limit: int | str | None = None,
        temp_dir: str | os.PathLike[str] | None = None,
        show_progress: bool = False,
        use_active: bool = True,
    ) -> None:
        if client is not None and memory_limit is not None:
            raise InputError(
                "memory_limit bounds a local run, and cannot go with a client or a scheduler. "
                "Give the limit to the workers: dask worker --memory-limit."
            )
        if workers is not None and (not isinstance(workers, numbers.Integral) or workers < 1):
            raise InputError(f"workers must be a whole number from 1 up, not {workers!r}.")
        if temp_dir is not None and not os.path.isdir(temp_dir):
            raise InputError(
                f"temp_dir must be a folder that exists, and {os.fspath(temp_dir)} is not."
            )
        self._memory_limit = None if memory_limit is None else _parse_limit(memory_limit)
        self._temp_dir = None if temp_dir is None else os.fspath(temp_dir)
        self._threads = int(workers or CPU_COUNT)
        if self._memory_limit:
            self._threads = max(min(self._threads, self._memory_limit // _MEMORY_PER_THREAD), 1)
        by_default = use_active and client is None and memory_limit is None
        self.client = cluster.active_client() if by_default else client
        self._watched = show_progress and progress.can_draw()
        self._portable = True
        self._resources = ExitStack()
        self._pool = ThreadPoolExecutor(self._threads, "streameval")

    def __enter__(self) -> Self:
        if self.client is not None:
            self._resources.enter_context(cluster.off_the_worker_pool())
            cluster.check_cluster(self.client)
            if self._watched:
                self.client.subscribe_topic(progress.TOPIC, progress.receive)
                self._resources.callback(self.client.unsubscribe_topic, progress.TOPIC)
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._resources.close()

    @property
    def largest_part(self) -> int:
        """The bytes of rows that one task may hold."""
        if self._memory_limit is None:
            return _LARGEST_PART
        share = self._memory_limit // (self._threads * _PARTS_PER_THREAD)
        return max(min(share, _LARGEST_PART), 8 << 20)

    def stay_local(self) -> None:
        """Keep to this process, where a stream is."""
        if self.client is not None or self._memory_limit:
            warn("A stream is read in this process, without the cluster or the memory limit.")
        self.client, self._portable = None, False

    def expect_to_hold(self, size: int) -> None:
        """Dask's threads cannot spill: go over to a worker that can, if these bytes may not fit."""
        if self.client is not None or not self._portable:
            return
        limit = self._memory_limit
        if limit is None and size > 1 << 30:
            from distributed.system import MEMORY_LIMIT

            limit = MEMORY_LIMIT // 2
        if limit is not None and 6 * size > limit:
            spilling = cluster.spilling_cluster(self._threads, limit, self._temp_dir)
            self.client = self._resources.enter_context(spilling)

    @contextmanager
    def stage(self, title: str, rows: int | None) -> Iterator[progress.Meter]:
        """A stretch of work with one progress bar. If it fails, its running tasks stop."""
        token = uuid.uuid4().hex
        with ExitStack() as shown:
            if self._watched:
                progress.listeners[token] = shown.enter_context(progress.progress_bar(title, rows))
                shown.callback(progress.listeners.pop, token)
            try:
                yield progress.Meter(token, self._watched and self.client is not None)
            except BaseException:
                progress.stop(token)
                if self.client is not None and self.client.status == "running":
                    with suppress(OSError):
                        self.client.run(progress.stop, token, on_error="ignore")
                raise

    def place(self, data: dict[Any, Any]) -> dict[Any, Any]:
        """Make values in memory available to tasks, without writing large ones into a graph."""
        if self.client is None:
            return data
        from dask.sizeof import sizeof

        held = [key for key, value in data.items() if not isinstance(value, TaskRef)]
        if sum(sizeof(data[key]) for key in held) <= _LARGEST_INLINE:
            return data
        futures = cluster.scatter(self.client, [data[key] for key in held])
        return data | dict(zip(held, futures, strict=True))

    def compute(self, graph: Graph, wanted: Sequence[TaskRef], in_order: bool = False) -> list[Any]:
        return self.persist(graph, wanted, [], in_order)[0]

    def persist(
        self,
        graph: Graph,
        wanted: Sequence[TaskRef],
        kept: Sequence[TaskRef],
        in_order: bool = False,
    ) -> tuple[list[Any], list[Any]]:
        """The wanted values, and handles that stand for the kept ones in later graphs.

        ``in_order`` runs one task at a time, in the calling thread.
        """
        keys = [reference.key for reference in (*wanted, *kept)]
        if self.client is None:
            if in_order or len(graph.tasks) < 3:
                values = list(dask.local.get_sync(graph.tasks, keys))
            else:
                values = list(dask.threaded.get(graph.tasks, keys, pool=self._pool))
            return values[: len(wanted)], values[len(wanted) :]
        futures = cluster.submit(self.client, graph.annotated(), keys)
        try:
            cluster.wait_for(futures[: len(wanted)])
            return self.client.gather(futures[: len(wanted)]), futures[len(wanted) :]
        except BaseException as error:
            if self.client.status == "running":
                self.client.cancel(futures)
            if isinstance(error, CancelledError):
                raise ClusterError(f"The cluster gave up the run: {error}") from None
            raise

    def map(
        self,
        name: str,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        upstream: Upstream | None = None,
    ) -> list[Any]:
        built = Graph()
        built.include(upstream)
        return self.compute(
            built,
            [built.add(name, function, TaskRef(item) if upstream else item) for item in items],
        )


def _parse_limit(limit: int | str) -> int:
    try:
        size = parse_bytes(limit)
    except (ValueError, TypeError, AttributeError, OverflowError):
        size = 0
    if size < 1 << 20:
        raise InputError(f"memory_limit must be a size such as '4GB', not {limit!r}.")
    if size < _MEMORY_PER_THREAD:
        warn(f"A memory limit of {limit} may not hold: the libraries alone take some 300 MB.")
    return size
