import json
import struct
import zlib

import deltalake
import pyarrow as pa
import pytest

import streameval as se
from tests.support import arrow, assert_same, label_result

OPTIONS = {"pred": "good", "true": "true", "features": "x", "metrics": "one_pass"}


@pytest.fixture
def rows(blobs):
    text = [f"k={label} 100%" for label in blobs["true"]]
    return arrow({**blobs, "true": text, "x": blobs["x"].tolist()})


def commit(path, *actions):
    log = path / "_delta_log"
    version = len(list(log.glob("*.json")))
    (log / f"{version:020d}.json").write_text("\n".join(map(json.dumps, actions)))


def delete_by_vector(path, doomed):
    """Mark rows of every file as deleted, as Databricks does. deltalake would rewrite the files."""
    bitmap = struct.pack("<IQIIIHHI", 1681511377, 1, 0, 12346, 1, 0, len(doomed) - 1, 16)
    bitmap += struct.pack(f"<{len(doomed)}H", *doomed)
    content = (
        b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    (path / "deleted.bin").write_bytes(content)
    vector = {"storageType": "p", "pathOrInlineDv": (path / "deleted.bin").as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(doomed)}
    first = (path / "_delta_log" / f"{0:020d}.json").read_text().splitlines()
    added = [action["add"] for action in map(json.loads, first) if "add" in action]
    commit(
        path,
        *({"remove": {"path": add["path"], "dataChange": True}} for add in added),
        *({"add": add | {"deletionVector": vector}} for add in added),
    )


def test_only_live_rows_count(rows, tmp_path, client):
    deltalake.write_deltalake(tmp_path, rows[:9], partition_by="true")
    deltalake.write_deltalake(tmp_path, rows, partition_by="true", mode="overwrite")
    table = deltalake.DeltaTable(tmp_path)
    table.create_checkpoint()
    table.delete("id < 700")
    for options in ({}, {"client": client}):
        assert_same(se.evaluate(tmp_path, **OPTIONS, **options), se.evaluate(rows[700:], **OPTIONS))
    assert se.evaluate(table.to_pyarrow_dataset(), **OPTIONS).rows == 1300


def test_deletion_vectors_are_honoured(rows, tmp_path, small_pieces):
    deltalake.write_deltalake(
        tmp_path,
        rows,
        partition_by="true",
        configuration={"delta.enableDeletionVectors": "true"},
        writer_properties=deltalake.WriterProperties(max_row_group_size=50),
    )
    doomed = [0, 7, *range(50, 100), 201]
    delete_by_vector(tmp_path, doomed)
    live = rows.to_pandas()
    live = live[~live.groupby("true").cumcount().isin(doomed)]
    assert len(live) == 2000 - 6 * len(doomed)
    assert_same(se.evaluate(tmp_path, **OPTIONS), se.evaluate(live, **OPTIONS))


def test_column_mapping_is_honoured(rows, tmp_path):
    mapping = {"delta.columnMapping.mode": "name"}
    deltalake.write_deltalake(tmp_path, rows, partition_by="true", configuration=mapping)
    assert_same(se.evaluate(tmp_path, **OPTIONS), se.evaluate(rows, **OPTIONS))


def test_a_column_added_later_is_missing_in_older_rows(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"t": [0, 1]}))
    newer = pa.table({"t": [0, 1, 1], "p": [0, 1, 1]})
    deltalake.write_deltalake(tmp_path, newer, mode="append", schema_mode="merge")
    result = label_result(tmp_path, missing="drop")
    assert (result.rows, result.missing) == (3, 2)


def test_what_cannot_be_read_is_refused(tmp_path, cli):
    path = tmp_path / "table"
    deltalake.write_deltalake(path, pa.table({"t": [0, 1], "p": [0, 1]}), partition_by="t")
    for part in (path / "t=1", path / "*" / "*.parquet"):
        with pytest.raises(se.InputError, match=r"Delta table.*Pass that folder itself"):
            label_result(part)
    with pytest.raises(se.InputError, match="no order"):
        se.evaluate(path, pred=[0, 1], true="t")
    done = cli("watch", path, "--pred", "p", "--true", "t", "--state", tmp_path / "s", "--once")
    assert done.status == 2 and "Delta" in done.err
    features = {"readerFeatures": ["future"], "writerFeatures": ["future"]}
    commit(path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(se.InputError, match=r"Delta table.*future"):
        label_result(path)
