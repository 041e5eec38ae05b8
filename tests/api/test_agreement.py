import io

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import streameval as se
from streameval.scores.table import SCORES
from tests.support import arrow, write, write_parts

LABEL_SCORES = [name for name, definition in SCORES.items() if definition.needs.truth]


@pytest.fixture(scope="module")
def seeds():
    """Five labelings of 1,200 rows, with different numbers of clusters and some noise."""
    random = np.random.default_rng(2)
    base = random.integers(0, 40, 1200)
    return {
        f"seed_{k}": np.where(random.random(1200) < 0.2, random.integers(-1, k, 1200), base % k)
        for k in (3, 7, 12, 25, 40)
    }


@pytest.fixture(scope="module")
def seed_files(seeds, tmp_path_factory):
    columns = {"id": np.arange(1200), **seeds}
    return write_parts(tmp_path_factory.mktemp("seeds"), columns, parts=3, row_group_size=200)


@pytest.fixture(scope="module")
def expected(seeds):
    values = [[adjusted_rand_score(a, b) for b in seeds.values()] for a in seeds.values()]
    return pytest.approx(np.array(values), abs=1e-12)


def one_by_one(columns, metric, noise="cluster", **options):
    """The same matrix from a call of ``evaluate`` for each row."""
    options |= {"noise": noise, "true_noise": noise, "metrics": metric}
    reports = {name: se.evaluate(pred=columns, true=columns[name], **options) for name in columns}
    return pd.DataFrame({name: r.to_pandas()[metric] for name, r in reports.items()}).T.to_numpy()


def test_every_kind_of_input_agrees_with_scikit_learn(seeds, seed_files, expected):
    matrix = se.agreement(seed_files, pred="seed_*")
    assert list(matrix.index) == list(matrix.columns) == list(seeds)
    assert matrix.to_numpy() == expected
    assert matrix.attrs["rows"] == 1200 and matrix.attrs["metric"] == "adjusted_rand"
    for other in (
        se.agreement(seeds, metric="ARI"),
        se.agreement(pred=seeds),
        se.agreement(pd.DataFrame(seeds)),
        se.agreement(list(seeds.values())),
        se.agreement(pred={name: da.from_array(each, 500) for name, each in seeds.items()}),
        se.agreement(iter(arrow(seeds).to_batches(500)), pred="*"),
        se.agreement({name: each.astype(str) for name, each in seeds.items()}),
    ):
        assert other.to_numpy().tolist() == matrix.to_numpy().tolist()


@pytest.mark.parametrize("metric", LABEL_SCORES)
def test_rows_are_the_truth(seeds, metric):
    three, options = dict(list(seeds.items())[:3]), {"average_method": "min", "beta": 2}
    matrix = se.agreement(three, metric=metric, **options)
    assert matrix.to_numpy().tolist() == one_by_one(three, metric, **options).tolist()


@pytest.mark.parametrize("missing", ["drop", "singletons"])
@pytest.mark.parametrize("noise", ["cluster", "drop", "singletons"])
def test_missing_labels_and_noise_are_treated_alike_on_both_sides(seeds, missing, noise):
    holed = {name: np.where(seeds[name] == 2, np.nan, seeds[name]) for name in list(seeds)[:3]}
    options = {"metric": "bcubed_precision", "missing": missing, "noise": noise}
    matrix = se.agreement(holed, **options)
    assert matrix.to_numpy().tolist() == one_by_one(holed, **options).tolist()
    notes = " ".join(matrix.attrs["notes"])
    assert ("are noise" in notes) == (noise == "cluster")
    assert ("left out of a pair" in notes) == ("drop" in (missing, noise))


@pytest.mark.parametrize("metric", ["ami", "matched_accuracy"])
def test_counts_stand_for_repeated_rows(cli, seeds, random, limit, tmp_path, metric):
    counts = random.integers(0, 4, 1200)
    repeated = se.agreement({n: each.repeat(counts) for n, each in seeds.items()}, metric=metric)
    assert se.agreement(seeds | {"n": counts}, counts="n", metric=metric).equals(repeated)
    limit(task_bytes=100_000)
    path = write(tmp_path / "a.parquet", seeds | {"n": counts})
    flags = "--pred", "*", "--counts", "n", "--metric", metric, "--format", "json"
    found = cli("agreement", path, *flags).json
    assert found["rows"] == counts.sum() and pd.DataFrame(found["agreement"]).T.equals(repeated)


