"""What becomes of rows whose label is missing or noise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streameval.data.batch import Batch
from streameval.data.label_column import read_labels
from streameval.data.labels import Labels, missing_label
from streameval.data.raw import BadColumnError
from streameval.errors import InputError, check_choice
from streameval.kernels.compile import Array

# What becomes of a row, judged by one of its labels. Of its two fates, the greater one applies.
KEPT, SINGLETON, DROPPED_NOISE, DROPPED_MISSING = range(4)
_NOISE_FATES = {"cluster": KEPT, "drop": DROPPED_NOISE, "singletons": SINGLETON}
_MISSING_FATES = {"error": DROPPED_MISSING, "drop": DROPPED_MISSING, "singletons": SINGLETON}


@dataclass(frozen=True)
class Policy:
    missing: str = "error"
    noise: str = "cluster"
    true_noise: str = "cluster"
    noise_label: Any = -1

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, _MISSING_FATES)
        check_choice("noise", self.noise, _NOISE_FATES)
        check_choice("true_noise", self.true_noise, _NOISE_FATES)
        try:
            column = read_labels(np.fromiter([self.noise_label], object))
        except BadColumnError as fault:
            raise InputError(f"noise_label: {fault.problem}.") from None
        object.__setattr__(self, "noise_label", column.per_row().to_list()[0])

    @cached_property
    def _noise(self) -> Labels:
        return Labels.of([self.noise_label])

    @cached_property
    def _noise_as_text(self) -> Labels:
        return Labels.of([str(self.noise_label)])

    def noise_rows(self, labels: Labels) -> Array:
        return np.empty(0, np.int64) if self.noise_label is None else labels.find(self._noise)

    def noise_lookalikes(self, labels: Labels) -> Array:
        """The rows whose text label spells the integer noise label, which it is not."""
        possible = isinstance(self.noise_label, int) and len(labels.words)
        return labels.find(self._noise_as_text) if possible else np.empty(0, np.int64)

    def fates(self, labels: Labels, true: bool) -> Array:
        fates = np.zeros(len(labels), np.int64)
        if noise_fate := _NOISE_FATES[self.true_noise if true else self.noise]:
            fates[self.noise_rows(labels)] = noise_fate
        if len(labels.words):
            fates[labels.find(missing_label())] = _MISSING_FATES[self.missing]
        return fates

    def left_out(self, batch: Batch, true: str | None) -> Array | None:
        """The rows that no feature score counts, whatever their predicted label."""
        if true is None or (self.missing != "drop" and self.true_noise != "drop"):
            return batch.incomplete
        column = batch.labels[true]
        dropped = column.spread(self.fates(column.labels, true=True)) > SINGLETON
        return dropped if batch.incomplete is None else dropped | batch.incomplete
