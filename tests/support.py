"""Small tools for writing inputs and comparing reports."""

import socket
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streameval as se

COMMAND = [sys.executable, "-m", "streameval"]
P4, P4_LABELS = np.array([[0.0], [1.0], [10.0], [11.0]]), [0, 0, 1, 1]


def arrow(columns):
    def column(values):
        if isinstance(values, np.ndarray) and values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        return values

    return pa.table({name: column(values) for name, values in columns.items()})


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(arrow(columns), path, **options)
    return path


def write_parts(folder, columns, parts, **options):
    table = arrow(columns)
    folder.mkdir(parents=True, exist_ok=True)
    for part, rows in enumerate(np.array_split(np.arange(len(table)), parts)):
        pq.write_table(table.take(rows), folder / f"part-{part}.parquet", **options)
    return folder


def values(scores):
    return {name: score.value for name, score in scores.items()}


def close(expected, within=1e-9):
    if isinstance(expected, dict):
        return {key: close(value, within) for key, value in expected.items()}
    return None if expected is None else pytest.approx(expected, rel=within, abs=within)


def label_result(data, **options):
    """The result for columns named ``t`` and ``p``."""
    return se.evaluate(data, pred="p", true="t", **options)["p"]


def assert_same(report, expected):
    """The same rows, and the same scores to the precision that is promised however data is cut."""
    assert list(report) == list(expected)
    for pred, result in report.items():
        counts, wanted = ({**r.to_dict(), "scores": None} for r in (result, expected[pred]))
        assert counts == wanted
        assert values(result) == close(values(expected[pred]), 1e-10)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found
