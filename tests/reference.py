"""The definitions, written plainly and computed slowly in extended precision."""

import math
from collections import Counter
from fractions import Fraction

import mpmath
import numpy as np

mpmath.mp.dps = 60
AVERAGES = {
    "min": min,
    "max": max,
    "arithmetic": lambda a, b: (a + b) / 2,
    "geometric": lambda a, b: mpmath.sqrt(a * b),
}


def entropy(sizes):
    """``sizes`` counts the groups of each size."""
    n = sum(size * groups for size, groups in sizes.items())
    return (
        sum(groups * size * mpmath.log(mpmath.mpf(n) / size) for size, groups in sizes.items()) / n
    )


def expected_mi(true_sizes, pred_sizes):
    n = sum(size * groups for size, groups in true_sizes.items())
    total = mpmath.mpf(0)
    for a, a_groups in true_sizes.items():
        for b, b_groups in pred_sizes.items():
            reach = 60 + 16 * math.isqrt(a * b * (n - a) * (n - b) // n**3)
            first, last = max(1, a + b - n, a * b // n - reach), min(a, b, a * b // n + reach)
            chance = (
                mpmath.binomial(a, first)
                * mpmath.binomial(n - a, b - first)
                / mpmath.binomial(n, b)
            )
            for x in range(first, last + 1):
                total += a_groups * b_groups * chance * x * mpmath.log(mpmath.mpf(n * x) / (a * b))
                chance *= mpmath.mpf((a - x) * (b - x)) / ((x + 1) * (n - a - b + x + 1))
    return total / n


def label_scores(table, average="arithmetic", with_ami=True):
    """From a contingency table that is not degenerate."""
    table = np.array(table, object)
    cells, true, pred = (
        Counter(int(c) for c in part if c) for part in (table.flat, table.sum(1), table.sum(0))
    )
    both, in_true, in_pred = (
        sum(math.comb(s, 2) * g for s, g in sizes.items()) for sizes in (cells, true, pred)
    )
    chance = Fraction(in_true * in_pred, math.comb(int(table.sum()), 2))
    mi = entropy(true) + entropy(pred) - entropy(cells)
    mean = AVERAGES[average](entropy(true), entropy(pred))
    scores = {
        "adjusted_rand": (both - chance) / (Fraction(in_true + in_pred, 2) - chance),
        "mutual_info": mi,
        "normalized_mutual_info": mi / mean,
        "homogeneity": mi / entropy(true),
        "completeness": mi / entropy(pred),
    }
    if with_ami:
        emi = expected_mi(true, pred)
        scores["adjusted_mutual_info"] = (mi - emi) / (mean - emi)
    return {name: float(value) for name, value in scores.items()}


def distances(points, distance):
    points = np.asarray(points, np.longdouble)
    if distance == "cosine":
        lengths = np.sqrt((points**2).sum(axis=1))
        found = distances(points / np.where(lengths == 0, 1, lengths)[:, None], "sqeuclidean") / 2
        found[found < 1e-33] = 0
        found[lengths == 0] = found[:, lengths == 0] = 1
        np.fill_diagonal(found, 0)
        return found
    if distance == "manhattan":
        return np.array([np.abs(points - point).sum(axis=1) for point in points])
    squares = np.array([((points - point) ** 2).sum(axis=1) for point in points])
    return np.sqrt(squares) if distance == "euclidean" else squares


def mean_distances(points, labels, distance):
    """Rows by clusters, in sorted label order. A row is left out of its own cluster's mean."""
    members = np.asarray(labels)[:, None] == np.unique(labels)
    return distances(points, distance) @ members / np.maximum(
        members.sum(axis=0) - members, 1
    ), members


def silhouettes(points, labels, distance="euclidean"):
    means, members = mean_distances(points, labels, distance)
    a, b = means[members], np.where(members, np.inf, means).min(axis=1)
    alone = members @ members.sum(axis=0) == 1
    return np.where(alone, 0, (b - a) / np.maximum(np.maximum(a, b), 1e-300)).astype(float)


def moment_scores(points, labels):
    """Means are exact fractions, so that far-off points lose nothing."""
    points = np.vectorize(Fraction, otypes=[object])(np.asarray(points, float))
    groups = [points[np.asarray(labels) == label] for label in np.unique(labels)]
    means = [group.sum(axis=0) / len(group) for group in groups]
    squares = [
        ((group - mean) ** 2).sum(axis=1).astype(float)
        for group, mean in zip(groups, means, strict=True)
    ]
    centre, n, k = points.sum(axis=0) / len(points), len(points), len(groups)
    between = float(
        sum(len(g) * ((m - centre) ** 2).sum() for g, m in zip(groups, means, strict=True))
    )
    within = math.fsum(np.concatenate(squares))

    def davies_bouldin(s):
        def overlap(i, j):
            return (s[i] + s[j]) / math.sqrt(((means[i] - means[j]) ** 2).sum())

        return np.mean([max(overlap(i, j) for j in range(k) if j != i) for i in range(k)])

    return {
        "calinski_harabasz": between * (n - k) / (within * (k - 1)),
        "davies_bouldin": davies_bouldin([np.sqrt(each).mean() for each in squares]),
        "davies_bouldin_rms": davies_bouldin([np.sqrt(each.mean()) for each in squares]),
        "inertia": within,
        "explained_variance": between / (between + within),
    }
