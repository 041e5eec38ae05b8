import pytest

from tests.monitor.folders import FLAGS


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def once(cli, data):
    return lambda *flags: cli("watch", data, "--state", data / "_state", "--once", *FLAGS, *flags)
