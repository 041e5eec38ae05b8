import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zict

import streameval as se
from streameval.data.labels import Labels
from streameval.data.rows import Rows
from streameval.execution import runner
from streameval.execution.graph import Graph
from streameval.execution.shuffle import Shuffle
from streameval.passes import counting as first_pass
from streameval.passes.partitioned import count_partitioned
from streameval.statistics.marginals import thin_parts
from tests.support import assert_same, write, write_parts


def entities(kind, rows=6000):
    """Near-singletons, beside one cluster that holds half the rows, with noise and gaps."""
    random = np.random.default_rng(0)
    true = random.integers(0, rows // 3, rows)
    pred = np.where(
        random.random(rows) < 0.5, 7, np.where(random.random(rows) < 0.8, true, true + 1)
    )

    def ids(numbers):
        hashed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        spelt = {"uint64": hashed, "int64": hashed.view(np.int64), "text": hashed.astype(str)}[kind]
        spelt[random.random(rows) < 0.02] = "0" if kind == "text" else 0
        return pa.array(spelt, mask=random.random(rows) < 0.01)

    return {
        "t": ids(true),
        "p": ids(pred),
        "q": random.integers(0, 3, rows),
        "x": random.random((rows, 2)),
    }


@pytest.fixture
def shuffles(monkeypatch):
    runs = []
    monkeypatch.setattr(
        first_pass, "count_partitioned", lambda *args: runs.append(1) or count_partitioned(*args)
    )
    return runs


@pytest.mark.parametrize("treatment", ["drop", "singletons"])
@pytest.mark.parametrize("kind", ["int64", "uint64", "text"])
def test_a_partitioned_table_gives_the_same_bits_and_details(
    kind, treatment, tmp_path, shuffles, request
):
    folder = write_parts(tmp_path / "data", entities(kind), 5, row_group_size=700)
    options = {
        "pred": ["p", "q"],
        "true": "t",
        "metrics": "all",
        "noise_label": "0" if kind == "text" else 0,
    }
    options |= dict.fromkeys(("missing", "noise", "true_noise"), treatment)
    expected = se.evaluate(folder, details=True, **options)
    request.getfixturevalue("partitioned")
    report = se.evaluate(folder, per_cluster=tmp_path / "clusters", **options)
    assert (report.to_dict(), len(shuffles)) == (expected.to_dict(), 1)
    for table in ("per_cluster", "merges", "splits"):
        pd.testing.assert_frame_equal(getattr(report["p"], table), getattr(expected["p"], table))
    written = pd.read_parquet(tmp_path / "clusters").query("pred == 'p'")
    assert sorted(written["size"]) == sorted(expected["p"].per_cluster["size"])


def test_features_ride_along(blob_files, request):
    options = {"pred": "good", "features": "x"}
    expected = se.evaluate(blob_files, **options)
    request.getfixturevalue("partitioned")
    assert_same(se.evaluate(blob_files, **options), expected)


def test_a_file_that_cannot_be_cut_is_shared_out(tmp_path, request):
    frame = pd.DataFrame(
        {"t": np.arange(5000) // 3, "p": [f"a{i}" if i % 2 else i // 4 for i in range(5000)]}
    )
    frame.to_csv(tmp_path / "a.csv")
    expected = se.evaluate(frame, pred="p", true="t")
    request.getfixturevalue("partitioned")
    assert_same(se.evaluate(tmp_path, pred="p", true="t"), expected)


def test_wide_rows_that_cannot_be_cut_are_shared_out_evenly(tmp_path, monkeypatch):
    from streameval.passes import partitioned

    held, list_cells = [], partitioned._list_cells

    def counting(batches, *rest):
        batches = list(batches)
        held.append(sum(batch.rows for batch in batches))
        return list_cells(iter(batches), *rest)

    monkeypatch.setattr(partitioned, "_list_cells", counting)
    monkeypatch.setattr(first_pass, "_expected_cells", lambda scan: np.inf)
    columns = {"p": np.arange(8000) % 9, "x": np.zeros((8000, 768), np.float32)}
    se.evaluate(write(tmp_path / "a.parquet", columns), pred="p", features="x", metrics="inertia")
    assert sum(held) == 8000
    assert len(held) > 4
    assert max(held) < 1.1 * min(held)


def test_the_strategy_follows_from_the_data(shuffles):
    rows = np.arange(2_500_000)
    few = np.random.default_rng(0).integers(0, 50_000, len(rows))
    assert se.evaluate(pred=few, true=few + 1, metrics="rand").passes == 1
    assert not shuffles
    report = se.evaluate(pred=rows, true=rows // 2, metrics="pair_recall")
    assert (report.passes, report["pred"].n_clusters, len(shuffles)) == (1, len(rows), 1)


def test_a_table_that_outgrows_the_guess_starts_again(monkeypatch, tmp_path, shuffles):
    labels = {"pred": np.arange(3000) // 2, "true": np.arange(3000) // 3}
    expected = se.evaluate(**labels)
    monkeypatch.setattr(first_pass, "MOST_CELLS", 100)
    monkeypatch.setattr(first_pass, "_expected_cells", lambda scan: 0)
    report = se.evaluate(**labels)
    assert_same(report, expected)
    assert (report.passes, len(shuffles)) == (2, 1)
    with pytest.raises(se.InputError, match="too many to gather"):
        se.evaluate(**labels, save_state=tmp_path / "state")
    assert not list(tmp_path.iterdir())


def test_kinds_of_label_are_checked_when_partitioned_too(partitioned):
    with pytest.raises(se.InputError, match="numbers in one part and text"):
        se.evaluate(pred=[1] * 1000 + ["1"] * 1000, true=[0] * 2000)


def test_a_memory_limit_spills_to_the_folder_given(tmp_path, monkeypatch):
    spilled, store = [], zict.File.__setitem__
    monkeypatch.setattr(
        zict.File,
        "__setitem__",
        lambda self, *item: spilled.append(self.directory) or store(self, *item),
    )
    rows = np.arange(3_000_000)
    path = write(tmp_path / "a.parquet", {"p": rows, "t": rows // 3}, row_group_size=200_000)
    (tmp_path / "scratch").mkdir()
    with pytest.warns(se.InputWarning, match="may not hold"):
        report = se.evaluate(
            path, pred="p", true="t", memory_limit="64MB", temp_dir=tmp_path / "scratch"
        )
    assert report.to_dict() == se.evaluate(path, pred="p", true="t").to_dict()
    assert spilled and all(folder.startswith(str(tmp_path / "scratch")) for folder in spilled)
    assert not list((tmp_path / "scratch").iterdir())


def test_a_giant_cluster_overloads_no_receiver():
    sizes = Labels(np.ones(100_000, np.int64))
    parts = Rows((Labels(np.maximum(np.arange(100_000), 50_000)), sizes))
    parcels = Shuffle.plan(10, 1 << 20, 1, thin=thin_parts).parcels([("parts", parts)])
    assert max(len(parcel["parts"].rows) for parcel in parcels) < 6000
    assert sum(parcel["parts"].rows.weights.sum() for parcel in parcels) == 100_000


def test_the_graph_grows_slowly_with_the_pieces():
    graph = Graph()
    Shuffle.plan(2000, 1 << 20, 1).route(
        graph, "send", [graph.share("part", None) for _ in range(2000)]
    )
    assert len(graph.tasks) < 100 * 2000


def test_the_graph_holds_no_data(blob_files, monkeypatch):
    sizes, persist = [], runner.Runner.persist
    monkeypatch.setattr(
        runner.Runner,
        "persist",
        lambda self, graph, *rest: (
            sizes.append(len(cloudpickle.dumps(graph.tasks))) or persist(self, graph, *rest)
        ),
    )
    se.evaluate(blob_files, pred="good", true="true", features="x", metrics="one_pass")
    assert max(sizes) < 8000
