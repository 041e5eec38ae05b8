"""Monitors and ledgers of every format open whole, and go on counting."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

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
