"""ParquetSink for a watched folder, and the flags that score them."""

import numpy as np

from tests.support import write

FLAGS = ["--pred", "p", "--true", "t", "--features", "x", "--format", "json"]
HOURLY = ["--time", "at", "--window", "1h"]


def drop(folder, number, seed=None, hour=None, rows=50):
    generator = np.random.default_rng(number if seed is None else seed)
    true, pred = generator.integers(0, 4, (2, rows))
    at = np.full(rows, 1_767_225_600 + 3600 * (number % 5 if hour is None else hour))
    return write(
        folder / f"part-{number}.parquet",
        {"t": true, "p": pred, "x": generator.random((rows, 2)), "at": at},
    )
