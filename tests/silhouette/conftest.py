import pytest


@pytest.fixture(scope="module")
def pruned():
    """Use the bounds on small data too, where every pair would otherwise be summed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streameval.silhouette.work._UNPRUNED", 0)
        yield
