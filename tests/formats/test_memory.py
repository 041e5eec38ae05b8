"""Rows that are far larger decoded than stored are still read a few at a time."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streameval as se
from tests.data.test_features import SPARK
from tests.formats.test_parquet import KEPT_ALIVE


def long_labels(rows):
    names = pa.array([f"{label:05000d}" for label in range(100)])
    codes = np.arange(rows) % 100
    return pa.table({"t": codes, "p": pa.DictionaryArray.from_arrays(codes, names)})


def late_features(rows, nulls, row, kind):
    block = pa.array([row] * 100, kind)
    column = pa.chunked_array([pa.nulls(nulls, kind), *[block] * (rows // 100)])
    return pa.table({"t": np.arange(len(column)) % 2, "p": np.arange(len(column)) % 3, "x": column})


def late_lists(rows):
    return late_features(rows, rows, [1.0] * 768, pa.list_(pa.float32()))


def late_vectors(rows):
    return late_features(rows, 300, {"type": 0, "size": 4096, "indices": [7], "values": [1]}, SPARK)


@pytest.mark.parametrize(
    ("make", "rows", "stored"),
    [
        (long_labels, 60_000, True),
        (late_lists, 50_000, True),
        (late_vectors, 10_000, True),
        (late_vectors, 10_000, False),
    ],
)
def test_memory_does_not_follow_the_rows(make, rows, stored, tmp_path):
    data = table = make(rows)
    if stored:
        data = tmp_path / "a.parquet"
        pq.write_table(table, data, row_group_size=rows, store_schema=False)
    options = {"pred": "p", "true": "t", "missing": "drop", "metrics": "one_pass"}
    options["features"] = "x" if "x" in table.column_names else None
    se.evaluate(table[-100:], **options)  # Loading the kernels takes memory too.
    original = pa.default_memory_pool()
    KEPT_ALIVE.append(pool := pa.proxy_memory_pool(original))
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        assert se.evaluate(data, **options).rows == len(table)
        peak = pool.max_memory() + tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(original)
    assert peak < 120e6
