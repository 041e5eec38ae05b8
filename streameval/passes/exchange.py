"""Send rows to numbered destinations, where Dask keeps them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from streameval.data.batch import Batch
from streameval.data.rows import Rows
from streameval.execution.graph import Graph
from streameval.execution.scan import Scan, count_rows
from streameval.execution.shuffle import DESTINATION, Keyed, Message, Shuffle

_ROWS = "rows"


def exchange(
    scan: Scan, title: str, address: Callable[[Batch], Rows], destinations: int
) -> tuple[list[Any], list[int]]:
    """``address`` gives a batch's rows to send, with the label ``DESTINATION`` of each.

    Return, for each destination, a handle on a list of at most one batch, and its rows.
    """
    graph = Graph()
    shuffle = Shuffle.plan(max(len(scan.tasks), destinations), 0, scan.runner.client is not None)
    with scan.stage(title) as meter:
        shared = graph.add_constant("settings", address)
        sent = scan.read_all(graph, "address-rows", meter, _send, shared, shuffle)
        inboxes = shuffle.route(graph, "send-rows", sent)[:destinations]
        received = [graph.add("receive-rows", _receive, *inbox) for inbox in inboxes]
        counted = [graph.add("count-rows", count_rows, batches) for batches in received]
        rows, handles = scan.runner.persist(graph, counted, received, not scan.data.portable)
    return handles, rows


def _send(
    batches: Iterator[Batch], address: Callable[[Batch], Rows], shuffle: Shuffle
) -> list[Message]:
    found = [address(batch) for batch in batches]
    tables = [Keyed(_ROWS, Rows.concat(found), [DESTINATION])] if found else []
    del found
    return shuffle.messages(tables)


def _receive(*messages: Message) -> list[Batch]:
    parts = [message[_ROWS].rows for message in messages if message]
    if not sum(map(len, parts)):
        return []
    return [Rows.concat(parts).without([DESTINATION]).to_batch("the rows")]
