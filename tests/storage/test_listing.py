"""Which files count: each part of the table once, and nothing else."""

import json
import os
import shutil
import subprocess
import time
from urllib.parse import quote

import pyarrow as pa
import pyarrow.feather
import pytest

import streameval as se
from streameval.inputs.files import FilePiece
from tests.support import COMMAND, label_result, write


def part(path, rows):
    """Row counts are powers of two, so that a total tells which parts were read."""
    return write(path, {"t": [0] * rows, "p": [0] * rows})


def databricks_table(root):
    """Only the parts of 2 and 32 rows are live."""
    folder = root / "day=1"
    names = {
        rows: part(folder / f"part-0-tid-{transaction}-ab-{rows}-c000.parquet", rows).name
        for rows, transaction in {1: 11, 2: 12, 4: 12, 8: 13, 32: 9}.items()
    }
    for transaction in (11, 12, 13):
        (folder / f"_started_{transaction}").touch()
    (folder / "_committed_11").write_text(json.dumps({"added": [names[1]], "removed": []}))
    (folder / "_committed_12").write_text(json.dumps({"added": [names[2]], "removed": [names[1]]}))
    return root


def stream_log(root, name, *paths):
    entries = [{"path": f"s3a://moved/out/{quote(path, '/=')}", "action": "add"} for path in paths]
    (root / "_spark_metadata").mkdir(exist_ok=True)
    (root / "_spark_metadata" / name).write_text("\n".join(["v1", *map(json.dumps, entries)]))


def streamed_table(root):
    """Only the parts of 2 and 32 rows are live."""
    for rows in (1, 2, 4, 32):
        part(root / "day=1" / "at=9%3A00 am" / f"part-{rows}.parquet", rows)
    part(root / "day=1" / "at=10" / "part-2.parquet", 8)
    for name, rows in {"8": 1, "9.compact": 2, "10": 32, ".11.tmp": 4}.items():
        stream_log(root, name, f"day=1/at=9%3A00 am/part-{rows}.parquet")
    return root


