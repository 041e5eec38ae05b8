"""Every labeling against every other."""

import math

import numpy as np
from sklearn import metrics as sk

import streameval as se
from benchmarks import data
from benchmarks.harness import agree, judge, race

LABELINGS = 20
TIMED_PAIRS = (0, 1), (4, 17), (18, 19)


def twenty_labelings():
    """ARI of all pairs of 20 labelings of 1e7 rows in memory, 100 clusters each"""
    _, *labelings = data.noisy_labels(np.random.default_rng(0), 10**7, 100, LABELINGS)
    (ours, matrix), (peer, expected) = race(
        {
            "streameval, all 190 pairs": lambda: se.agreement(labelings),
            "scikit-learn, 3 of the pairs": lambda: [
                sk.adjusted_rand_score(labelings[a], labelings[b]) for a, b in TIMED_PAIRS
            ],
        },
        3,
    )
    for (a, b), value in zip(TIMED_PAIRS, expected, strict=True):
        agree(matrix.iloc[a, b], value)
        agree(matrix.iloc[b, a], value)
    scaled = peer * math.comb(LABELINGS, 2) / len(TIMED_PAIRS)
    judge("scikit-learn's loop / streameval", scaled / ours, at_least=100)


CASES = (twenty_labelings,)
