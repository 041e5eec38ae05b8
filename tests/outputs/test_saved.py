import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import streameval as se
from tests.support import P4, P4_LABELS, close, values, write

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1"
EVERY_TYPE = [0, -1, 2**63, -(2**80), "", "é", "0", b"", b"\0", None]


@pytest.fixture
def saved(tmp_path):
    table = se.Contingency(missing="singletons", noise="drop", noise_label=b"\0")
    table.update(EVERY_TYPE * 2, EVERY_TYPE + EVERY_TYPE[::-1], counts=range(1, 21))
    table.save(tmp_path / "table.state")
    return table, tmp_path / "table.state"


def test_a_loaded_table_goes_on_as_the_original_does(saved):
    table, path = saved
    loaded = se.load(path)
    for each in (table, loaded):
        each.update(EVERY_TYPE, EVERY_TYPE)
    assert loaded.scores("all") == table.scores("all")


def test_far_off_moments_keep_their_digits(tmp_path, random):
    moments = se.Moments()
    moments.update(random.standard_normal((999, 3)) + 1e12, random.integers(0, 3, 999))
    moments.save(tmp_path / "m")
    assert values(se.load(tmp_path / "m").scores()) == close(values(moments.scores()), 1e-14)


@pytest.mark.parametrize("kind", [se.Contingency, se.Moments])
def test_empty_states_load(kind, tmp_path):
    kind().save(tmp_path / "empty")
    assert (type(se.load(tmp_path / "empty")), se.load(tmp_path / "empty").rows) == (kind, 0)


def test_any_damage_is_refused_by_name(saved):
    path = saved[1]
    content = path.read_bytes()
    flipped = (
        content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        for at in range(0, len(content), 3)
    )
    for damaged in (*flipped, b"", content[:-1], content[: len(content) // 2], content + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises(se.InputError, match=r"table\.state"):
            se.load(path)


def test_other_files_are_refused(tmp_path):
    for path in (write(tmp_path / "data.parquet", {"a": [1]}), tmp_path / "absent", tmp_path):
        with pytest.raises(se.InputError, match=path.name):
            se.load(path)


def test_a_newer_format_is_refused_as_such(saved):
    path = saved[1]
    path.write_bytes(path.read_bytes().replace(b'"version": 2', b'"version": 3'))
    with pytest.raises(se.InputError, match=r"table\.state has format version 3, newer"):
        se.load(path)


def test_a_state_is_plain_parquet(saved):
    assert sum(pq.read_table(saved[1])["count"].to_pylist()) == 210


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    table, path = saved
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        (table + table).save(path)
    assert list(path.parent.iterdir()) == [path]
    assert se.load(path).rows == table.rows


def test_released_accumulators_open():
    expected = json.loads((RELEASED / "expected.json").read_text())
    table, moments = se.load(RELEASED / "contingency.state"), se.load(RELEASED / "moments.state")
    assert values(table.scores()) == close(expected["contingency"])
    table.update(EVERY_TYPE, EVERY_TYPE)  # Only if each label was read as itself does none split.
    assert values(table.scores()) == close(expected["contingency, updated"])
    moments.update(P4 + 1e8, P4_LABELS)
    assert moments.scores()["calinski_harabasz"].value == close(600)
    assert values(se.load(RELEASED / "run.state").report()["p"]) == close(expected["run"])


def test_a_released_monitor_opens():
    expected = json.loads((RELEASED / "expected.json").read_text())
    monitor = se.load(RELEASED / "monitor.state")
    monitor.update({}, batch_id=("topic", 3))
    assert [values(window["p"]) for window in monitor.windows()] == [
        close(w) for w in expected["windows"]
    ]
    assert [alert.score for alert in monitor.alerts()] == ["adjusted_rand"]


def test_a_released_watcher_state_opens(cli, tmp_path):
    expected = json.loads((RELEASED / "expected.json").read_text())
    state = shutil.copytree(RELEASED / "watcher", tmp_path / "state")
    (tmp_path / "data").mkdir()
    flags = "--pred p --true t --features x --time at --window 1h --once --format json"
    report = cli(
        "watch", tmp_path / "data", "--state", state, *flags.split(), "--on-delete", "keep"
    ).json
    assert {name: s["value"] for name, s in report["results"]["p"]["scores"].items()} == close(
        expected["run"]
    )
    assert [window["rows"] for window in report["windows"]] == [4, 4, 4]
