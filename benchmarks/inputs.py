"""Awkward layouts, and CSV."""

from functools import partial

import numpy as np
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


CASES = one_row_group, many_files, csv_integers, csv_texts