def test_one_read_serves_all_pairs(seeds):
    reads = []
    lazy = {
        name: da.from_array(each, 600).map_blocks(lambda b: reads.append(1) or b, meta=each[:0])
        for name, each in seeds.items()
    }
    se.agreement(lazy)
    assert len(reads) == 2 * len(seeds)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_tables_that_do_not_fit_together_are_counted_in_groups(
    cli, seed_files, expected, limit, request, on_cluster
):
    limit(smallest_piece_bytes=20_000)
    flags = ["agreement", seed_files, "--pred", "seed_*", "--format", "json"]
    if on_cluster:
        flags += ["--scheduler", request.getfixturevalue("client").scheduler.address]
    together = cli(*flags).json
    limit(task_bytes=100_000)
    in_groups = cli(*flags).json
    assert together.pop("passes") == 1 < in_groups.pop("passes")
    assert in_groups == together
    assert pd.DataFrame(together["agreement"]).to_numpy() == expected


def test_tables_too_large_for_one_place(seeds, seed_files, expected, partitioned, limit):
    few = se.agreement(seed_files, pred=list(seeds)[:3], memory_limit="1GB")
    assert few.to_numpy() == pytest.approx(expected.expected[:3, :3], abs=1e-12)
    limit(task_bytes=100_000, smallest_piece_bytes=20_000, batch_bytes=20_000)
    assert se.agreement(seed_files, pred="seed_*").to_numpy() == expected


def test_undefined_pairs_are_left_out_of_the_means(cli, tmp_path):
    path = write(tmp_path / "a.parquet", {"a": [0, 0, 1], "b": [0, 0, 0], "alone": [0, 1, 2]})
    found = cli("agreement", path, "--pred", "*", "--metric", "pair_precision", "--format", "json")
    assert found.json["agreement"]["a"] == {"a": 1.0, "b": 1 / 3, "alone": None}
    assert found.json["mean"] == {"a": 1 / 3, "b": 1.0, "alone": 0.0}
    assert "No two rows share" in found.json["notes"][0]


def test_the_table_and_the_csv(cli, seed_files, expected, monkeypatch):
    flags = "agreement", seed_files, "--pred", "seed_*"
    frame = pd.read_csv(io.StringIO(cli(*flags, "--format", "csv").out), index_col=0)
    means = frame.pop("mean")
    assert frame.to_numpy() == expected
    assert means.tolist() == pytest.approx(((frame.sum(axis=1) - 1) / 4).tolist())
    monkeypatch.setenv("COLUMNS", "100")
    first = ["seed_3", "4", *(f"{value:.4f}" for value in (means.iloc[0], *frame.iloc[0]))]
    assert first in [line.split() for line in cli(*flags).out.splitlines()]
    monkeypatch.setenv("COLUMNS", "64")
    narrow = next(line.split() for line in cli(*flags).out.splitlines() if line[:7] == "seed_3 ")
    others = frame.iloc[0, 1:]
    assert narrow[3::2] == [others.idxmax(), others.idxmin()]


def test_names_stay_text(cli, tmp_path):
    path = write(tmp_path / "a.parquet", {"=<b>$x^$": [0, 0, 1], "[red]\x1b": [0, 1, 1]})
    page = tmp_path / "page.html"
    for _ in range(2):  # An earlier page is replaced.
        table = cli("agreement", path, "--pred", "*", "--html", page)
    assert table.status == 0 and "[red]\\x1b" in table.out
    assert "=&lt;b&gt;$x^$" in page.read_text() and "<b>" not in page.read_text()
    assert "\n'=<b>" in cli("agreement", path, "--pred", "*", "--format", "csv").out
    assert cli("agreement", path, "--pred", "*", "--html", path).status == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pred": {"a": [0, 1]}}, "two labelings or more"),
        ({"pred": {"a": [], "b": []}}, "no rows"),
        ({"pred": {"a": [0, 1], "b": [0, None]}}, "missing"),
        ({"pred": [[0], [1]], "metric": "silhouette"}, "by its features"),
        ({"pred": [[0], [1]], "metric": "adjusted_rnd"}, "Did you mean 'adjusted_rand'"),
        ({"pred": [[0], [1]], "metric": ["ari", "nmi"]}, "one score"),
        ({"pred": {"a": [0], "b": [1]}, "data": np.zeros((1, 2))}, "leave out data"),
        ({"pred": {1: [0], "1": [1], "b": [0]}}, "several columns"),
        ({"pred": [0, 1]}, "a list of arrays"),
        ({"data": "runs/"}, "pred is needed"),
        ({"pred": [[0], [1]], "counts": "n"}, "counts names a column"),
        ({"pred": [[0]] * 501}, "the limit is 500"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(se.InputError, match=message):
        se.agreement(**arguments)
