import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

import streameval as se
from tests.support import close


def accuracy(true, pred, **options):
    report = se.evaluate(pred=pred, true=true, metrics="matched_accuracy", **options)
    return report["pred"]["matched_accuracy"]


def by_the_dense_solver(true, pred):
    table = contingency_matrix(true, pred)
    return table[linear_sum_assignment(table, maximize=True)].sum() / len(true)


def test_the_worked_example():
    assert accuracy([0, 0, 0, 1, 1, 2], [0, 0, 1, 1, 1, 1]).value == close(4 / 6)


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 40), st.floats(0, 1))
def test_against_the_dense_solver(seed, classes, clusters, wrong):
    random = np.random.default_rng(seed)
    true = random.integers(0, classes, 120)
    pred = np.where(random.random(120) < wrong, random.integers(0, clusters, 120), true % clusters)
    assert accuracy(true, pred).value == close(by_the_dense_solver(true, pred))


def test_many_small_contests(random):
    true, pred = random.integers(0, 4, (2, 400, 30))
    best = sum(map(by_the_dense_solver, true, pred)) / 400
    apart = 4 * np.arange(400)[:, None]
    order = random.permutation(true.size)
    assert accuracy(*((side + apart).ravel()[order] for side in (true, pred))).value == close(best)


def test_a_partitioned_table_gives_the_same(random, partitioned):
    true, pred = random.integers(0, 300, (2, 3000))
    assert accuracy(true, pred).value == close(by_the_dense_solver(true, pred))


@pytest.mark.parametrize("name", ["matched_cells", "contested_cells"])
def test_past_a_limit_it_is_undefined_with_a_note(name, limit, random):
    limit(**{name: 100})
    score = accuracy(*random.integers(0, 30, (2, 3000)))
    assert score.value is None
    assert "ver 100 cells" in score.note
