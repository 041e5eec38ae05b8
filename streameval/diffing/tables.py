"""The two tables of changes, as they are written and shown."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from streameval.data.labels import missing_label
from streameval.data.rows import Rows
from streameval.diffing.runs import NEW, OLD, Runs, Spelling
from streameval.diffing.status import CLUSTER, CONTINUES, Status

ROW_COLUMNS = ("change", "old_cluster", "new_cluster")


def cluster_table(clusters: Rows, spelling: Spelling) -> pa.Table:
    arrays = clusters.arrays
    statuses = pa.array([status.name.lower() for status in Status])
    return pa.table(
        {
            "cluster": spelling.clusters(clusters.labels[CLUSTER]),
            "status": statuses.take(arrays["status"]),
            **{name: arrays[name] for name in ("size", "common", "moved")},
            "continues": spelling.clusters(clusters.labels[CONTINUES]),
            "old_size": pa.array(arrays["old_size"], mask=arrays["old_size"] == 0),
        }
    )


def carried_columns(runs: Runs) -> dict[str, str]:
    """The columns that name a changed row, under names that no run's label has."""
    return {f"column {name}": name for name in (*runs.keys, *runs.by)}


def row_table(rows: Rows, change: str, runs: Runs, spelling: Spelling) -> pa.Table:
    absent = missing_label().take(np.zeros(len(rows), np.int64))
    own = {n: spelling.column(n, rows.labels[key]) for key, n in carried_columns(runs).items()}
    labels = (spelling.clusters(rows.labels.get(side, absent)) for side in (OLD, NEW))
    values = pa.repeat(change, len(rows)), *labels
    return pa.table(own | dict(zip(ROW_COLUMNS, values, strict=True)))
