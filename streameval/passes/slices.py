"""The statistics of each slice that need a second read of its rows.

Scatters are summed for all slices at once. A silhouette compares a slice's rows with each other, so
one pass brings them together, and then each slice is scored as a data set of its own.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streameval.data.batch import Batch, Selection
from streameval.data.key_vocabulary import KeyVocabulary
from streameval.data.labels import Labels
from streameval.data.rows import Rows
from streameval.execution.graph import Graph
from streameval.execution.progress import Meter
from streameval.execution.resources import Resources
from streameval.execution.runner import Runner
from streameval.execution.scan import Scan
from streameval.execution.shuffle import DESTINATION
from streameval.inputs.dataset import DataSet, piece_size
from streameval.kernels.compile import Array
from streameval.limits import limits
from streameval.passes.exchange import exchange
from streameval.passes.gather import first_pass_for, later_passes
from streameval.passes.plan import Plan
from streameval.scores.score import Score
from streameval.silhouette.options import SilhouetteOptions
from streameval.statistics.summary import Kind, SummarySpec
from streameval.statistics.table_statistics import Key

Silhouettes = dict[Key, dict[str, Score | None]]


def slice_silhouettes(
    scan: Scan, spec: SummarySpec, options: SilhouetteOptions, sizes: Mapping[Key, int]
) -> Silhouettes:
    """``sizes`` has the rows of each slice that is to be scored."""
    runner, row_bytes = scan.runner, scan.data.size / max(scan.rows or 0, 1)
    runner.expect_to_hold(scan.data.size)
    room = piece_size(scan.data.size, limits().task_bytes // 2) / max(row_bytes, 1)
    places = _pack(sizes, room)
    count = max(span.stop for span in places.values())
    handles, rows = exchange(scan, "Slicing", _Addresses.of(spec.by, places), count)
    alone = replace(spec, by=())
    statistics = [*alone.statistics(), *alone.statistics_of([Kind.SILHOUETTE])]
    job = _Job(replace(scan.data.selection, locate=False), Plan.of(alone, statistics), options)
    large = {key: span for key, span in places.items() if len(span) > 1}
    small = sorted({span.start for span in places.values() if len(span) == 1})
    found: Silhouettes = {}
    graph = Graph()
    with runner.stage("Slices' silhouettes", sum(rows[at] for at in small)) as meter:
        tasks = [graph.add("score-slices", job.score_each, meter, handles[at]) for at in small]
        for scored in runner.compute(graph, tasks) if tasks else ():
            found |= scored
    for key, span in large.items():
        held, counts = ([each[at] for at in span] for each in (handles, rows))
        data = DataSet.held(job.selection, held, counts, int(sum(counts) * row_bytes))
        found[key] = job.score(data, runner)
    return found


def _pack(sizes: Mapping[Key, int], room: float) -> dict[Key, range]:
    """Destinations of about ``room`` rows. Small slices share one, and a large one gets several."""
    places: dict[Key, range] = {}
    count, free = 0, 0.0
    for key, size in sorted(sizes.items(), key=lambda item: -item[1]):
        needed = math.ceil(size / room)
        if size > free:
            count, free = count + needed, room if needed == 1 else 0
        places[key], free = range(count - needed, count), free - size
    return places


@dataclass(frozen=True, eq=False)
class _Addresses:
    by: Sequence[str]
    slices: KeyVocabulary
    firsts: Array
    counts: Array

    @classmethod
    def of(cls, by: Sequence[str], places: Mapping[Key, range]) -> _Addresses:
        slices = KeyVocabulary(len(by))
        slices.add([Labels.of(column) for column in zip(*places, strict=True)])
        return cls(by, slices, *np.array([(s.start, len(s)) for s in places.values()]).T)

    def __call__(self, batch: Batch) -> Rows:
        rows = Rows.of(replace(batch, extras={}))
        codes = self.slices.find([rows.labels[name] for name in self.by])
        wanted = np.flatnonzero(codes >= 0)
        rows, codes = rows.take(wanted), codes[wanted]
        turns = (batch.first_row + wanted) % self.counts[codes]
        return replace(rows, labels=rows.labels | {DESTINATION: Labels(self.firsts[codes] + turns)})


@dataclass(frozen=True)
class _Job:
    selection: Selection
    plan: Plan
    options: SilhouetteOptions

    def score(self, data: DataSet, runner: Runner) -> dict[str, Score | None]:
        first = first_pass_for(Scan.of(data, runner), self.plan, self.options)
        found = later_passes(first, self.plan, self.options)
        return {pred: labeling.silhouette for pred, labeling in found.items()}

    def score_each(self, meter: Meter, batches: list[Batch]) -> Silhouettes:
        """Score each slice of these rows, within this task."""
        found: Silhouettes = {}
        with Runner(Resources(workers=1), use_active=False) as runner:
            for batch in batches:
                for key, places in Rows.of(batch).split(self.selection.by):
                    own = batch.take(places)
                    data = DataSet.held(self.selection, [[own]], [own.rows], own.__sizeof__())
                    found[key] = self.score(data, runner)
                    meter(own.rows)
        return found
