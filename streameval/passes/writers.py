"""Write each row's silhouette, and each cluster's details, from the workers that hold them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streameval.data.batch import Batch
from streameval.data.rows import Rows
from streameval.execution.graph import Graph
from streameval.execution.runner import Runner
from streameval.outputs.parquet_sink import ROW_COLUMNS, ParquetSink
from streameval.results.details import ClusterColumns
from streameval.silhouette.values import Scored
from streameval.statistics.clustering import Clustering


@dataclass(frozen=True)
class RowWriter:
    """A sink for exact silhouettes."""

    parts: ParquetSink
    names: Sequence[str]
    labels: Mapping[int, pa.Array]  # Each column's clusters, in one type.

    @classmethod
    def of(
        cls, parts: ParquetSink, names: Sequence[str], clusterings: Sequence[Clustering]
    ) -> RowWriter:
        labels = {each.membership.column: each.membership.vocabulary.labels for each in clusterings}
        variety = frozenset().union(*(each.variety() for each in labels.values()))
        return cls(
            parts, names, {column: each.to_arrow(variety) for column, each in labels.items()}
        )

    def __call__(self, place: tuple[int, int], batch: Batch, scored: dict[int, Scored]) -> None:
        for column, found in scored.items():
            ids = {name: values.take(found.rows) for name, values in batch.extras.items()}
            labels = self.labels[column]
            name = pa.repeat(self.names[column], len(found.rows))
            values = name, labels.take(found.codes), found.values, labels.take(found.nearest)
            self.parts.write(
                (column, *place), pa.table(ids | dict(zip(ROW_COLUMNS, values, strict=True)))
            )


def write_clusters(
    runner: Runner,
    parts: ParquetSink,
    layouts: Mapping[str, ClusterColumns],
    clusters: Sequence[Sequence[Any]],
) -> None:
    """``clusters`` holds, for each predicted column, handles on rows of its clusters."""
    graph = Graph()
    variety = frozenset().union(*(layout.pred_variety for layout in layouts.values()))
    layouts = {name: replace(layout, pred_variety=variety) for name, layout in layouts.items()}
    # A labeling with one cluster has no neighbours or silhouettes, but its parts need the columns.
    schema = max((layout.schema for layout in layouts.values()), key=len)
    written = []
    for column, (name, layout) in enumerate(layouts.items()):
        shared = graph.share("layout", (layout, schema))
        written += [
            graph.add(
                "write-clusters", _write_clusters, parts, (column, number), name, shared, rows
            )
            for number, rows in enumerate(clusters[column])
        ]
    runner.compute(graph, written)


def _write_clusters(
    parts: ParquetSink,
    place: tuple[int, int],
    name: str,
    layout: tuple[ClusterColumns, pa.Schema],
    rows: Rows | None,
) -> None:
    if rows is not None:
        table = layout[0].table(rows.take(np.lexsort([rows.labels[0].keys, -rows.arrays["size"]])))
        table = pa.concat_tables([layout[1].empty_table(), table], promote_options="permissive")
        parts.write(place, table.add_column(0, "pred", pa.repeat(name, len(table))))
