import numpy as np
import pandas as pd
import pytest

import streameval as se
from tests.support import arrow, close, values, write, write_parts

pytestmark = pytest.mark.filterwarnings("ignore:.*unmatched:streameval.InputWarning")


@pytest.fixture(params=["shuffle", "broadcast"], autouse=True)
def strategy(request, limit, small_pieces):
    limit(fan_out=3)
    if request.param == "broadcast":
        limit(small_join_bytes=0)


def joined(data, truth, **options):
    return se.evaluate(data, true_data=truth, **({"pred": "p", "true": "t", "on": "id"} | options))


def test_matched_rows_are_scored_and_the_others_counted(blobs, blob_files, tmp_path, random):
    rows = random.permutation(np.arange(300, 2000))
    truth = {
        "key": np.append(rows, [5000, 5001]) * 1.0,
        "good": np.append(blobs["true"][rows], [0, 0]),
    }
    write_parts(tmp_path / "truth", truth, 7)
    options = {"pred": "good", "true": "good", "features": "x", "true_on": "key"}
    with pytest.warns(
        se.InputWarning, match="300 rows of the data and 2 of true_data are unmatched"
    ):
        report = joined(
            blob_files, tmp_path / "truth", per_row=tmp_path / "rows.parquet", **options
        )
    expected = se.evaluate(blobs["x"][300:], pred=blobs["good"][300:], true=blobs["true"][300:])
    assert values(report["good"]) == close(values(expected["pred"]), 1e-10)
    assert (report.rows, report["good"].rows, report.passes) == (2000, 1700, 1)
    assert (report.to_dict()["unmatched_pred"], report.to_dict()["unmatched_true"]) == (300, 2)
    assert sorted(pd.read_parquet(tmp_path / "rows.parquet")["id"]) == list(range(300, 2000))


def test_several_keys_of_several_types_and_layouts(tmp_path):
    day, user = np.divmod(np.arange(600), 200)
    frame = pd.DataFrame(
        {"day": day, "user": [f"u{u}" for u in user], "hash": user.astype(np.uint64) + 2**63}
    )
    frame.assign(p=user % 4).to_parquet(tmp_path / "data", partition_cols=["day"])
    frame.assign(t=user % 4)[::-1].to_csv(tmp_path / "truth.csv")
    report = joined(tmp_path / "data", tmp_path / "truth.csv", on=["day", "user", "hash"])
    assert (report["p"].rows, report["p"]["adjusted_rand"].value, report.unmatched_true) == (
        600,
        1,
        0,
    )


def test_a_stream_can_be_joined(blobs):
    report = joined(arrow(blobs).to_reader(300), {"id": [3, 1, 2], "t": [0, 0, 1]}, pred="good")
    assert (report["good"].rows, report.unmatched_pred) == (3, 1997)


@pytest.mark.parametrize("side", ["the data", "true_data"])
def test_a_repeated_key_is_named(side):
    clean, repeated = np.arange(1000), np.append(np.arange(999), 42)
    left, right = (repeated, clean) if side == "the data" else (clean, repeated)
    with pytest.raises(se.InputError, match=f"key 42 is repeated in {side}"):
        joined({"id": left, "p": clean % 3}, {"id": right, "t": clean % 3})


def test_no_match_is_an_error():
    with pytest.raises(se.InputError, match="No key of the data"):
        joined({"id": [1, 2], "p": [0, 1]}, {"id": ["1", "2"], "t": [0, 1]})


def test_missing_applies_to_keys(tmp_path):
    data = write(
        tmp_path / "a.parquet", {"id": [1, None, None, 4, 5, 6], "p": [0, 0, 0, 1, None, 1]}
    )
    truth = {"id": [None, 1, 4, 5], "t": [0, 0, 1, 1]}
    with pytest.raises(se.InputError, match="is missing"):
        joined(data, truth)
    report = joined(data, truth, missing="drop")
    assert (
        report["p"].rows,
        report["p"].missing,
        report["p"].unmatched,
        report.unmatched_true,
    ) == (2, 3, 1, 1)
