"""Count each file of a growing folder exactly once, in rounds."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streameval.errors import InputError, some_of, warn
from streameval.execution.runner import Runner
from streameval.inputs.files import FileOptions, select_in
from streameval.limits import limits
from streameval.monitor.ledger import Ledger
from streameval.monitor.monitor import selection_for
from streameval.monitor.reading import Problem, attempt, diagnosed, summarize_files
from streameval.monitor.timeline import MonitorConfig, Timeline
from streameval.monitor.windowed import NEVER, SplitByTime, WindowedSummary
from streameval.outputs.saved import spec_to_json
from streameval.statistics.summary import Summary, SummarySpec
from streameval.storage.listing import list_files
from streameval.storage.locations import DataFile


@dataclass
class Round:
    changed: bool = False
    waiting: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # The reason, by file.
    failed: bool = False  # A store failed, so some of the waiting files could not be read.


@dataclass(frozen=True)
class Folder:
    paths: Sequence[str]
    options: FileOptions
    on_delete: str | None
    own_paths: Sequence[str]  # What the watcher writes, which may lie among the data.


class Watcher:
    """If a round raises, its last commit stands and this object is spent."""

    def __init__(
        self,
        folder: Folder,
        wanted: SummarySpec,
        config: MonitorConfig,
        ledger: Ledger,
        runner: Runner,
    ) -> None:
        self._folder, self._ledger, self._runner = folder, ledger, runner
        self._wanted = selection_for(wanted, config.windowing)
        self._refused: dict[str, tuple[str, float, Problem]] = {}
        self._warned: set[str] = set()
        self._excluded: set[str] = set()
        self._replacing = False
        self._check_settings(wanted, config)
        totals = ledger.read_totals()
        self.timeline = Timeline(wanted if totals is None else totals.total.spec, config)
        self._settled = totals is not None  # Whether a counted file has fixed what patterns mean.
        if totals is not None:
            self.timeline.restart(totals)
        self.timeline.horizon = ledger.facts.get("horizon", NEVER)
        self.timeline.last_arrival = ledger.facts.get("last_arrival", time.time())
        self.timeline.files = ledger.facts.get("files", 0)

    def _check_settings(self, wanted: SummarySpec, config: MonitorConfig) -> None:
        windowing = config.windowing
        self._settings = spec_to_json(wanted) | {
            "time": windowing and windowing.time,
            "window": windowing and f"{windowing.width / 1e6}s",
            "slide": windowing and f"{windowing.slide / 1e6}s",
        }
        made_with = self._ledger.facts.get("settings", self._settings)
        if changed := [name for name, value in self._settings.items() if made_with[name] != value]:
            before = ", ".join(f"{name} {made_with[name]!r}" for name in changed)
            now = ", ".join(repr(self._settings[name]) for name in changed)
            raise InputError(
                f"The state was made with {before}, not {now}. "
                "Use the same options, or another --state."
            )

    def list_files(self) -> list[DataFile]:
        listing = list_files(
            self._folder.paths, self._folder.options.storage_options or {}, watching=True
        )
        own = {
            spell(path)
            for path in self._folder.own_paths
            for spell in (os.path.abspath, os.path.realpath)
        }
        listing.passed_over = sorted(set(listing.passed_over) - own - self._warned)
        for message in listing.warnings():
            self._warn_once(message)
        self._warned.update(listing.passed_over)
        self._excluded = listing.excluded
        return [file for file in listing.files if file.name not in own and file.identity not in own]

    def count(self, files: Sequence[DataFile]) -> Round:
        """Bring the state up to date with these files, which are all that there are."""
        ledger, outcome = self._ledger, Round()
        differing, vanished = _differences(ledger.stamps, files)
        stale = self._settle_vanished(vanished)
        new = []
        for file in differing:
            entry = ledger.entries.get(file.identity)
            if entry is not None and entry.gone and _is_same_file(file, entry.stamp):
                ledger.mark(file.identity, gone=False)
            if ledger.stamps.get(file.identity) != file.stamp:
                new.append(file)
        problems: list[tuple[DataFile, Problem]] = []
        for group in _groups(self._worth_trying(new, problems)):
            stale = self._count_group(group, stale, outcome, problems)
        if stale:
            self._add_up_again()
            outcome.changed = True
        self._explain(problems, outcome)
        # Only after a whole round, so that a kill or a store's failure makes no rows late.
        if not outcome.failed:
            self.timeline.expire()
            ledger.expire(self.timeline.horizon)
        self._commit()
        return outcome

    def _settle_vanished(self, vanished: list[str]) -> bool:
        """Returns whether the totals must be added up again."""
        # A part that its table's log has removed is no longer data, whatever --on-delete says.
        removed = self._excluded.intersection(vanished)
        vanished = [name for name in vanished if name not in removed]
        if vanished and self._folder.on_delete is None:
            raise InputError(
                f"Files that were counted are gone: {some_of(vanished, 3)}. Say what that means: "
                "--on-delete keep if old files are cleared away but their rows still count, or "
                "--on-delete forget if their rows were removed or compacted into other files."
            )
        for name in vanished:
            if self._folder.on_delete == "keep":
                self._ledger.mark(name, gone=True)
            else:
                self._ledger.forget(name)
        for name in removed:
            self._ledger.forget(name)
        self._replacing = bool(removed)
        return bool(removed) or (bool(vanished) and self._folder.on_delete == "forget")

    def _worth_trying(
        self, files: list[DataFile], problems: list[tuple[DataFile, Problem]]
    ) -> Iterator[DataFile]:
        empty = []
        for file in files:
            stamp, when, problem = self._refused.get(file.name, ("", 0.0, Problem("")))
            lasting = not (problem.unfinished or problem.transient)
            if stamp == file.stamp and lasting and time.time() - when < limits().patience_seconds:
                problems.append((file, problem))
            elif not self._settled and isinstance(
                found := attempt(self._settle_columns, file), Problem
            ):
                problems.append((file, diagnosed(file, found)))
            elif self._settled:
                yield file
            else:
                empty.append(file)
        if self._settled:
            yield from empty

    def _settle_columns(self, file: DataFile) -> None:
        """Expand the patterns by this file, unless it is empty and so may have any columns."""
        format = self._folder.options.format_of(file)
        with file.opened() as stream:
            if format.outline(file, stream, self._wanted).is_empty:
                return
        selection = select_in(file, format, self._wanted)
        old = self.timeline
        self.timeline = Timeline(SummarySpec.of(selection, old.spec.policy), old.config)
        self.timeline.last_arrival, self._settled = old.last_arrival, True

    def _count_group(
        self,
        files: list[DataFile],
        stale: bool,
        outcome: Round,
        problems: list[tuple[DataFile, Problem]],
    ) -> bool:
        timeline, ledger = self.timeline, self._ledger
        windowing = timeline.config.windowing
        folds = [SplitByTime(timeline.spec, windowing, self._late_before(file)) for file in files]
        selection = selection_for(timeline.spec, windowing)
        summaries = summarize_files(
            self._runner, files, folds, self._wanted, selection, self._folder.options
        )
        changed: set[int] = set()
        for file, fold, summary in zip(files, folds, summaries, strict=True):
            problem = (
                summary if isinstance(summary, Problem) else attempt(self._accept, file, summary)
            )
            if isinstance(summary, WindowedSummary) and problem is None:
                stale |= self._was_counted(file)
                ledger.count(
                    file.identity, file.stamp, fold.late_before, summary.saved("share").to_bytes()
                )
                changed.update(summary.panes)
                timeline.files += 1
                outcome.changed = True
            else:
                problems.append((file, diagnosed(file, problem)))
                self._refused[file.name] = file.stamp, time.time(), problems[-1][1]
        if outcome.changed and not stale:  # Stale totals wait for the round's last commit.
            ledger.write_totals(timeline.windowed, changed)
            self._commit()
        return stale

    def _late_before(self, file: DataFile) -> int:
        """Rows that were once in time stay so when their file is rewritten, or compacted."""
        if self._folder.on_delete == "forget" or self._replacing:
            return NEVER
        entry = self._ledger.entries.get(file.identity)
        return self.timeline.horizon if entry is None or entry.gone else entry.late_before

    def _was_counted(self, file: DataFile) -> bool:
        return file.identity in self._ledger.stamps

    def _accept(self, file: DataFile, summary: WindowedSummary) -> None:
        try:
            self.timeline.add(summary)
        except InputError:
            if not self._was_counted(file):
                raise
            # A rewritten file may conflict only with its old version. Rebuild the totals without
            # that version, and retry, also the files that were refused because of it.
            others = self._totals(without=self._ledger.entries[file.identity].id)
            others.total.check_merge(summary.total)
            self.timeline.restart(others)
            self.timeline.add(summary)
            self._refused.clear()

    def _totals(self, without: int = 0) -> WindowedSummary:
        """A summary cannot be subtracted exactly, so the others are merged afresh."""
        totals = WindowedSummary(Summary(self.timeline.spec))
        for summary in self._ledger.summaries(without):
            totals.merge(summary, self.timeline.horizon)
        return totals

    def _add_up_again(self) -> None:
        self.timeline.restart(self._totals())
        self.timeline.files = self._ledger.count_files()
        self._ledger.write_totals(self.timeline.windowed, None)

    def _explain(self, problems: list[tuple[DataFile, Problem]], outcome: Round) -> None:
        before: dict[str, Any] = self._ledger.facts.get("unfinished", {})
        unfinished = {}
        for file, problem in problems:
            stamp, since = before.get(file.name, ("", 0.0))
            still = stamp == file.stamp
            if problem.unfinished:
                unfinished[file.name] = [file.stamp, since if still else time.time()]
            if problem.transient:
                outcome.failed = True
                outcome.waiting.append(file.name)
                self._warn_once(f"{file.name} waits for the next round. {problem.reason}")
            elif problem.unfinished and not (
                still and time.time() - since > limits().patience_seconds
            ):
                outcome.waiting.append(file.name)
                if still:
                    self._warn_once(f"{file.name} is still unreadable. It waits until it is whole.")
            else:
                outcome.skipped[file.name] = problem.reason
                self._warn_once(f"Skipped {file.name}. {problem.reason}")
        self._refused = {
            file.name: self._refused[file.name]
            for file, _ in problems
            if file.name in self._refused
        }
        self._ledger.note(unfinished=unfinished)

    def _commit(self) -> None:
        timeline = self.timeline
        self._ledger.note(
            horizon=timeline.horizon, last_arrival=timeline.last_arrival, files=timeline.files
        )
        if timeline.files:  # Until then a mistyped column may be corrected.
            self._ledger.note(settings=self._settings)
        self._ledger.commit()

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)


def _is_same_file(file: DataFile, stamp: str) -> bool:
    """Whether a file that was gone is back, rather than another under its name.

    Moving a local file, or changing its mode or owner, keeps its size and modification time.
    """
    if file.store is not None:
        return file.stamp == stamp
    return file.stamp.split(":")[:2] == stamp.split(":")[:2]


def _differences(
    stamps: Mapping[str, str], files: Sequence[DataFile]
) -> tuple[list[DataFile], list[str]]:
    """The files that are not as they were counted, and the names of those that have vanished."""
    differing = [file for file in files if stamps.get(file.identity) != file.stamp]
    # A listing names each file once, so counting shows that none has vanished without a search.
    if len(files) - sum(file.identity not in stamps for file in differing) == len(stamps):
        return differing, []
    return differing, sorted(stamps.keys() - {file.identity for file in files})


def _groups(files: Iterator[DataFile]) -> Iterator[list[DataFile]]:
    group: list[DataFile] = []
    for file in files:
        group.append(file)
        if (
            len(group) == limits().files_per_commit
            or sum(each.size for each in group) > limits().bytes_per_commit
        ):
            yield group
            group = []
    if group:
        yield group
