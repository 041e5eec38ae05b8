"""The release gate: two runs compared, and all rows' scores estimated from a sample."""

from functools import cache

import numpy as np

import streameval as se
from benchmarks import data
from benchmarks.harness import agree, ari_from_pairs, command, judge, race, sql

LIMIT = "4GB"


def _sql_under_the_limit(query):
    spill = str(data.FOLDER / "spill")
    return sql(query, memory_limit=LIMIT, temp_directory=spill, preserve_insertion_order=False)[0]


def _run(name, first, moved, rows=5 * 10**7, clusters=2 * 10**7, parts=25):
    """Rows from number ``first`` in random order. Every cluster has an id of this run's own."""
    order = cache(lambda: np.random.default_rng(first).permutation(rows).reshape(parts, -1) + first)

    def make(part, random):
        numbers = order()[part]
        labels = numbers * clusters // rows
        labels = np.where(random.random(len(labels)) < moved, random.permutation(labels), labels)
        return {
            "id": data.scramble(numbers, 7),
            "cluster": data.scramble(labels, (first + 1) << 40),
        }

    return data.dataset(f"run-{name}", parts, make)


def two_runs():
    """two shuffled runs of 5e7 rows and 2e7 clusters; 1% added, 1% removed, 5% moved; 4 GB"""
    old, new = _run("old", 0, moved=0), _run("new", 5 * 10**5, moved=0.05)
    pairs = "SELECT sum(n * (n - 1) // 2) FROM"
    # As one statement this runs out of memory, because DuckDB keeps all its hash tables at once.
    query = f"""
        CREATE TEMP TABLE cells AS
            SELECT a.cluster AS old, b.cluster AS new, count(*) AS n
            FROM '{old}/*.parquet' a FULL JOIN '{new}/*.parquet' b USING (id) GROUP BY ALL;
        CREATE TEMP VIEW common AS FROM cells WHERE old IS NOT NULL AND new IS NOT NULL;
        SET VARIABLE of_old = ({pairs} (SELECT sum(n)::BIGINT AS n FROM common GROUP BY old));
        SET VARIABLE of_new = ({pairs} (SELECT sum(n)::BIGINT AS n FROM common GROUP BY new));
        SELECT (SELECT sum(n) FROM cells WHERE old IS NULL),
               (SELECT sum(n) FROM cells WHERE new IS NULL),
               ({pairs} common), getvariable('of_old'), getvariable('of_new'),
               (SELECT sum(n) FROM common)
    """
    (ours, found), (peer, (added, removed, *counts)) = race(
        {
            "streameval, diff": lambda: se.diff(
                old, new, pred="cluster", on="id", memory_limit=LIMIT
            ),
            "DuckDB, outer join, cells and marginals": lambda: _sql_under_the_limit(query),
        },
        3,
    )
    assert [found.rows[name] for name in ("added", "removed", "common")] == [
        added,
        removed,
        counts[-1],
    ]
    agree(found.agreement["adjusted_rand"], ari_from_pairs(*counts))
    flags = "--pred", "cluster", "--on", "id", "--memory-limit", LIMIT
    _, peak, _ = command("whole process", old, new, *flags, subcommand="diff")
    judge("peak MB, diff", peak, at_most=4000)
    judge("streameval / DuckDB, diff", ours / peer, at_most=1)


def _deduplicated(rows, classes, sampled, parts):
    """Classes of equal size, strewn over all parts. 5% of the rows are in a random cluster."""

    def make(part, random):
        numbers = random.permutation(rows // parts) * parts + part
        numbers = numbers * 2_654_435_761 % rows  # This factor shares no divisor with the rows.
        true = numbers * classes // rows
        pred = np.where(random.random(len(true)) < 0.05, random.permutation(true), true)
        return {"id": data.scramble(numbers, 7), "cluster": data.scramble(pred, 1 << 40)}

    def make_truth(_, random):
        size, chosen = rows // classes, random.choice(classes, sampled, replace=False)
        numbers = (chosen[:, None] * size + np.arange(size)).ravel()
        return {"id": data.scramble(numbers, 7), "entity": numbers // size}

    return (
        data.dataset(f"deduplicated-{rows}", parts, make),
        data.dataset(f"deduplicated-{rows}-truth", 1, make_truth),
    )


def estimates():
    """2e8 rows in 5e7 clusters, with truth for 5,000 classes in a table of its own; 4 GB"""
    folder, truth = _deduplicated(2 * 10**8, 5 * 10**7, 5000, 100)
    options = {"pred": "cluster", "true": "entity", "true_data": truth, "on": "id"}
    options |= {"true_sample": "classes", "metrics": ["default", "pair_precision", "pair_recall"]}
    query = f"""
        SELECT count(*), sum(n * (n - 1) // 2)
        FROM (SELECT count(*) AS n FROM '{folder}/*.parquet' GROUP BY cluster)
    """
    (ours, report), (peer, (clusters, pairs)) = race(
        {
            "streameval, estimates": lambda: se.evaluate(folder, **options, memory_limit=LIMIT),
            "DuckDB, the clusters' sizes": lambda: _sql_under_the_limit(query),
        },
        3,
    )
    result = report["cluster"]
    assert result.n_clusters == clusters
    # Two rows of a class stay together unless one is moved, and every class has six pairs.
    recall = 0.95**2
    for name, true in ("pair_recall", recall), ("pair_precision", recall * 3e8 / pairs):
        assert result[name].low <= true <= result[name].high, (name, result[name], true)
    flags = "--pred", "cluster", "--true", "entity", "--true-data", truth, "--on", "id"
    flags += "--true-sample", "classes", "--memory-limit", LIMIT
    judge("peak MB, estimates", command("whole process", folder, *flags)[1], at_most=4000)
    judge("streameval / DuckDB, estimates", ours / peer, at_most=1)


CASES = two_runs, estimates
