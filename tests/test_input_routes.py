"""One random table, by every route that an input can take, must give one report."""

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streameval as se
from tests.support import assert_same, write_parts

FEATURES = ["x", "y"]
OPTIONS = {"missing": "drop", "noise": "drop", "metrics": "all"}
pytestmark = pytest.mark.xdist_group("cluster")


def random_table(seed):
    random = np.random.default_rng(seed)
    rows = random.integers(40, 300)
    names = [["a", "b c", "é,;", 'd"e', "f\tg"], [2**62, -(2**40), 0, 7, 8]][seed % 2]
    true = random.integers(0, 5, rows)
    pred = np.where(random.random(rows) < 0.3, random.integers(-1, 9, rows), true)
    points = random.standard_normal((rows, 2)) + pred[:, None] + random.choice([0, 1e6])
    return pd.DataFrame(
        {
            "id": random.permutation(rows) * 3,
            "t": [names[label] for label in true],
            "p": pd.array(np.where(random.random(rows) < 0.05, np.nan, pred), "Int64"),
            "x": points[:, 0],
            "y": points[:, 1],
        }
    )


def named(data, **more):
    return {"data": data, "pred": "p", "true": "t", "features": FEATURES} | more


def written(write, name=""):
    def route(frame, folder):
        write(frame, folder / name)
        return named(folder)

    return route


def shuffled(frame):
    return dd.from_pandas(frame, 5).shuffle("id")


def merged(frame):
    left, right = frame[["id", "t", "x"]], frame[["id", "p", "y"]][::-1].reset_index(drop=True)
    return dd.from_pandas(left, 4).merge(dd.from_pandas(right, 3), on="id", broadcast=False)


def series(frame):
    return {"data": frame[FEATURES], "pred": {"p": frame["p"]}, "true": frame["t"]}


def arrays(frame):
    return {
        "data": frame[FEATURES].to_dask_array(lengths=True),
        "pred": {"p": frame["p"].astype(float).to_dask_array()},
        "true": frame["t"],
    }


def joined(frame, folder):
    frame[["id", "t"]][::-1].to_csv(folder / "truth.csv", index=False)
    return named(shuffled(frame.drop(columns="t")), true_data=folder / "truth.csv", on="id")


ROUTES = {
    "parquet parts": written(
        lambda f, path: write_parts(path, dict(f.items()), 3, row_group_size=17)
    ),
    "hive": written(lambda f, path: f.to_parquet(path, partition_cols=["t"])),
    "feather": written(lambda f, path: pa.feather.write_feather(f, path, chunksize=31), "a.arrow"),
    "csv": written(lambda f, path: f.to_csv(path, index=False), "a.csv"),
    "compressed tsv": written(lambda f, path: f.to_csv(path, sep="\t"), "a.tsv.gz"),
    "arrow": lambda f, _: named(pa.Table.from_batches(pa.table(f).to_batches(23))),
    "dataset": lambda f, _: named(pa.dataset.dataset(pa.table(f))),
    "polars": lambda f, _: named(pl.from_pandas(f).lazy()),
    "duckdb": lambda f, _: named(duckdb.from_df(f)),
    "dict of lists": lambda f, _: named(pa.table(f).to_pydict()),
    "pandas series": lambda f, _: series(f.set_index("id")),
    "dask arrays": lambda f, _: {
        "data": da.from_array(f[FEATURES].to_numpy(), (29, 1)),
        "pred": {"p": da.from_array(f["p"].astype(float).to_numpy(), 47)},
        "true": f["t"].tolist(),
    },
    "shuffled frame": lambda f, _: named(shuffled(f)),
    "shuffled series": lambda f, _: series(shuffled(f)),
    "shuffled arrays": lambda f, _: arrays(shuffled(f)),
    "merged frame": lambda f, _: named(merged(f)),
    "merged series": lambda f, _: series(merged(f)),
    "merged arrays": lambda f, _: arrays(merged(f)),
    "joined": joined,
}
ON_A_CLUSTER = ["parquet parts", "csv", "dask arrays", "shuffled series", "merged arrays", "joined"]


def check_route(route, seed, folder, **options):
    frame = random_table(seed)
    report = se.evaluate(**ROUTES[route](frame, folder), **OPTIONS, **options)
    assert_same(report, se.evaluate(**named(frame), **OPTIONS))


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=max(settings().max_examples // 10, 2))
@given(seed=st.integers(0, 10**6))
def test_every_route_gives_the_same_report(route, seed, tmp_path_factory):
    check_route(route, seed, tmp_path_factory.mktemp("route"))


@pytest.mark.parametrize("route", ON_A_CLUSTER)
def test_a_cluster_gives_the_same_report(route, client, tmp_path):
    with client.as_current():
        check_route(route, len(route), tmp_path, client=client)
