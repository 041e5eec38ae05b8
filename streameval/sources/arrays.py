"""Columns given one by one: in memory, as Dask arrays or series, or any mixture of these."""

from __future__ import annotations

import sys
import uuid
from bisect import bisect_right
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from streameval.errors import InputError
from streameval.sources.base import USUAL_PIECES, Layout, Mapper, Piece, Source, piece_size
from streameval.sources.batch import Batch, Selection, check
from streameval.sources.features import peek_width
from streameval.sources.raw import RawBatch, RawColumn, SparseRows, as_column, is_from
from streameval.sources.tables import check_lengths

ORIGIN = "the data"
_LABELS_PER_TASK = 32 << 20  # Bytes. Fewer are counted in less time than a task takes to set up.
_FEWEST_PIECES = 6


def is_lazy(values: object) -> bool:
    return is_from("dask.array", values, "Array") or is_from(
        "dask.dataframe", values, "Series", "Index", "DataFrame"
    )


def graph_of(collection: Any) -> tuple[dict[Any, Any], list[Any]]:
    """A Dask collection's optimised graph, and the keys of its blocks."""
    blocks = np.array(collection.to_delayed(), dtype=object)
    first = blocks.flat[0]
    keys = [[block.key for block in row] for row in blocks.reshape(len(blocks), -1)]
    return dict(first.__dask_graph__()), keys


@dataclass(frozen=True, kw_only=True)
class _ArrayPiece(Piece):
    first_row: int
    # For each column: how many of the needed blocks lie side by side, and where to start in them.
    cuts: dict[str, tuple[int, int]]

    def read(self, selection: Selection, *needed: Any) -> Iterator[Batch]:
        blocks, columns = iter(needed), {}
        for name, (count, start) in self.cuts.items():
            parts = [next(blocks) for _ in range(count)]
            if name in selection.columns:
                parts = [as_column(part, name)[start : start + (self.rows or 0)] for part in parts]
                columns[name] = parts[0] if count == 1 else _side_by_side(parts)
                if len(columns[name]) != self.rows:
                    raise InputError(f"A chunk of {name!r} is not as long as Dask said it is.")
        yield from check(RawBatch(ORIGIN, self.first_row, columns), selection)


def _side_by_side(parts: list[RawColumn]) -> RawColumn:
    if isinstance(parts[0], SparseRows):
        return SparseRows(
            sys.modules["scipy.sparse"].hstack([part.matrix for part in parts], "csr")
        )
    return np.ma.hstack(parts) if any(map(np.ma.is_masked, parts)) else np.hstack(parts)


class ArraySource(Source):
    def __init__(self, columns: Mapping[str, Any], selection: Selection) -> None:
        self.selection = selection
        wanted = {name: columns[name] for name in selection.columns}
        self._lazy = {name: values for name, values in wanted.items() if is_lazy(values)}
        self._eager = {
            name: as_column(values, name)
            for name, values in wanted.items()
            if name not in self._lazy
        }

    def cut(self, run: Mapper, largest_piece: int) -> Layout:
        layout = Layout([], computed=bool(self._lazy))
        blocks: dict[str, list[list[Hashable]]] = {}
        starts: dict[str, list[int]] = {}
        for name, values in self._lazy.items():
            if values.ndim not in (1, 2):
                raise InputError(f"{name!r} must have one or two dimensions, not {values.ndim}.")
            graph, blocks[name] = graph_of(values)
            layout.graph |= graph
        for name, lengths in self._block_lengths(run, layout, blocks).items():
            starts[name] = [0, *accumulate(lengths)]
        totals = {name: len(values) for name, values in self._eager.items()}
        totals |= {name: bounds[-1] for name, bounds in starts.items()}
        check_lengths(totals)
        rows, row_bytes = max(totals.values()), self._row_bytes()
        pieces = USUAL_PIECES
        if not self.selection.features:
            pieces = min(max(rows * row_bytes // _LABELS_PER_TASK, _FEWEST_PIECES), pieces)
        # Cutting at every chunk's edge lets a piece use whole chunks, with no rechunking.
        edges = {edge for bounds in starts.values() for edge in bounds}
        step = max(piece_size(rows * row_bytes, largest_piece, pieces) // row_bytes, 1)
        edges = edges or {*range(0, rows, step), rows}
        token = uuid.uuid4().hex
        for start, stop in pairwise(sorted(edges)):
            needs: list[Hashable] = []
            cuts = {}
            for name, bounds in starts.items():
                block = bisect_right(bounds, start) - 1
                needs += blocks[name][block]
                cuts[name] = len(blocks[name][block]), start - bounds[block]
            for name, values in self._eager.items():
                needs.append((f"in-memory-{token}", len(layout.data)))
                layout.data[needs[-1]] = values[start:stop]
                cuts[name] = 1, 0
            size = (stop - start) * row_bytes
            layout.pieces.append(
                _ArrayPiece(
                    rows=stop - start, size=size, needs=tuple(needs), first_row=start, cuts=cuts
                )
            )
        return layout

    def _block_lengths(
        self, run: Mapper, layout: Layout, blocks: Mapping[str, list[list[Hashable]]]
    ) -> dict[str, list[int]]:
        chunks = {name: getattr(self._lazy[name], "chunks", [[np.nan]])[0] for name in blocks}
        unknown = [name for name in blocks if np.isnan(chunks[name]).any()]
        if unknown:
            layout.passes += 1
            keys = [row[0] for name in unknown for row in blocks[name]]
            lengths = iter(run("measure-chunks", len, keys, layout.graph))
            chunks |= {name: [next(lengths) for _ in blocks[name]] for name in unknown}
        return {name: [int(rows) for rows in chunks[name]] for name in blocks}

    def _row_bytes(self) -> int:
        width = len(self.selection.labels)
        for name in self.selection.features:
            if name in self._eager:
                width += peek_width(self._eager[name])
            else:
                width += int(np.nan_to_num(np.prod(self._lazy[name].shape[1:]), nan=1))
        return 8 * width
