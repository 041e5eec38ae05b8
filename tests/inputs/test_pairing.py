"""Columns that are given apart must keep their rows together."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import streameval as se
from streameval import metrics

LABELS = np.random.default_rng(0).integers(0, 20, 20_000)
FRAME = pd.DataFrame({"a": LABELS, "b": LABELS, "k": np.arange(len(LABELS))})
CALLS = []

COLUMNS = {
    "series": lambda frame: (frame.a, frame.b),
    "arrays": lambda frame: (frame.a.values, frame.b.to_dask_array() + 1),
    "one of each": lambda frame: (frame.a.values, frame.b),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_columns_of_one_shuffled_frame_stay_paired(kind):
    frame = dd.from_pandas(FRAME, npartitions=16).shuffle("k")
    assert metrics.adjusted_rand_score(*COLUMNS[kind](frame)) == 1


def reordered(partition):
    CALLS.append(len(partition))
    return partition.sample(frac=1)


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_common_ancestor_is_computed_once_in_each_pass(kind):
    frame = dd.from_pandas(FRAME, npartitions=4).map_partitions(reordered, meta=FRAME[:0])
    true, pred = COLUMNS[kind](frame)
    CALLS.clear()
    report = se.evaluate(pred=pred, true=true)
    assert report["pred"]["adjusted_rand"].value == 1
    assert len(CALLS) == 4 * report.passes


def test_arrays_with_a_common_ancestor_can_be_joined():
    ids = da.arange(1000, chunks=100)
    data, truth = {"id": ids, "p": ids % 7}, {"id": ids[::-1], "t": (ids % 7)[::-1]}
    report = se.evaluate(data, pred="p", true="t", true_data=truth, on="id")
    assert report["p"]["adjusted_rand"].value == 1


def test_a_shuffled_collection_beside_an_array_in_memory_warns():
    with pytest.warns(se.InputWarning, match="no fixed order"):
        se.evaluate(pred=dd.from_pandas(FRAME, 4).shuffle("k").a, true=LABELS)


def test_a_chunk_longer_than_dask_says_is_refused():
    pred = da.zeros(4, chunks=2).map_blocks(lambda block: np.arange(3), dtype=int)
    with pytest.raises(se.InputError, match="not as long as Dask said"):
        se.evaluate(pred=pred, true=[0, 1, 0, 1])


def update_a_monitor(true, pred):
    se.Monitor(pred="p", true="t").update({"t": true, "p": pred})


@pytest.mark.parametrize(
    "score",
    [
        metrics.adjusted_rand_score,
        lambda true, pred: se.evaluate(pred=pred, true=true),
        lambda true, pred: se.evaluate(true.to_frame(), pred=pred),
        lambda true, pred: se.evaluate(
            pred=dd.from_pandas(pred, 2, sort=False), true=dd.from_pandas(true, 2, sort=False)
        ),
        lambda true, pred: se.Contingency().update(true, pred),
        lambda true, pred: se.Moments().update(true.to_frame(), pred),
        update_a_monitor,
    ],
)
def test_series_whose_indexes_differ_are_paired_by_position_with_a_warning(score):
    true = pd.Series([0, 0, 0, 1, 1, 2], [f"r{row}" for row in range(6)], name="t")
    pred = pd.Series([0, 0, 1, 1, 1, 1], true.index, name="p")
    score(true, pred)
    with pytest.warns(se.InputWarning, match="different indexes, and 6 of their rows"):
        score(true, pred.set_axis(true.index[::-1]))
