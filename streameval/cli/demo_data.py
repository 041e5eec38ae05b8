"""The demo's data: blobs, and labelings that go wrong in different ways."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streameval.errors import InputError
from streameval.execution.progress import Meter
from streameval.execution.resources import Resources
from streameval.execution.runner import Runner
from streameval.outputs.staging import writing

_CLASSES, _WIDTH = 20, 8
_ROWS_PER_FILE = 1_000_000
_MOST_ROWS_WITH_FEATURES = 20_000_000
_LABELINGS = ("good", "merged", "split", "random")


def write_demo(folder: str, rows: int) -> list[str]:
    """Write the files, and return the flags that score them."""
    with_features = rows <= _MOST_ROWS_WITH_FEATURES
    needed = rows * (4 + 4 * _WIDTH * with_features)
    try:
        if needed > shutil.disk_usage(folder).free:
            raise InputError(
                f"{rows:,} rows need {needed / 1e9:.1f} GB. Set TMPDIR to a folder with room."
            )
        step = min(_ROWS_PER_FILE, -(-rows // 4))
        spans = [range(start, min(start + step, rows)) for start in range(0, rows, step)]
        with Runner(Resources(progress=True)) as runner, runner.stage("Writing", rows) as meter:
            runner.map("write", partial(_write_part, folder, with_features, meter), spans)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    flags = ["--true", "label", *(word for name in _LABELINGS for word in ("--pred", name))]
    return flags + (["--features", "embedding"] if with_features else [])


def _write_part(folder: str, with_features: bool, meter: Meter, span: range) -> None:
    random, rows = np.random.default_rng(span.start), len(span)
    label, other = random.integers(0, _CLASSES, (2, rows), np.int8)
    chance = random.integers(0, 100, rows, np.int8)
    columns = {
        "label": label,
        "good": np.where(chance < 3, other, label),
        "merged": label // 2,
        "split": 2 * label + chance % 2,
        "random": other,
    }
    if with_features:
        centres = np.random.default_rng(0).uniform(-10, 10, (_CLASSES, _WIDTH)).astype(np.float32)
        points = centres[label] + 1.5 * random.standard_normal((rows, _WIDTH), np.float32)
        columns["embedding"] = pa.FixedSizeListArray.from_arrays(points.ravel(), _WIDTH)
    partition = Path(folder, f"shard={span.start // max(rows, _ROWS_PER_FILE // 4) % 4}")
    partition.mkdir(exist_ok=True)
    path = partition / f"part-{span.start:010d}.parquet"
    with writing(path):
        pq.write_table(pa.table(columns), path, use_dictionary=["label", *_LABELINGS])
    meter(rows)
