"""The report of a summary in memory, for whatever cannot read the rows again."""

from collections.abc import Sequence
from typing import Any

from streameval.accumulators.census import Depth, take_census
from streameval.accumulators.clustering import Clustering
from streameval.accumulators.scoring import depth_for, score_all
from streameval.accumulators.summary import Subject, Summary
from streameval.report.details import Details, Geometry
from streameval.report.report import Report
from streameval.report.result import make_result
from streameval.scores.table import Definition, Settings, choose_scores


def one_pass_scores(subject: Subject, metrics: Any) -> list[Definition]:
    truth, features = subject.true is not None, bool(subject.features)
    return choose_scores(metrics, truth=truth, features=features, rereadable=False)


def report_of(
    summary: Summary,
    definitions: Sequence[Definition],
    settings: Settings,
    *,
    files: int = 0,
    details: bool = False,
) -> Report:
    subject, results = summary.subject, {}
    depth = Depth.DETAILS if details else depth_for(definitions)
    for column, pred in enumerate(subject.pred):
        census, _ = take_census(summary.tables[column].cells(), subject.policy, depth)
        clustering = (
            Clustering.of(summary.moments[column], subject.policy) if subject.features else None
        )
        centroids = None if clustering is None else clustering.centroids
        scores = score_all(definitions, settings, subject.policy, census, centroids)
        listed = None
        if details:
            geometry = Geometry.of(clustering, {}) if clustering and centroids else None
            listed = Details.of(census.breakdown, subject.true is not None, geometry)
        results[pred] = make_result(scores, census, centroids, summary.excluded, listed)
    excluded = summary.excluded
    joined = excluded.unmatched_pred or excluded.unmatched_true
    unmatched_true = excluded.unmatched_true if joined else None
    return Report(results, files, unmatched_true=unmatched_true, _run=subject.options())
