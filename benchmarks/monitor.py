"""Updates, rounds and windows."""

import gc
import statistics
import tempfile
import time
import tracemalloc

import numpy as np
from river.metrics import AdjustedRand

import streameval as se
from benchmarks import data
from benchmarks.harness import agree, judge, race, timed
from benchmarks.inputs import small_files
from streameval.execution.runner import Runner
from streameval.inputs.files import FileOptions
from streameval.monitor.config import MonitorConfig
from streameval.monitor.ledger import open_ledger
from streameval.monitor.status import Status
from streameval.monitor.watcher import Folder, Watcher
from streameval.results.thresholds import Thresholds
from streameval.scores.table import Settings
from streameval.statistics.policy import Policy
from streameval.statistics.summary import SummarySpec


def _update_all(table, true, pred):
    for start in range(0, len(true), 10_000):
        table.update(true[start : start + 10_000], pred[start : start + 10_000])
    return table


def updates():
    """2e6 rows of 100 labels in batches of 10,000"""
    true, pred = (
        c.astype(np.int64) for c in data.noisy_labels(np.random.default_rng(0), 2 * 10**6, 100)
    )
    pairs = list(zip(true.tolist(), pred.tolist(), strict=True))

    def with_river():
        metric = AdjustedRand()
        for label, cluster in pairs:
            metric.update(label, cluster)
        return metric

    (ours, table), (peer, metric) = race(
        {
            "Contingency.update": lambda: _update_all(se.Contingency(), true, pred),
            "river's AdjustedRand": with_river,
        },
        7,
    )
    agree(table.scores()["adjusted_rand"], metric.get())
    judge("river / streameval", peer / ours, at_least=50)


def large_tables():
    """1,000 updates of 10,000 rows, in a table of 1e6 cells and in one of 1e7"""
    seconds, random = [], np.random.default_rng(0)
    for cells in (10**6, 10**7):
        table = se.Contingency()
        table.update(np.arange(cells) // 2, np.arange(cells) // 3 * 2 + np.arange(cells) % 2)
        rows = random.integers(0, cells, 10**7)
        true, pred = rows // 2, rows // 3 * 2 + rows % 2
        seconds.append(timed(f"{cells:,} cells", lambda a=(table, true, pred): _update_all(*a))[0])
        assert table.rows == cells + 3 * 10**7
    judge("1e7 cells / 1e6", seconds[1] / seconds[0], at_most=3)


def _round_after(count):
    folder = Folder([str(small_files(10_000))], FileOptions(), None, ())
    subject = SummarySpec(("pred",), "true", (), Policy())
    config = MonitorConfig(None, None, Settings(), Thresholds(None, None))
    with tempfile.TemporaryDirectory() as state, open_ledger(state) as ledger, Runner() as runner:
        watcher = Watcher(folder, subject, config, ledger, runner)
        files = watcher.list_files()[:count]
        watcher.count(files[:-21])
        seconds = []
        for known in range(count - 20, count + 1):
            start = time.perf_counter()
            status = Status.of(watcher.timeline, watcher.count(files[:known]))
            seconds.append(time.perf_counter() - start)
    expected = se.evaluate([file.path for file in files], pred="pred", true="true")
    assert status.report.to_dict() == expected.to_dict()
    judge(f"median seconds near {count:,} files", statistics.median(seconds))
    return statistics.median(seconds)


def rounds():
    """a watcher's round with one new file, apart from listing the folder"""
    judge("after 10,000 files / after 100", _round_after(10_000) / _round_after(100), at_most=2)


def windows():
    """memory held by a Monitor over 10,000 one-minute windows, with the default retention"""
    random, held = np.random.default_rng(0), {}
    monitor = se.Monitor(
        pred="pred",
        true="true",
        features="x",
        time="at",
        window="1m",
        fail_over={"size_drift": 0.9},
    )
    tracemalloc.start()
    for minute in range(1, 10_001):
        true, pred = data.noisy_labels(random, 200, 10)
        batch = {
            "true": true,
            "pred": pred,
            "x": random.random((200, 4)),
            "at": np.full(200, 60 * minute),
        }
        monitor.update(batch, batch_id=minute)
        assert not monitor.alerts()
        if minute in (2000, 10_000):
            gc.collect()
            held[minute] = tracemalloc.get_traced_memory()[0] / 1e6
            judge(f"MB after {minute:,} windows", held[minute])
    tracemalloc.stop()
    assert monitor.report()["pred"].rows == 2 * 10**6
    judge("after 10,000 windows / after 2,000", held[10_000] / held[2000], at_most=1.05)


CASES = updates, large_tables, rounds, windows
