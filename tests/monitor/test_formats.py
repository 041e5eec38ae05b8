"""Monitors and ledgers of every format open whole, and go on counting."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import streameval as se
from tests.monitor.folders import FLAGS, HOURLY
from tests.support import close, values, write

FIXTURES = Path(__file__).parents[1] / "fixtures"


def version(state):
    with closing(sqlite3.connect(state / "ledger.sqlite")) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def scores(report):
    return {name: score["value"] for name, score in report["results"]["p"]["scores"].items()}


def test_a_ledger_of_format_1_is_migrated_and_goes_on(cli, data, tmp_path):
    state = shutil.copytree(FIXTURES / "format-1" / "watcher", tmp_path / "state")
    watch = "watch", data, "--state", state, "--once", *FLAGS, "--on-delete", "keep"
    released = (state / "ledger.sqlite").read_bytes()
    assert (cli(*watch).status, (state / "ledger.sqlite").read_bytes()) == (2, released)
    before = cli(*watch, *HOURLY).json
    assert ([each["closed"] for each in before["windows"]], version(state)) == (
        [True, True, False],
        2,
    )
    last = np.datetime64(before["windows"][-1]["start"][:19])
    for pred in ([0, 0, 0, 0], [0, 1, 0, 1]):  # The rewrite adds the old files' summaries up again.
        at = last + np.array([0, 0, 1, 1], "m8[h]")
        write(data / "new.parquet", {"t": list("aabb"), "p": pred, "x": [0.0, 1, 2, 4], "at": at})
        found = cli(*watch, *HOURLY).json
        cli("score", data, *FLAGS, "--save-state", tmp_path / "new")
        both = cli(
            "merge", FIXTURES / "format-1" / "run.state", tmp_path / "new", "--format", "json"
        )
        assert scores(found) == close(scores(both.json))
        assert ([each["rows"] for each in found["windows"]], found["files"]) == ([4, 4, 6, 2], 4)


def test_a_monitor_of_format_1_gains_a_history_and_is_saved_anew(tmp_path):
    released = se.load(FIXTURES / "format-1" / "monitor.state")
    released.save(tmp_path / "monitor")
    monitor = se.load(tmp_path / "monitor")
    assert [(each.score, each.status) for each in monitor.alert_history()] == [
        ("adjusted_rand", "ongoing")
    ]
    assert [values(each["p"]) for each in monitor.windows()] == [
        close(values(each["p"])) for each in released.windows()
    ]
    last = monitor.windows()[-1]
    monitor.update({"t": list("ab"), "p": [0, 1], "x": [0.0, 1.0], "at": [last.end] * 2})
    assert (monitor.report().rows, monitor.windows()[-2].closed) == (
        released.report().rows + 2,
        True,
    )


# What the fixtures of format 2 were given. After the first two hours one cluster takes every row.
OPTIONS = {"pred": "p", "true": "t", "features": "x", "by": "c", "on": "id", "time": "at"}
OPTIONS |= {"window": "1h", "retention": "3h", "fail_over": {"size_drift": 0.2}}
CENTROIDS = [[0.5], [1.5], [2.5]]
JOINED = "--pred p --true t --features x --by c --on id --time at --window 1h --retention 3h"
JOINED += " --fail-over size_drift=0.2 --once --format json --on-delete keep"


def predictions(hour):
    rows = np.arange(12)
    return {
        "id": [f"order-{hour}-{row}" for row in rows],
        "p": rows % 3 * (hour < 2),
        "x": rows % 3 + rows / 12,
        "c": rows % 2,
        "at": np.full(12, 1_767_225_600 + 3600 * hour),
    }


def truth(hour):
    return {"id": predictions(hour)["id"], "t": list("abcabcabcabb")}


def monitor_after(hours):
    """Truth comes an hour late, and that of hour 7 early."""
    monitor = se.Monitor(centroids=CENTROIDS, **OPTIONS)
    for hour in range(hours):
        go_on(monitor, hour)
    return monitor


def truth_with(hour):
    return {0: [], 6: [5, 7], 8: []}.get(hour, [hour - 1])


def go_on(monitor, hour):
    monitor.update(predictions(hour), batch_id=hour)
    for each in truth_with(hour):
        monitor.update_truth(truth(each), batch_id=each)


def test_a_monitor_of_format_2_goes_on_as_if_it_had_never_stopped():
    monitor, expected = se.load(FIXTURES / "format-2" / "monitor.state"), monitor_after(9)
    for hour in (6, 7, 8):
        go_on(monitor, hour)
    pd.testing.assert_frame_equal(monitor.to_pandas(slices=True), expected.to_pandas(slices=True))
    assert values(monitor.report()["p"]) == close(values(expected.report()["p"]))
    assert (monitor.report()["p"].rows, len(monitor.alerts())) == (96, 3)
    assert [(each.began.hour, each.ended) for each in monitor.alert_history()] == [(2, None)] * 3


def test_a_ledger_of_format_2_goes_on(cli, data, tmp_path):
    state = shutil.copytree(FIXTURES / "format-2" / "watcher", tmp_path / "state")
    np.save(tmp_path / "c.npy", CENTROIDS)
    flags = "--true-data", tmp_path / "truth", "--centroids", tmp_path / "c.npy", *JOINED.split()
    write(tmp_path / "truth" / "6.parquet", truth(6))
    write(data / "7.parquet", predictions(7))
    for _ in range(2):  # The rewrite adds the old files' summaries and pairs up again.
        write(data / "8.parquet", predictions(8))
        done = cli("watch", data, "--state", state, *flags)
        assert scores(done.json) == close(values(monitor_after(9).report()["p"]))
        assert (done.status, done.json["results"]["p"]["rows"]) == (1, 96)
        assert [(each["began"][11:13], each["ended"]) for each in done.json["alert_history"]] == [
            ("02", None)
        ] * 3


def test_a_run_of_format_2_opens():
    report = se.load(FIXTURES / "format-2" / "run.state").report()
    rows = predictions(0) | {"t": truth(0)["t"]}
    options = {name: OPTIONS[name] for name in ("pred", "true", "features", "by")}
    expected = se.evaluate(rows, metrics="one_pass", centroids=CENTROIDS, **options)
    for found, wanted in ((report, expected), (report.slices[1], expected.slices[1])):
        assert values(found["p"]) == close(values(wanted["p"]))
