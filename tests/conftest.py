import contextlib
import io
import json
import os
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

from streameval.cli.main import run
from streameval.limits import limits
from tests.support import write_parts

os.environ["MPLBACKEND"] = "Agg"
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("STREAMEVAL_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def blobs():
    """Columns of 2,000 rows: an id, a true label, two labelings and five features."""
    random = np.random.default_rng(1)
    true = random.integers(0, 6, 2000)
    points = random.uniform(-8, 8, (6, 5))[true] + 1.5 * random.standard_normal((2000, 5))
    good = np.where(random.random(2000) < 0.1, random.integers(0, 7, 2000), true)
    return {"id": np.arange(2000), "true": true, "good": good, "coarse": true // 2, "x": points}


@pytest.fixture(scope="session")
def blob_files(blobs, tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("blobs"), blobs, parts=4, row_group_size=200)


@pytest.fixture
def limit():
    """Call it with fields of ``Limits``, to change them for the rest of the test."""
    with contextlib.ExitStack() as applied:
        yield lambda **changes: applied.enter_context(replace(limits(), **changes).applied())


@pytest.fixture
def small_pieces(limit):
    """Cut small data as large data is cut: into many batches, pieces and tasks."""
    limit(smallest_piece_bytes=2000, batch_bytes=1000)


@pytest.fixture
def partitioned(limit, small_pieces):
    """Treat every table as one too large to hold, and shuffle it in stages."""
    limit(table_cells=0, fan_out=3, bucket_bytes=1000)


@pytest.fixture(scope="session")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster, set_as_default=False) as connected:
        connected.wait_for_workers(2)
        yield connected


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli():
    def invoke(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = run([str(argument) for argument in arguments])
        return Outcome(status, out.getvalue(), err.getvalue())

    return invoke
