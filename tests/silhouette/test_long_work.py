"""A run that will take long says so first."""

import numpy as np
import pytest

import streameval as se
from streameval.silhouette import exact


@pytest.fixture
def speed(monkeypatch):
    """Call it with the work that is to take ten minutes."""
    return lambda work: monkeypatch.setattr(
        "streameval.execution.duration._WORK_PER_SECOND", work / 600
    )


def test_a_huge_exact_silhouette_is_announced_before_any_distance(monkeypatch):
    monkeypatch.setattr(exact, "measure_shapes", pytest.fail)
    points = np.arange(4e6)[:, None]
    # The suite turns warnings into errors, so the run ends there.
    with pytest.raises(
        se.InputWarning, match=r"4 hours or more on one thread.*--silhouette sampled"
    ):
        se.evaluate(points, pred=np.arange(len(points)) % 2, silhouette="exact", workers=1)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"metrics": "silhouette", "distance": "cosine"}, "--silhouette sampled"),
        ({"metrics": "silhouette", "silhouette": "sampled"}, "--tolerance"),
        ({"metrics": "davies_bouldin"}, "without Davies-Bouldin"),
        ({"metrics": "inertia", "details": True}, "no details"),
    ],
)
def test_each_kind_of_work_names_what_shortens_it(options, remedy, blobs, speed):
    speed(100)
    with pytest.warns(se.InputWarning, match=remedy) as caught:
        se.evaluate(blobs["x"], pred=blobs["good"], workers=1, **options)
    assert len(caught) == 1


@pytest.mark.usefixtures("pruned")
def test_bounds_that_rule_nothing_out_are_noticed_after_the_first_blocks(random, speed):
    labels = np.arange(6000) % 40
    points = 50 * random.standard_normal((40, 4))[labels] + random.standard_normal((6000, 4))
    speed(2e8)
    se.evaluate(points, pred=labels, metrics="silhouette", workers=1)
    with pytest.warns(se.InputWarning, match="The exact silhouette may take"):
        se.evaluate(points, pred=random.permutation(labels), metrics="silhouette", workers=1)
