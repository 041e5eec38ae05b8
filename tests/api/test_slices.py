import io

import numpy as np
import pandas as pd
import pytest

import streameval as se
from tests.support import assert_same, write, write_parts

OPTIONS = {"pred": ["good", "coarse"], "true": "true", "features": "x", "metrics": "all"}
COUNTRIES = np.array(["BR", "DE", "US", None, "tiny"], object)


@pytest.fixture(scope="module")
def frame(blobs):
    random = np.random.default_rng(2)
    frame = pd.DataFrame({**blobs, "x": list(blobs["x"])})[:900]
    country = COUNTRIES[np.append(random.choice(4, 899, p=[0.6, 0.2, 0.1, 0.1]), 4)]
    good = pd.array(np.where(random.random(900) < 0.03, None, frame["good"]), "Int64")
    return frame.assign(country=country, day=random.integers(0, 2, 900), good=good)


def rows_of(frame, country):
    return frame[frame["country"].isna() if country is None else frame["country"] == country]


def assert_as_alone(report, frame, **options):
    assert list(report.slices) == ["BR", "DE", "US", "tiny", None]
    assert_same(report, se.evaluate(frame, **options))
    for country, found in report.slices.items():
        assert_same(found, se.evaluate(rows_of(frame, country), **options))


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "drop"},
        {"missing": "drop", "noise": "drop", "noise_label": 0, "distance": "cosine"},
        {"missing": "singletons", "true_noise": "singletons", "noise_label": 1},
    ],
)
def test_a_slice_equals_a_run_on_its_rows_alone(frame, options):
    report = se.evaluate(frame, by="country", **OPTIONS, **options)
    assert_as_alone(report, frame, **OPTIONS, **options)
    assert report.passes == se.evaluate(frame, **OPTIONS, **options).passes


def test_large_slices_and_partitioned_tables(frame, tmp_path, partitioned, limit):
    limit(task_bytes=16_000)
    folder = write_parts(tmp_path, dict(frame.items()), 4)
    report = se.evaluate(folder, by="country", missing="drop", **OPTIONS)
    assert_as_alone(report, frame, missing="drop", **OPTIONS)


@pytest.mark.xdist_group("cluster")
def test_slices_on_a_cluster(frame, client, small_pieces):
    options = OPTIONS | {"missing": "drop"}
    assert_as_alone(se.evaluate(frame, by="country", client=client, **options), frame, **options)


def test_combinations_of_a_partition_key_and_a_column(frame, tmp_path):
    frame.to_parquet(tmp_path, partition_cols=["day"])
    options = {"pred": "coarse", "true": "true"}
    report = se.evaluate(tmp_path, by=["day", "country"], **options)
    expected = se.evaluate(rows_of(frame, None).query("day == 1"), **options)
    assert_same(report.slices[1, None], expected)
    entry = report.to_dict()["slices"][-1]
    assert entry == {
        "by": {"day": 1, "country": None},
        "rows": expected.rows,
        "results": expected.to_dict()["results"],
    }
    table = report.slices.to_pandas()
    assert table.index.names == ["day", "country", "pred"]
    assert table["rows"].sum() == 900
    assert table.loc[(0, "BR", "coarse"), "rand"] == report.slices[0, "BR"]["coarse"]["rand"].value


def test_saved_slices_merge(frame, tmp_path):
    options = OPTIONS | {"missing": "drop", "metrics": "one_pass"}
    for day, rows in frame.groupby("day"):
        se.evaluate(rows, by="country", save_state=tmp_path / str(day), **options)
    assert_as_alone((se.load(tmp_path / "0") + se.load(tmp_path / "1")).report(), frame, **options)
    se.evaluate(frame, save_state=tmp_path / "plain", **options)
    with pytest.raises(se.InputError, match=r"by is \['country'\] in one"):
        se.load(tmp_path / "0") + se.load(tmp_path / "plain")


@pytest.mark.parametrize("cells", [0, 1000])
def test_too_many_slices_are_refused(cells, limit, small_pieces):
    limit(slices=150, table_cells=cells)
    rows = {"p": np.zeros(2000), "t": np.zeros(2000), "few": np.arange(2000) // 14}
    assert len(se.evaluate(rows, pred="p", true="t", by="few").slices) == 143
    with pytest.raises(se.InputError, match="more than 150 slices"):
        se.evaluate(rows | {"many": np.arange(2000) // 13}, pred="p", true="t", by="many")


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("dates", [False, True])
def test_a_slice_is_found_by_the_value_in_its_column(dates, zone):
    times = pd.Series(pd.to_datetime(["2026-01-01", "2026-01-02", "2026-01-02", None]))
    times = times.dt.tz_localize(zone)
    rows = pd.DataFrame({"p": 0, "t": 0, "day": times.dt.date if dates else times})
    slices = se.evaluate(rows, pred="p", true="t", by="day").slices
    assert [slices[day].rows for day in rows["day"]] == [1, 2, 2, 1]
    assert slices[np.nan] is slices[None]
    assert 0.5 not in slices


def test_a_printed_slice_says_which_it_is(frame):
    report = se.evaluate(frame, pred="coarse", true="true", by="country")
    assert str(report.slices["tiny"]).startswith("1 row with country='tiny', 1 pass")


def test_a_report_without_slices_says_how_to_get_them():
    slices = se.evaluate(pred=[0, 1], true=[0, 1]).slices
    assert not slices
    with pytest.raises(KeyError, match="Pass by="):
        slices["BR"]


def test_the_command_shows_and_judges_the_worst_slices(cli, tmp_path):
    true = np.arange(63) % 3
    country = np.array(["US"] * 30 + ["=BR"] * 30 + ["tiny"] * 3)
    pred = np.where(country == "US", true, np.where(country == "tiny", 0, true // 2))
    path = write(tmp_path / "a.parquet", {"t": true, "p": pred, "country": country})
    flags = "score", path, "--pred", "p", "--true", "t", "--by", "country", "--min-rows", 10
    done = cli(*flags, "--fail-under", "ari=0.6", "--html", tmp_path / "page.html")
    assert done.status == 1
    assert done.err.count("for country=") == done.err.count("country='=BR'") == 1
    for shown in (done.out, (tmp_path / "page.html").read_text().partition("worst first")[2]):
        assert shown.index("=BR") < shown.index("US") < shown.index("tiny")
    lines = pd.read_csv(io.StringIO(cli(*flags, "--metric", "rand", "--format", "csv").out))
    assert lines["country"].fillna("").tolist() == ["", "'=BR", "US", "tiny"]
    assert lines["rows"].tolist() == [63, 30, 30, 3]
