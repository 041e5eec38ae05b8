import logging
import traceback

import pytest
import s3fs
from moto.server import ThreadedMotoServer

import streameval as se
from tests.support import assert_same, free_port, label_result

SECRET = "dummy-secret-0123"
COLUMNS = {"pred": "good", "true": "true", "features": "x"}


@pytest.fixture(scope="module")
def store(blob_files):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    options = {"key": "dummy-key", "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{port}"}
    files = s3fs.S3FileSystem(**options)
    files.mkdir("bucket")
    for path in blob_files.iterdir():
        files.put_file(str(path), f"bucket/blobs/{path.name}")
    yield files, options
    server.stop()


@pytest.mark.parametrize(
    "url", ["s3://bucket/blobs", "s3://bucket/blobs/", "s3://bucket/blobs/*.parquet"]
)
def test_a_store_gives_what_local_files_give(store, blob_files, url):
    report = se.evaluate(
        [url, "s3://bucket/blobs/part-0.parquet"], storage_options=store[1], **COLUMNS
    )
    assert_same(report, se.evaluate(blob_files, **COLUMNS))


def test_many_small_row_groups_take_few_requests(store, monkeypatch):
    requests, fetch = [], s3fs.S3File._fetch_range
    monkeypatch.setattr(
        s3fs.S3File, "_fetch_range", lambda *args: requests.append(args) or fetch(*args)
    )
    se.evaluate(
        "s3://bucket/blobs/part-0.parquet", storage_options=store[1], metrics="one_pass", **COLUMNS
    )
    assert len(requests) <= 4


def test_partitions_markers_and_csv_in_a_store(store):
    files, options = store
    files.pipe(
        {
            "bucket/csv/p=-1/a.csv": b"t\n0\n",
            "bucket/csv/p=2/a.csv": b"t\n1\n1\n",
            "bucket/csv/_SUCCESS": b"",
        }
    )
    assert label_result("s3://bucket/csv", storage_options=options, noise="drop").rows == 2
    files.pipe("bucket/csv/p=2/a.csv", b"t\n1\n1\n1\n")
    assert label_result("s3://bucket/csv", storage_options=options, noise="drop").rows == 3
    files.pipe("bucket/csv/_delta_log/0.json", b"{}")
    with pytest.raises(se.InputError, match="Delta"):
        label_result("s3://bucket/csv", storage_options=options)


def test_credentials_reach_no_report_and_no_message(store, cli, tmp_path):
    files, options = store
    flags = [word for pair in options.items() for word in ("--storage-option", "=".join(pair))]
    page = tmp_path / "page.html"
    done = cli(
        "score", "s3://bucket/blobs", "--pred", "good", "--true", "true", "--html", page, *flags
    )
    assert done.status == 0
    assert SECRET not in done.out + done.err + page.read_text()
    files.pipe("bucket/bad/a.parquet", b"nonsense")
    attempts = {
        "s3://bucket/bad": options,
        "s3://bucket/absent": options,
        "s3://bucket/blobs": options | {"endpoint_url": f"not a url {SECRET}"},
        f"nosuch://user:{SECRET}@127.0.0.1/a.parquet?token={SECRET}": {},
    }
    for url, settings in attempts.items():
        with pytest.raises(se.InputError) as caught:
            label_result(url, storage_options=settings)
        assert SECRET not in "".join(traceback.format_exception(caught.value))
