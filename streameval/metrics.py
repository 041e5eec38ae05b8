"""scikit-learn's clustering metrics, by the same names and signatures, for data of any size.

Labels and features may be lists, NumPy, pandas or Arrow arrays, or Dask arrays and series, which
are read chunk by chunk. docs/scores.md lists the departures from scikit-learn.

>>> round(adjusted_rand_score([0, 0, 1, 1], [0, 0, 1, 2]), 4)
0.5714
"""

from typing import Any

import numpy as np

from streameval.api import sklearn_scores
from streameval.api.sklearn_silhouette import distance_named, mean_silhouette, row_silhouettes
from streameval.errors import InputError
from streameval.kernels.compile import Array
from streameval.scores.pair_scores import pair_confusion
from streameval.scores.table import Settings

__all__ = [
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "completeness_score",
    "contingency_matrix",
    "davies_bouldin_score",
    "fowlkes_mallows_score",
    "homogeneity_completeness_v_measure",
    "homogeneity_score",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "pair_confusion_matrix",
    "rand_score",
    "silhouette_samples",
    "silhouette_score",
    "v_measure_score",
]


def _label_score(name: str, labels_true: Any, labels_pred: Any, **settings: Any) -> float:
    checked = Settings(**settings)
    return sklearn_scores.label_score(
        name, sklearn_scores.profile_of(labels_true, labels_pred), checked
    )


def rand_score(labels_true: Any, labels_pred: Any) -> float:
    """The share of pairs of rows that both labelings join, or both part (Rand 1971). 0 to 1."""
    return _label_score("rand", labels_true, labels_pred)


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """The Rand index adjusted for chance (Hubert and Arabie 1985). -0.5 to 1; random gives 0."""
    return _label_score("adjusted_rand", labels_true, labels_pred)


def mutual_info_score(labels_true: Any, labels_pred: Any, *, contingency: Any = None) -> float:
    """Mutual information in nats. A ``contingency`` matrix of counts replaces the labels."""
    if contingency is None:
        return _label_score("mutual_info", labels_true, labels_pred)
    return sklearn_scores.label_score(
        "mutual_info", sklearn_scores.profile_of_matrix(contingency), Settings()
    )


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """Mutual information over the min, geometric, arithmetic or max mean entropy. 0 to 1."""
    return _label_score(
        "normalized_mutual_info", labels_true, labels_pred, average_method=average_method
    )


def adjusted_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """Mutual information adjusted for chance (Vinh, Epps and Bailey 2010). At most 1."""
    return _label_score(
        "adjusted_mutual_info", labels_true, labels_pred, average_method=average_method
    )


def homogeneity_score(labels_true: Any, labels_pred: Any) -> float:
    """1 - H(true | pred) / H(true): 1 when no cluster mixes classes. 0 to 1."""
    return _label_score("homogeneity", labels_true, labels_pred)


def completeness_score(labels_true: Any, labels_pred: Any) -> float:
    """1 - H(pred | true) / H(pred): 1 when no class is split. 0 to 1."""
    return _label_score("completeness", labels_true, labels_pred)


def v_measure_score(labels_true: Any, labels_pred: Any, *, beta: float = 1.0) -> float:
    """The weighted harmonic mean of the two above (Rosenberg and Hirschberg 2007). 0 to 1."""
    return _label_score("v_measure", labels_true, labels_pred, beta=beta)


def homogeneity_completeness_v_measure(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0
) -> tuple[float, float, float]:
    """All three from one read of the labels."""
    settings, profile = Settings(beta=beta), sklearn_scores.profile_of(labels_true, labels_pred)
    h, c, v = (
        sklearn_scores.label_score(name, profile, settings)
        for name in ("homogeneity", "completeness", "v_measure")
    )
    return h, c, v


def fowlkes_mallows_score(labels_true: Any, labels_pred: Any) -> float:
    """The geometric mean of pair precision and recall (Fowlkes and Mallows 1983). 0 to 1."""
    return _label_score("fowlkes_mallows", labels_true, labels_pred)


def contingency_matrix(
    labels_true: Any,
    labels_pred: Any,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: Any = np.int64,
) -> Any:
    """Counts by true class (rows) and cluster (columns), each in sorted order, plus ``eps``."""
    if eps is not None and (sparse or eps < 0):
        raise InputError("Cannot set 'eps' when sparse=True, or below 0.")
    matrix = sklearn_scores.sparse_contingency(labels_true, labels_pred).astype(dtype)
    return matrix if sparse else matrix.toarray() if eps is None else matrix.toarray() + eps


def pair_confusion_matrix(labels_true: Any, labels_pred: Any) -> Array:
    """Ordered pairs by [together in truth][together in prediction].

    The entries are int64, or Python integers beyond its range (some 3e9 rows).
    """
    pairs = [
        2 * count for count in pair_confusion(sklearn_scores.profile_of(labels_true, labels_pred))
    ]
    return np.array(pairs, np.int64 if max(pairs) < 2**63 else object).reshape(2, 2)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **kwds: Any,
) -> float:
    """The mean silhouette (Rousseeuw 1987). -1 to 1.

    With ``sample_size``, that many random rows are scored against *all* rows, which is unbiased;
    scikit-learn scores them against each other.
    """
    return mean_silhouette(X, labels, distance_named(metric, kwds), sample_size, random_state)


def silhouette_samples(X: Any, labels: Any, *, metric: str = "euclidean", **kwds: Any) -> Array:
    """Each row's silhouette. -1 to 1, and 0 for a row that is alone in its cluster."""
    return row_silhouettes(X, labels, distance_named(metric, kwds))


def calinski_harabasz_score(X: Any, labels: Any) -> float:
    """Spread between clusters over spread within them (Calinski and Harabasz 1974). From 0 up."""
    return sklearn_scores.feature_score("calinski_harabasz", X, labels)


def davies_bouldin_score(X: Any, labels: Any) -> float:
    """Mean worst overlap of a cluster (Davies and Bouldin 1979). From 0 up; lower is better."""
    return sklearn_scores.feature_score("davies_bouldin", X, labels)
