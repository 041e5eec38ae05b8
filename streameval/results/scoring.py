"""Turn a census and centroids into scores, each with the notes that bear on it."""

from collections.abc import Iterable
from dataclasses import replace

from streameval.kernels.compile import Array
from streameval.scores.centroids import Centroids
from streameval.scores.score import Score
from streameval.scores.table import Definition, Needs, Settings
from streameval.statistics.marginals import Census, Depth, Tally
from streameval.statistics.policy import Policy

_READ_ONCE = "It needs a second read, and this input can be read only once."


def depth_for(definitions: Iterable[Definition]) -> Depth:
    parts = any(definition.needs is Needs.PARTS for definition in definitions)
    return Depth.PARTS if parts else Depth.SIZES


def why_no_feature_scores(tally: Tally, centroids: Centroids) -> str | None:
    if tally.pred_singletons:
        return (
            f"{tally.pred_singletons:,} noise or unlabelled rows are clusters of their own, "
            "whose features are not kept. Drop them to get this score."
        )
    return None if centroids.rows else "No rows with features are left to score."


def score_all(
    definitions: Iterable[Definition],
    settings: Settings,
    policy: Policy,
    census: Census,
    centroids: Centroids | None = None,
    scatters: Array | None = None,
    silhouette: Score | None = None,
) -> dict[str, Score]:
    tally = census.tally

    def score(definition: Definition) -> Score:
        if not tally.scored:
            return Score(None, note="There are no rows to score.")
        if definition.needs.truth:
            return definition.score(tally.scored, settings, census.profile)
        assert centroids is not None
        if obstacle := why_no_feature_scores(tally, centroids):
            return Score(None, note=obstacle)
        if definition.needs is Needs.MOMENTS:
            return definition.score(centroids.rows, settings, centroids)
        if definition.needs is Needs.SCATTER and scatters is not None:
            return definition.score(centroids.rows, settings, centroids, scatters)
        if definition.needs is Needs.PAIRS and silhouette is not None:
            return silhouette
        return Score(None, note=_READ_ONCE)

    true, pred = census.spellings
    odd = pred.notes("predicted", tally.scored), true.notes("true", tally.scored)
    return {
        definition.name: _noted(score(definition), tally, policy, definition.needs.truth, odd)
        for definition in definitions
    }


def _noted(
    score: Score, tally: Tally, policy: Policy, truth: bool, odd: tuple[list[str], list[str]]
) -> Score:
    notes = [score.note] if score.note else []
    sides = [
        ("predicted", tally.pred_noise, policy.noise),
        ("true", tally.true_noise, policy.true_noise),
    ]
    for side, rows, treatment in sides if truth else sides[:1]:
        if rows and treatment == "cluster":
            notes.append(
                f"{100 * rows / tally.labelled:.3g}% of the {side} labels are noise "
                f"({policy.noise_label!r}), scored as one cluster."
            )
    if tally.noise_lookalikes:
        notes.append(
            f"The text label '{policy.noise_label}' is an ordinary cluster: "
            f"noise_label is the integer {policy.noise_label}."
        )
    notes += odd[0] + odd[1] * truth
    return replace(score, note=" ".join(notes) or None)
