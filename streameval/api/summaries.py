"""The report of a summary in memory, for whatever cannot read the rows again."""

from collections.abc import Sequence
from typing import Any

from streameval.api.report import Report
from streameval.results.details import Details, Geometry
from streameval.results.result import make_result
from streameval.results.scoring import depth_for, score_all
from streameval.scores.table import Definition, Settings, choose_scores
from streameval.statistics.clustering import Clustering
from streameval.statistics.marginals import Depth, take_census
from streameval.statistics.summary import Summary, SummarySpec


def one_pass_scores(spec: SummarySpec, metrics: Any) -> list[Definition]:
    truth, features = spec.true is not None, bool(spec.features)
    return choose_scores(metrics, truth=truth, features=features, rereadable=False)


def report_of(
    summary: Summary,
    definitions: Sequence[Definition],
    settings: Settings,
    *,
    files: int = 0,
    details: bool = False,
) -> Report:
    spec, results = summary.spec, {}
    depth = Depth.DETAILS if details else depth_for(definitions)
    for column, pred in enumerate(spec.pred):
        census, _ = take_census(summary.tables[column].cells(), spec.policy, depth)
        clustering = Clustering.of(summary.moments[column], spec.policy) if spec.features else None
        centroids = None if clustering is None else clustering.centroids
        scores = score_all(definitions, settings, spec.policy, census, centroids)
        listed = None
        if details:
            geometry = Geometry.of(clustering, {}) if clustering and centroids else None
            listed = Details.of(census.breakdown, spec.true is not None, geometry)
        results[pred] = make_result(scores, census, centroids, summary.excluded, listed)
    excluded = summary.excluded
    joined = excluded.unmatched_pred or excluded.unmatched_true
    unmatched_true = excluded.unmatched_true if joined else None
    return Report(results, files, unmatched_true=unmatched_true, _run=spec.options())
