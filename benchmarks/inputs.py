"""Awkward layouts, CSV, and arrays on disk."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from sklearn import metrics as sk

import streameval as se
from benchmarks import data
from benchmarks.harness import agree, command, judge, race, sql
from benchmarks.labels import check_against_cells, count_with_duckdb


def one_row_group():
    """a single row group of 2 GB"""
    folder = data.blobs(16_000_000, 32, 1, row_group_size=16_000_000)
    (path,) = folder.glob("*.parquet")
    footer = pq.read_metadata(path)
    assert footer.num_row_groups == 1 and footer.row_group(0).total_byte_size > 2e9
    _, peak, report = command(
        "whole process, all scores", folder, "--pred", "pred", "--features", "x"
    )
    found = report["results"]["pred"]["scores"]["calinski_harabasz"]["value"]
    points, pred = data.read_blobs(path)
    agree(found, sk.calinski_harabasz_score(points.astype(float), pred))
    judge("peak MB, one row group", peak, at_most=600)


def small_files(count):
    def make(part, random):
        return dict(zip(("true", "pred"), data.noisy_labels(random, 1000, 100), strict=True))

    return data.dataset(f"small-{count}", count, make)


def many_files():
    """10,000 files of 1,000 rows against 1,000 such files"""
    folders = {f"{count:,} files": small_files(count) for count in (1000, 10_000)}
    runs = race(
        {name: partial(se.evaluate, f, pred="pred", true="true") for name, f in folders.items()}
    )
    for folder, (_, report) in zip(folders.values(), runs, strict=True):
        check_against_cells(report["pred"], count_with_duckdb(folder))
    judge("10,000 files / 1,000", runs[1][0] / runs[0][0], at_most=12)


def _csv(text):
    path = data.FOLDER / f"labels-{'text' if text else 'int'}.csv"
    if not path.exists():
        table = pq.read_table(data.labels(2 * 10**7, text))
        table = table.add_column(0, "id", pa.array(np.arange(len(table))))
        pa.csv.write_csv(table, path, pa.csv.WriteOptions(quoting_style="none"))
    as_text = pa.csv.ConvertOptions(
        column_types={"true": pa.string(), "pred": pa.string()}, include_columns=["true", "pred"]
    )
    (ours, report), (peer, _) = race(
        {
            "streameval": lambda: se.evaluate(path, pred="pred", true="true"),
            "pyarrow's streaming reader": lambda: sum(
                map(len, pa.csv.open_csv(path, convert_options=as_text))
            ),
        }
    )
    check_against_cells(
        report["pred"], sql(f"SELECT \"true\", pred, count(*) FROM '{path}' GROUP BY ALL")
    )
    judge(f"streameval / reading, {'text' if text else 'integer'} CSV", ours / peer, at_most=1.5)


def csv_integers():
    """one CSV file of 2e7 rows: an id and two integer labels"""
    _csv(text=False)


def csv_texts():
    """the same with text labels"""
    _csv(text=True)


def _large_csv(rows):
    """An id, two labels and a note, which in one row of a thousand holds what looks like a row."""
    path = data.FOLDER / f"labels-{rows}.csv"
    if not path.exists():
        source, unfinished = data.labels(rows), path.with_suffix(".tmp")
        sql(
            f"""COPY (
                SELECT row_number() OVER () AS id, "true", pred,
                    CASE WHEN id % 1000 = 0 THEN E'see\\n1,2,3,x\\n.' END AS note
                FROM '{source}/*.parquet'
            ) TO '{unfinished}' (FORMAT csv)"""
        )
        unfinished.rename(path)
    return path


def csv_shared():
    """one CSV file of 1e8 rows, with line breaks in some quoted cells"""
    path = _large_csv(10**8)
    with open(path, "rb") as file:  # Otherwise the first rival pays for filling the page cache.
        while file.read(1 << 24):
            pass
    (ours, report), (peer, cells) = race(
        {
            "streameval": lambda: se.evaluate(path, pred="pred", true="true"),
            "DuckDB's GROUP BY": lambda: sql(
                f"SELECT \"true\", pred, count(*) FROM '{path}' GROUP BY ALL"
            ),
        },
        repeats=3,
    )
    assert report.rows == 10**8
    check_against_cells(report["pred"], cells)
    judge("streameval / DuckDB", ours / peer, at_most=1)
    _, peak, _ = command("whole process", path, "--pred", "pred", "--true", "true")
    judge("peak MB, one CSV file", peak, at_most=600)


def _as_arrays(folder):
    """The rows of a Parquet folder as X.npy with labels.npy, and as an .h5ad file."""
    arrays = folder.with_name(f"{folder.name}-arrays")
    if not (arrays / "_SUCCESS").exists():
        import anndata

        arrays.mkdir(exist_ok=True)
        parts = [data.read_blobs(path) for path in sorted(folder.glob("*.parquet"))]
        points, pred = map(np.concatenate, zip(*parts, strict=True))
        del parts
        np.save(arrays / "X.npy", points)
        np.save(arrays / "labels.npy", pred)
        with pd.option_context("future.infer_string", False):  # For older releases of anndata.
            obs = pd.DataFrame({"pred": pd.Categorical(pred)}, np.arange(len(pred)).astype(str))
            anndata.AnnData(points, obs).write_h5ad(arrays / "cells.h5ad")
        (arrays / "_SUCCESS").touch()
    return arrays


def _arrays(rows):
    folder = data.blobs(rows, 256, 40)
    arrays, scores = _as_arrays(folder), ["calinski_harabasz", "davies_bouldin"]
    inputs = {
        "Parquet": (folder, {"pred": "pred", "features": "x"}),
        ".npy": (arrays / "X.npy", {"pred_data": arrays / "labels.npy"}),
        ".h5ad": (arrays / "cells.h5ad", {"pred": "pred", "features": "X"}),
    }
    runs = {
        name: partial(se.evaluate, path, metrics=scores, **options)
        for name, (path, options) in inputs.items()
    }
    (parquet, expected), *others = race(runs, repeats=3)
    for name, (seconds, report) in zip(list(inputs)[1:], others, strict=True):
        for score in scores:
            agree(report["pred"][score].value, expected["pred"][score].value)
        judge(f"{name} / Parquet, {rows:,} rows", seconds / parquet, at_most=1)
        path, options = inputs[name]
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
        _, peak, _ = command(f"whole process, {name}", path, *flags, "--metric", ",".join(scores))
        judge(f"peak MB, {name}, {rows:,} rows", peak, at_most=600)
    return arrays, expected["pred"]


def arrays_large():
    """Calinski-Harabasz and Davies-Bouldin of 4 GB as .npy and .h5ad: 4e6 rows of 256 features"""
    _arrays(4_000_000)


def arrays_small():
    """the same at a tenth of the size, where scikit-learn checks the answer"""
    arrays, result = _arrays(400_000)
    points, pred = np.load(arrays / "X.npy").astype(float), np.load(arrays / "labels.npy")
    agree(result["calinski_harabasz"].value, sk.calinski_harabasz_score(points, pred))
    agree(result["davies_bouldin"].value, sk.davies_bouldin_score(points, pred))


CASES = one_row_group, many_files, csv_integers, csv_texts, csv_shared, arrays_large, arrays_small
