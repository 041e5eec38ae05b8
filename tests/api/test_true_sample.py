import numpy as np
import pandas as pd
import pytest

import streameval as se
from tests.support import assert_same, values, write_parts

METRICS = ["pair_precision", "pair_recall", "pair_f1", "bcubed_f1", "adjusted_rand", "v_measure"]


@pytest.fixture(scope="module")
def records():
    """Entities, of which one in twelve is wrongly merged with the next, with truth for 600."""
    random = np.random.default_rng(0)
    entity = np.arange(6000).repeat(random.geometric(0.3, 6000))
    merged = np.arange(6000) - (random.random(6000) < 0.08)
    strays = random.random(len(entity)) < 0.03
    frame = pd.DataFrame({"id": random.permutation(len(entity)), "entity": entity})
    frame["p"] = np.where(strays, -1, merged[entity] + 1)
    frame["worse"] = np.where(random.random(len(entity)) < 0.02, frame["id"] + 10**6, frame["p"])
    frame["country"] = np.where(entity % 3, "BR", "DE")
    sampled = np.isin(entity, random.choice(6000, 600, replace=False))
    return frame.assign(known=pd.array(np.where(sampled, entity, None), "Int64"))


def truth_of(records):
    return records.dropna()[["id", "entity"]]


def estimated(data, **options):
    defaults = {"pred": "p", "true": "known", "true_sample": "classes", "noise": "singletons"}
    return se.evaluate(data, **(defaults | {"metrics": METRICS} | options))


@pytest.mark.parametrize("noise", ["singletons", "drop"])
def test_estimates_cover_the_scores_of_all_rows(records, noise):
    report = estimated(records, noise=noise, by="country")
    exact = estimated(records, noise=noise, by="country", true="entity", true_sample=None)
    for found, known in ((report, exact), (report.slices["DE"], exact.slices["DE"])):
        assert (found["p"].rows, found["p"].n_clusters) == (known["p"].rows, known["p"].n_clusters)
        for name, score in found["p"].items():
            assert not score.exact
            assert score.low <= known["p"][name].value <= score.high < score.low + 0.25
    assert_same(report.slices["DE"], estimated(records.query("country == 'DE'"), noise=noise))


@pytest.mark.parametrize(
    "limits",
    [{}, {"small_join_bytes": 0}, {"small_join_bytes": 0, "task_bytes": 50_000, "table_cells": 0}],
    ids=["shuffle", "broadcast", "out of core"],
)
def test_truth_in_another_data_set_gives_the_same(records, tmp_path, limit, limits):
    expected = estimated(records, by="country")
    limit(smallest_piece_bytes=50_000, **limits)
    folder = write_parts(tmp_path, dict(records[["id", "p", "country"]].items()), 4)
    report = estimated(folder, true="entity", true_data=truth_of(records), on="id", by="country")
    assert_same(report, expected)
    assert_same(report.slices["BR"], expected.slices["BR"])
    assert (report.unmatched_pred, report.unmatched_true) == (0, 0)


@pytest.mark.xdist_group("cluster")
def test_on_a_cluster(records, client, limit):
    expected = estimated(records)
    limit(smallest_piece_bytes=50_000, table_cells=0)
    assert_same(estimated(records, client=client), expected)


def test_grouped_rows_give_the_same(records):
    grouped = records.groupby(["p", "known"], dropna=False).size().reset_index(name="n")
    assert_same(estimated(grouped, counts="n"), estimated(records))


def test_feature_scores_use_all_rows(records):
    data = records[:2000].assign(x=lambda frame: frame["entity"] + frame["id"] % 7 / 9)
    options = {"features": "x", "noise": "drop", "metrics": ["silhouette", "davies_bouldin"]}
    found = estimated(data, missing="drop", **options)
    assert values(found["p"]) == values(se.evaluate(data, pred="p", **options)["p"])


def test_labelings_are_compared_by_their_paired_difference(records):
    report = estimated(records.assign(twin=records["p"]), pred=["worse", "p"], metrics="bcubed_f1")
    better, worse = report["p"]["bcubed_f1"], report["worse"]["bcubed_f1"]
    assert worse.high > better.low  # Apart, they could not be told from each other.
    assert report.best("bcubed_f1") == "p"
    assert repr(report).count("*") == 2  # One star, and its legend.
    with pytest.warns(se.InputWarning, match="tie"):
        estimated(records.assign(twin=records["p"]), pred=["twin", "p"]).best("bcubed_f1")


@pytest.mark.filterwarnings("ignore:.*unmatched:streameval.InputWarning")
@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize(("unlabelled", "noted"), [(1, True), (2, False)])
def test_without_it_a_note_says_what_the_scores_describe(joined, unlabelled, noted):
    data = {"id": [0, 1, 2, 3], "p": [0, 0, 1, unlabelled], "t": [0, 0, 1, None]}
    truth = {"true_data": {"id": [0, 1, 2], "t": [0, 0, 1]}, "on": "id"}
    score = se.evaluate(data, pred="p", true="t", **(truth if joined else {"missing": "drop"}))
    note = score["p"]["rand"].note
    assert score["p"]["rand"].value == 1
    assert ("labelled rows only" in note and "true_sample" in note) if noted else note is None


def test_a_sample_needs_a_labelled_row():
    with pytest.raises(se.InputError, match="No row has a true label"):
        se.evaluate(pred=[0, 1], true=[None, None], true_sample="rows")
