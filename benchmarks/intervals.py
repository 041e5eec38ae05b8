"""How often the sampled silhouette's 95% interval covers the exact value."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import make_blobs

import streameval as se
from benchmarks import data
from benchmarks.harness import judge

SEEDS, ROWS, WIDTH, TOLERANCE = 200, 30_000, 8, 0.005
DISTANCES = ("euclidean", "sqeuclidean", "cosine", "manhattan")


def _data_sets(random):
    points, blobs = make_blobs(ROWS, WIDTH, centers=20, random_state=0)
    yield "separated blobs", points, blobs
    yield "random labels", points, random.integers(0, 10, ROWS)
    centres = random.uniform(-10, 10, (ROWS // 10, WIDTH))
    yield "heavy tails", centres[blobs] + random.standard_t(1.5, (ROWS, WIDTH)), blobs
    tens = random.permutation(ROWS) // 10
    yield "ten-row clusters", centres[tens] + random.standard_normal((ROWS, WIDTH)), tens
    rare = np.where(random.random(ROWS) < 0.995, 0, random.integers(1, 11, ROWS))
    # Half the rare clusters lie far off, and half are scattered over the giant one.
    yield (
        "one giant cluster",
        centres[rare * (rare % 2)] + random.standard_normal((ROWS, WIDTH)),
        rare,
    )
    order = np.argsort(blobs)
    spread = np.linspace(0.2, 6, 20)[blobs, None] * random.standard_normal((ROWS, WIDTH))
    yield "sorted by label", (centres[blobs] + spread)[order], blobs[order]
    yield "partitioned by label", centres[blobs] + spread, blobs


def _write(folder, name, points, pred):
    table = pa.table({"pred": pred, "x": data.as_lists(points)})
    if name.startswith("partitioned"):
        pq.write_to_dataset(table, folder, partition_cols=["pred"], basename_template="{i}.parquet")
    else:
        for part in range(4):
            pq.write_table(
                table.slice(part * ROWS // 4, ROWS // 4), Path(folder, f"{part}.parquet")
            )


def _silhouette(folder, **options):
    report = se.evaluate(folder, pred="pred", features="x", metrics="silhouette", **options)
    return report["pred"]["silhouette"]


def coverage():
    """200 seeds for each kind of data and each distance, 30,000 rows, tolerance 0.005"""
    shares, widest = [], 0.0
    for name, points, pred in _data_sets(np.random.default_rng(0)):
        with tempfile.TemporaryDirectory() as folder:
            _write(folder, name, points, pred)
            for distance in DISTANCES:
                exact = _silhouette(folder, distance=distance, silhouette="exact").value
                found = [
                    _silhouette(
                        folder,
                        distance=distance,
                        silhouette="sampled",
                        tolerance=TOLERANCE,
                        seed=seed,
                    )
                    for seed in range(SEEDS)
                ]
                widest = max(widest, *(max(s.high - s.value, s.value - s.low) for s in found))
                shares.append(np.mean([s.low <= exact <= s.high for s in found]))
                judge(f"{name}, {distance}", shares[-1], at_least=0.9)
    judge("coverage overall", np.mean(shares), at_least=0.94)
    judge("widest half-interval", widest, at_most=TOLERANCE)


CASES = (coverage,)
