"""Passes over an input: a task for each part, and a tree that merges their states."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dask.task_spec import TaskRef

from streameval.data.batch import Batch, Selection
from streameval.data.rows import Rows
from streameval.errors import collecting_notices
from streameval.execution.fingerprint import Witness
from streameval.execution.folds import Fold, Together, run_fold
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.runner import Runner
from streameval.execution.tasks import Part, group_pieces
from streameval.inputs.dataset import Layout, Piece, Source, piece_size

_LARGEST_PIECE = 64 << 20
_LARGEST_HELD_BATCH = 16 << 20


def _read_part(
    function: Callable[..., Any],
    part: Part,
    selection: Selection,
    locate: bool,
    meter: Meter,
    *rest: Any,
) -> Any:
    needs = sum(len(piece.needs) for piece in part.pieces)
    with collecting_notices():
        return function(part.read(selection, locate, meter, rest[:needs]), *rest[needs:])


@dataclass(frozen=True, kw_only=True)
class _Held(Piece):
    """Checked batches that an earlier graph left in memory."""

    def read(self, selection: Selection, *needed: Any) -> Iterator[Batch]:
        return iter(needed[0])


def regrouped(batches: Iterator[Batch], preds: int) -> Iterator[Batch]:
    """Fewer and larger batches, in which each cluster has more rows."""
    waiting: list[Rows] = []
    size = 0
    for batch in batches:
        waiting.append(Rows.of(batch))
        size += waiting[-1].__sizeof__()
        if size >= _LARGEST_HELD_BATCH:
            yield Rows.concat(waiting).to_batch(preds, batch.origin)
            waiting, size = [], 0
    if waiting:
        yield Rows.concat(waiting).to_batch(preds, batch.origin)


def _hold(batches: Iterator[Batch], preds: int) -> list[Batch]:
    return list(regrouped(batches, preds))


@dataclass
class Scan:
    runner: Runner
    selection: Selection
    layout: Layout
    repeatable: bool = True
    portable: bool = True
    locate: bool = False
    passes: int = 0
    in_memory: bool = False  # Then reading it is no pass over the input.
    parts: list[Part] = field(default_factory=list)
    _riders: dict[Any, Fold] = field(default_factory=dict)
    _ridden: dict[Any, Any] = field(default_factory=dict)
    _placed_on: Any = None  # The client that has been given the layout's data.

    @classmethod
    def of(cls, source: Source, runner: Runner) -> Scan:
        layout = source.cut(runner.map, min(runner.largest_part, _LARGEST_PIECE))
        scan = cls(runner, source.selection, layout, source.repeatable, source.portable)
        scan.passes = layout.passes
        scan.group(piece_size(scan.size, 2 * runner.largest_part))
        return scan

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.layout.pieces)

    @property
    def rows(self) -> int | None:
        for counted in (self.parts, self.layout.pieces):
            counts = [each.rows for each in counted]
            if counts and None not in counts:
                return sum(count or 0 for count in counts)
        return None

    def group(self, size: int, strict: bool = False) -> None:
        """Make parts of about ``size`` bytes. ``strict`` shares out pieces that are much larger."""
        self.parts = group_pieces(self.layout.pieces, size, strict)

    def expect(self, witnesses: Sequence[Witness]) -> None:
        """Note what every later pass must find again."""
        pairs = zip(self.parts, witnesses, strict=True)
        self.parts = [replace(part, witness=witness) for part, witness in pairs]

    def read(
        self,
        graph: Graph,
        name: str,
        part: Part,
        meter: Meter,
        function: Callable[..., Any],
        *arguments: Any,
    ) -> TaskRef:
        """A task that gives ``function`` one part's batches, and then the arguments."""
        graph.include(self.layout.upstream)
        needs = [self._reference(key) for piece in part.pieces for key in piece.needs]
        return graph.add(
            name, _read_part, function, part, self.selection, self.locate, meter, *needs, *arguments
        )

    def read_all(
        self, graph: Graph, name: str, meter: Meter, function: Callable[..., Any], *arguments: Any
    ) -> list[TaskRef]:
        self.passes += not self.in_memory
        return [self.read(graph, name, part, meter, function, *arguments) for part in self.parts]

    def _reference(self, key: Hashable) -> Any:
        if key not in self.layout.data:
            return TaskRef(key)
        if self._placed_on is not self.runner.client:
            self.layout.data = self.runner.place(self.layout.data)
            self._placed_on = self.runner.client
        return self.layout.data[key]

    def fold(
        self,
        name: str,
        meter: Meter,
        folds: Mapping[Any, Fold],
        check: Callable[[Any], None] | None = None,
    ) -> dict[Any, Any]:
        """One pass for all these folds, and for any that wait to ride along."""
        graph = Graph()
        riders, self._riders = self._riders, {}
        together = graph.share("settings", Together({**folds, **riders}))
        states = self.read_all(graph, name, meter, run_fold, together)
        (merged,) = self.runner.compute(
            graph, [graph.merge("merge", states, check)], not self.portable
        )
        self._ridden |= {key: merged[key] for key in riders}
        return {key: merged[key] for key in folds}

    def ride(self, key: Any, fold: Fold) -> None:
        """Have a fold share the next pass."""
        self._riders[key] = fold

    def ridden(self, key: Any, title: str) -> Any:
        """A rider's state, making a pass for it if none has come along."""
        if self._riders:
            with self.runner.stage(title, self.rows) as meter:
                self.fold("measure-rows", meter, {})
        return self._ridden[key]

    def hold(self, meter: Meter) -> None:
        """Read the rows into memory once, for many passes over them."""
        graph = Graph()
        held = self.read_all(graph, "load-rows", meter, _hold, len(self.selection.pred))
        done = [graph.add("loaded", len, batches) for batches in held]
        _, handles = self.runner.persist(graph, done, held, not self.portable)
        self.replace_with(handles, [part.rows or 0 for part in self.parts], self.size)

    def replace_with(self, handles: Sequence[Any], rows: Sequence[int], size: int) -> None:
        """Read from lists of checked batches from now on."""
        row_bytes = size / max(sum(rows), 1)
        pieces: list[Piece] = [
            _Held(rows=count, size=int(count * row_bytes), needs=(index,), whole=True)
            for index, count in enumerate(rows)
        ]
        self.layout = Layout(pieces, data=dict(enumerate(handles)))
        self.parts = [Part((piece,)) for piece in pieces]
        self.in_memory = self.portable = self.repeatable = True
        self.locate, self._placed_on = False, self.runner.client
