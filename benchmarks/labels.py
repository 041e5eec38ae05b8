"""The main job."""

import math
import tempfile

import genieclust
import numpy as np
import pandas as pd
from sklearn import metrics as sk

import streameval as se
from benchmarks import data
from benchmarks.harness import agree, ari_from_pairs, command, decode, judge, race, sql
from streameval import metrics


def count_with_duckdb(folder):
    return sql(f"SELECT \"true\", pred, count(*) FROM '{folder}/*.parquet' GROUP BY ALL")


def check_against_cells(result, cells):
    table = pd.DataFrame(cells).pivot(index=0, columns=1, values=2).fillna(0).to_numpy(np.int64)
    pairs = [
        sum(math.comb(int(c), 2) for c in counts)
        for counts in (table.flat, table.sum(1), table.sum(0))
    ]
    agree(result["adjusted_rand"], ari_from_pairs(*pairs, int(table.sum())))
    agree(result["mutual_info"], sk.mutual_info_score(None, None, contingency=table))


def _billion(text):
    folder = data.labels(10**9, text)
    coded = {"read_dictionary": ["true", "pred"]} if text else {}
    (ours, report), (peer, cells), (floor, _) = race(
        {
            "streameval, nine scores": lambda: se.evaluate(folder, pred="pred", true="true"),
            "DuckDB GROUP BY": lambda: count_with_duckdb(folder),
            "decoding alone": lambda: decode(folder, ["true", "pred"], 1 << 18, **coded),
        }
    )
    check_against_cells(report["pred"], cells)
    judge(f"DuckDB / streameval, {'text' if text else 'integers'}", peer / ours, at_least=3)
    judge("streameval / decoding", ours / floor)
    flags = "--pred", "pred", "--true", "true"
    _, peak, _ = command("whole process, 1e9 rows", folder, *flags)
    _, smaller, _ = command("whole process, 1e8 rows", data.labels(10**8, text), *flags)
    judge("peak MB", peak, at_most=600)
    judge("peak at 1e9 / at 1e8", peak / smaller, at_most=1.2)


def billion_integers():
    """1e9 rows, 100 integer labels a side"""
    _billion(text=False)


def billion_texts():
    """1e9 rows, 100 text labels a side"""
    _billion(text=True)


def compiling():
    """the first run after installing, against the second"""
    runs = {
        "label scores": (data.labels(10**7), "--true", "true"),
        "feature scores": (data.blobs(10**4, 16, 1), "--features", "x"),
    }
    for name, (folder, *flags) in runs.items():
        with tempfile.TemporaryDirectory() as cache:
            first, second = (
                command(
                    f"{name}, {turn} run",
                    folder,
                    "--pred",
                    "pred",
                    *flags,
                    env={"NUMBA_CACHE_DIR": cache},
                )[0]
                for turn in ("first", "second")
            )
        judge("seconds of compiling", first - second)


def adjusted_mutual_info():
    """1e6 rows in memory, 1,000 clusters"""
    true, pred = data.noisy_labels(np.random.default_rng(0), 10**6, 1000)
    (ours, value), (peer, expected) = race(
        {
            "streameval": lambda: metrics.adjusted_mutual_info_score(true, pred),
            "scikit-learn": lambda: sk.adjusted_mutual_info_score(true, pred),
        }
    )
    agree(value, expected)
    judge("scikit-learn / streameval, AMI", peer / ours, at_least=500)


def adjusted_rand():
    """1e7 int64 rows in memory, 100 clusters"""
    true, pred = (
        c.astype(np.int64) for c in data.noisy_labels(np.random.default_rng(0), 10**7, 100)
    )
    (ours, value), (peer, expected), (genie, theirs) = race(
        {
            "streameval": lambda: metrics.adjusted_rand_score(true, pred),
            "scikit-learn": lambda: sk.adjusted_rand_score(true, pred),
            "genieclust": lambda: genieclust.compare_partitions.adjusted_rand_score(true, pred),
        },
        9,
    )
    agree(value, expected)
    agree(value, theirs)
    judge("scikit-learn / streameval, ARI", peer / ours, at_least=50)
    judge("genieclust / streameval", genie / ours, at_least=1)


def moments():
    """Calinski-Harabasz and Davies-Bouldin of 4e6 x 32 float32 in Parquet"""
    folder, names = data.blobs(4 * 10**6, 32, 8), ["calinski_harabasz", "davies_bouldin"]

    def with_scikit_learn(dtype=np.float32):
        points, pred = data.read_blobs(folder)
        points = points.astype(dtype, copy=False)
        return sk.calinski_harabasz_score(points, pred), sk.davies_bouldin_score(points, pred)

    (ours, report), (peer, _), (floor, _) = race(
        {
            "streameval, two passes": lambda: se.evaluate(
                folder, pred="pred", features="x", metrics=names
            ),
            "reading, and scikit-learn": with_scikit_learn,
            "decoding once": lambda: decode(folder, ["pred", "x"], 1 << 14),
        }
    )
    for name, expected in zip(names, with_scikit_learn(np.float64), strict=True):
        agree(report["pred"][name], expected)
    judge("scikit-learn / streameval, CH and DB", peer / ours, at_least=5)
    judge("streameval / decoding twice", ours / floor / 2)


CASES = billion_integers, billion_texts, compiling, adjusted_mutual_info, adjusted_rand, moments
