"""What a pass computes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from streameval.data.batch import Batch
from streameval.errors import collected_notices


class Fold(Protocol):
    """Each task starts a state and adds its batches. States merge by ``graph.merge_states``."""

    def start(self) -> Any: ...

    def add(self, state: Any, batch: Batch) -> None: ...


@dataclass(frozen=True)
class Together:
    """Several folds in one pass."""

    folds: Mapping[Any, Fold]

    def start(self) -> dict[Any, Any]:
        return {key: fold.start() for key, fold in self.folds.items()}

    def add(self, state: dict[Any, Any], batch: Batch) -> None:
        for key, fold in self.folds.items():
            fold.add(state[key], batch)


class Notices:
    """Brings back what the readers counted with ``count_notice``."""

    def start(self) -> Counter[str]:
        return collected_notices()

    def add(self, notices: Counter[str], batch: Batch) -> None:
        pass


def run_fold(batches: Iterator[Batch], fold: Fold) -> Any:
    state = fold.start()
    for batch in batches:
        fold.add(state, batch)
    return state
