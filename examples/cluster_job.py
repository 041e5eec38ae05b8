"""Score a deduplication on a Dask cluster, against true entities that lie in another table.

python cluster_job.py                  # starts two worker processes here
python cluster_job.py tcp://host:8786  # the workers must see the current folder, at the same path
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client

import streameval as se

RECORDS = 1_000_000


def write_parts(frame, folder):
    folder.mkdir()
    for part in range(8):
        frame[part::8].to_parquet(folder / f"part-{part}.parquet", index=False)
    return folder


def main():
    random = np.random.default_rng(0)
    entity = random.integers(0, RECORDS // 3, RECORDS)
    # The matcher misses some duplicates, and runs some neighbouring entities together.
    match = np.where(entity % 20 == 1, entity - 1, entity)
    match = np.where(random.random(RECORDS) < 0.05, RECORDS + np.arange(RECORDS), match)
    records = pd.DataFrame({"id": np.arange(RECORDS), "entity": entity, "match": match})

    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        Client(sys.argv[1]) if len(sys.argv) > 1 else Client(**local) as client,
        tempfile.TemporaryDirectory(dir=".") as folder,
    ):
        report = se.evaluate(
            write_parts(records[["id", "match"]], Path(folder, "matches")),
            pred="match",
            true_data=write_parts(records[["id", "entity"]].sample(frac=1), Path(folder, "truth")),
            true="entity",
            on="id",
            metrics=["adjusted_rand", "pair_precision", "pair_recall", "bcubed_f1"],
            details=True,
            client=client,
        )
    print(report, "", "The worst merges:", report["match"].merges.head(5), sep="\n")


if __name__ == "__main__":  # Worker processes import this file.
    main()
