"""Scores by slice, and labels that lie apart from their features."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn import metrics as sk

import streameval as se
from benchmarks import data
from benchmarks.harness import agree, command, judge, race, sql
from benchmarks.labels import check_against_cells, medians

ONE_PASS = "calinski_harabasz", "davies_bouldin_rms"


def sliced_labels(rows, parts, slices):
    def make(part, random):
        true, pred = data.noisy_labels(random, rows // parts, 100)
        return {
            "true": true,
            "pred": pred,
            "slice": random.integers(0, slices, len(true), np.int32),
        }

    return data.dataset(f"labels-{rows}-by-{slices}", parts, make)


def fifty_slices():
    """label scores of 2e8 rows, 100 labels a side, by 50 slices"""
    folder = sliced_labels(2 * 10**8, 20, 50)
    query = f"SELECT \"true\", pred, count(*), slice FROM '{folder}/*.parquet' GROUP BY ALL"
    (ours, report), (peer, cells) = medians(
        {
            "streameval, nine scores of each slice": lambda: se.evaluate(
                folder, pred="pred", true="true", by="slice"
            ),
            "DuckDB GROUP BY": lambda: sql(query),
        },
        5,
    )
    tables = pd.DataFrame(cells).groupby(3)
    agree(len(report.slices), len(tables))
    for value, table in tables:
        check_against_cells(report.slices[value]["pred"], table)
    judge("DuckDB / streameval, 50 slices", peer / ours, at_least=2)


def many_slices():
    """ARI and NMI of 1e7 rows in a pandas frame, 100 labels a side, by 10,000 slices"""
    frame = pd.read_parquet(sliced_labels(10**7, 1, 10**4))
    scores = {
        "adjusted_rand": sk.adjusted_rand_score,
        "normalized_mutual_info": sk.normalized_mutual_info_score,
    }

    def with_streameval():
        report = se.evaluate(frame, pred="pred", true="true", by="slice", metrics=list(scores))
        return report.slices.to_pandas()

    def score_slice(rows):
        return pd.Series(
            {name: score(rows["true"], rows["pred"]) for name, score in scores.items()}
        )

    (ours, found), (peer, expected) = race(
        {
            "streameval": with_streameval,
            "pandas groupby, and scikit-learn": lambda: frame.groupby("slice").apply(score_slice),
        }
    )
    for name in scores:
        for value, theirs in zip(found[name], expected[name], strict=True):
            agree(value, theirs)
    judge("scikit-learn / streameval, 10,000 slices", peer / ours, at_least=20)


def embeddings_and_labels(rows=2 * 10**6, width=384, parts=20):
    """Embeddings with their labels, and those labels alone, in another order."""
    centres = np.random.default_rng(0).uniform(-10, 10, (100, width)).astype(np.float32)

    def make(part, random):
        size = rows // parts
        pred = random.integers(0, len(centres), size, np.int32)
        points = 2 * random.standard_normal((size, width), np.float32) + centres[pred]
        ids = data.scramble(np.arange(part * size, (part + 1) * size), 1)
        return {"id": ids, "pred": pred, "x": data.as_lists(points)}

    def shuffled(part, random):
        return pq.read_table(whole, columns=["id", "pred"]).take(random.permutation(rows))

    whole = data.dataset(f"keyed-{rows}x{width}", parts, make)
    return whole, data.dataset(f"keyed-{rows}-labels", 1, shuffled)


def joined_embeddings():
    """one-pass scores of 2e6 x 384 float32 in Parquet, with the labels joined by key, in 1 GB"""
    whole, labels = embeddings_and_labels()
    options = {"features": "x", "pred": "pred", "metrics": ONE_PASS, "memory_limit": "1GB"}
    (ours, joined), (peer, expected) = medians(
        {
            "joined by key": lambda: se.evaluate(whole, pred_data=labels, on="id", **options),
            "in one table": lambda: se.evaluate(whole, **options),
        },
        5,
    )
    flags = "--features", "x", "--pred", "pred", "--metric", ",".join(ONE_PASS)
    flags += "--pred-data", labels, "--on", "id", "--memory-limit", "1GB"
    _, peak, printed = command("joined by key, whole process", whole, *flags)
    for name in ONE_PASS:
        agree(joined["pred"][name], expected["pred"][name])
        agree(printed["results"]["pred"]["scores"][name]["value"], expected["pred"][name])
    judge("joined / in one table", ours / peer, at_most=1.5)
    judge("peak MB, joined", peak, at_most=1000)


CASES = fifty_slices, many_slices, joined_embeddings