ROUTES = {
    "folder": lambda root: root,
    "folder above": lambda root: root.parent,
    "glob": lambda root: root / "**" / "*.parquet",
    "partition": lambda root: root / "day=1",
    "expanded folders": lambda root: list(root.iterdir()),
    "expanded files": lambda root: list(root.rglob("*.parquet")),
    "driver": lambda root: f"local://{root}",
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("table", [databricks_table, streamed_table])
def test_only_committed_parts_count(table, route, tmp_path):
    with pytest.warns(se.InputWarning, match="Left out these parts"):
        assert label_result(ROUTES[route](table(tmp_path / "out"))).rows == 34


def test_a_part_named_by_itself_is_read(tmp_path):
    assert label_result(next(databricks_table(tmp_path).rglob("*-tid-13-*"))).rows == 8


def test_a_watcher_counts_a_part_once_it_is_committed(tmp_path, cli):
    root = streamed_table(tmp_path / "out")
    watch = "watch", root, "--pred", "p", "--true", "t", "--state", tmp_path / "state", "--once"
    assert cli(*watch, "--format", "json").json["rows"] == 34
    stream_log(root, "11", "day=1/at=10/part-2.parquet")
    assert cli(*watch, "--format", "json").json["rows"] == 42


@pytest.mark.parametrize(
    ("table", "name", "content", "cause"),
    [
        (databricks_table, "day=1/_committed_12", '{"added": ["pa', "not a list of added"),
        (streamed_table, "_spark_metadata/10", 'v1\n{"pa', "not a list of parts"),
        (streamed_table, "_spark_metadata/10", "v2", "version v1"),
        (streamed_table, "_spark_metadata/12", "v1", "lacks batch 11"),
    ],
)
def test_a_damaged_log_is_refused(table, name, content, cause, tmp_path):
    (table(tmp_path) / name).write_text(content)
    with pytest.raises(se.InputError, match=cause):
        label_result(tmp_path)


def test_a_listed_part_that_is_gone_is_named(tmp_path):
    part(tmp_path / "a.parquet", 1)
    stream_log(tmp_path, "0", "a.parquet", "b.parquet")
    with pytest.warns(se.InputWarning, match=r"missing: 'b\.parquet'"):
        label_result(tmp_path)


@pytest.mark.parametrize("pattern", ["{}/*/*.parquet", "{}/**/a.parquet", "local://{}/*/*.parquet"])
def test_a_glob_does_not_pass_over_an_unreadable_folder(pattern, tmp_path):
    command = COMMAND
    if os.geteuid() == 0:  # Without these capabilities, root obeys permissions too.
        command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", *COMMAND]
        if not shutil.which("setpriv") or subprocess.run([*command[:2], "true"]).returncode:
            pytest.skip("root cannot give up its right to read everything")
    for day in (1, 2):
        part(tmp_path / f"day={day}" / "a.parquet", day)
    (tmp_path / "day=2").chmod(0)
    arguments = ["score", pattern.format(tmp_path), "--pred", "p", "--true", "t"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    (tmp_path / "day=2").chmod(0o700)
    assert done.returncode == 2
    assert "Permission denied" in done.stderr and "day=2" in done.stderr


def test_a_glob_does_not_pass_over_a_partition_behind_a_broken_link(tmp_path):
    part(tmp_path / "day=1" / "a.parquet", 1)
    (tmp_path / "day=2").symlink_to(tmp_path / "unmounted")
    with pytest.raises(se.InputError, match="day=2"):
        label_result(tmp_path / "*" / "*.parquet")


def test_hard_links_count_once_within_a_partition(tmp_path):
    path = part(tmp_path / "day=1" / "a.parquet", 4)
    os.link(path, path.with_name("b.parquet"))
    assert label_result(tmp_path).rows == 4
    (tmp_path / "day=2").mkdir()
    os.link(path, tmp_path / "day=2" / "a.parquet")
    assert label_result(tmp_path).rows == 8


@pytest.mark.parametrize("name", ["a.parquet", "z.parquet", "a.arrow", "z.arrow"])
def test_an_empty_part_may_have_other_columns(name, tmp_path):
    part(tmp_path / "m.parquet", 4)
    writer = pa.feather.write_feather if name.endswith("arrow") else pa.parquet.write_table
    writer(pa.table({"other": pa.array([], pa.int8())}), tmp_path / name)
    assert label_result(tmp_path).rows == 4


def after_each_read(monkeypatch, action):
    read = FilePiece.read

    def read_then_act(*arguments):
        yield from read(*arguments)
        time.sleep(0.02)  # The clock of file times is coarse.
        action()

    monkeypatch.setattr(FilePiece, "read", read_then_act)


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_a_chmod_during_a_run_is_no_change(mode, tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", {"t": [0, 0, 1], "p": [0, 0, 1], "x": [0.0, 1, 2]})
    path.chmod(0o644)
    after_each_read(monkeypatch, lambda: path.chmod(mode))
    assert label_result(path, features="x").rows == 3


def test_a_rewrite_that_restores_size_and_time_is_a_change(tmp_path, monkeypatch):
    path = tmp_path / "a.csv"
    path.write_text("t,p,x\n0,0,0\n0,0,1\n1,1,2\n")
    before = path.stat()

    def rewrite():
        path.write_text("t,p,x\n0,0,0\n0,0,1\n1,1,3\n")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    after_each_read(monkeypatch, rewrite)
    with pytest.raises(se.InputError, match=r"a\.csv changed"):
        label_result(path, features="x")


def test_file_urls(tmp_path):
    path = part(tmp_path / "my runs" / "a.parquet", 4)
    literal = part(tmp_path / "t%3A1" / "a.parquet", 4)
    urls = [path.as_uri(), f"file:{path}", f"file://localhost{path}", f"file://{literal}"]
    for url in (*urls, literal.as_uri(), path.parent.as_uri() + "/*.parquet"):
        assert label_result(url).rows == 4


def test_files_in_an_archive(tmp_path):
    for name, rows in {"a": 1, "b": 2}.items():
        part(tmp_path / name / "runs" / "day=1" / "0.parquet", rows)
        (tmp_path / name / "rows.csv").write_text("t,p\n" + "0,0\n" * rows)
        shutil.make_archive(tmp_path / name, "zip", tmp_path / name)
    for inner in ("rows.csv", "*.csv", "runs", "**/*.parquet"):
        assert label_result([f"zip://{inner}::{tmp_path}/{name}.zip" for name in "ab"]).rows == 3
    assert se.evaluate(f"zip://runs::file://{tmp_path}/b.zip", pred="day", true="t").rows == 2


def test_a_pattern_does_not_match_keys_above_the_given_path(tmp_path):
    root = tmp_path / "seed=7" / "out"
    for k in (0, 5):
        write(root / f"k={k}" / "a.parquet", {"t": [0, 1]})
    for path in (root, root / "*" / "*.parquet"):
        assert list(se.evaluate(path, pred="*", true="t")) == ["k"]
    assert list(se.evaluate(root, pred="seed", true="t")) == ["seed"]
