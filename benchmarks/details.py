"""Many labelings at once, and the details of each cluster."""

import streameval as se
from benchmarks import data
from benchmarks.harness import judge, race
from benchmarks.labels import count_with_duckdb

NAMES = [f"pred{number}" for number in range(8)]


def eight_columns():
    """the label scores of eight predicted columns of 1e8 rows"""

    def make(part, random):
        return dict(
            zip(["true", *NAMES], data.noisy_labels(random, 5 * 10**6, 100, 8), strict=True)
        )

    folder = data.dataset("eight", 20, make)
    (together, report), (apart, reports) = race(
        {
            "one run": lambda: se.evaluate(folder, pred=NAMES, true="true"),
            "eight runs": lambda: [se.evaluate(folder, pred=name, true="true") for name in NAMES],
        }
    )
    assert [report[name].to_dict() for name in NAMES] == [
        r[n].to_dict() for r, n in zip(reports, NAMES, strict=True)
    ]
    judge("one run / eight", together / apart, at_most=0.8)


def per_cluster():
    """1e8 rows of 100 labels, with and without the three tables of details"""
    folder = data.labels(10**8)

    def detailed():
        result = se.evaluate(folder, pred="pred", true="true", details=True)["pred"]
        return result.per_cluster, result.merges, result.splits

    (plain, _), (full, (clusters, _, _)) = race(
        {
            "scores": lambda: se.evaluate(folder, pred="pred", true="true"),
            "scores and details": detailed,
        },
        15,
    )
    cells = count_with_duckdb(folder)
    for row in clusters.itertuples():
        assert row.size == sum(count for _, pred, count in cells if pred == row.cluster)
    judge("with details / without", full / plain, at_most=1.1)


CASES = eight_columns, per_cluster
