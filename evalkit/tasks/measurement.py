"""The interface of every eval: a task bound to the models that it measures."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import pandas as pd

from evalkit.backends.model import Model
from evalkit.backends.protocol import Request, Value
from evalkit.data.dataset import Dataset, Record
from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.identity.fingerprint import unverified
from evalkit.identity.models import Identified, ModelInfo
from evalkit.results.estimate import Estimate
from evalkit.results.outcomes import LABELS, Conclusion, Outcome
from evalkit.results.result import Result
from evalkit.results.setup import Setup
from evalkit.stats.intervals import cluster_codes
from evalkit.stats.sequential import LOOKS

WITHHELD = "(text withheld)"
# Items, before a note says what a model mostly does.
ENOUGH_TO_TELL = 20
# Of an item's fingerprint. Among 140,000 items, two share one in 1 of 28,000 sets.
_FINGERPRINT_BYTES = 6
_COUNTED = {
    "truncated": "were cut to fit the model's window",
    "hit_limit": "had an answer cut at the token limit",
}


class Measurement[R: Record](ABC):
    """`models` are all whose answers it needs."""

    def __init__(self, setup: Setup, items: Dataset[R], models: Sequence[Identified]) -> None:
        former = dict(setup.v1_fingerprints)
        if setup.model and (v1_digest := setup.model.v1_digest) and v1_digest != setup.model.digest:
            former["model"] = v1_digest
        self.setup = replace(
            setup, v1_fingerprints=former, sampled=items.is_sample, origin=items.origin
        )
        self.items = items
        self._models = models
        self._left_as: list[ModelInfo] | None = None

    @abstractmethod
    def measure(self, rows: Sequence[int]) -> Sequence[Outcome]:
        """An outcome for each of these items, with a number for each metric."""

    @abstractmethod
    def conditions(self, row: int) -> object:
        """What decides an item's outcome, besides the item itself and the model measured."""

    def conclude(self, scored: pd.DataFrame) -> Conclusion:
        empty = [m for m in self.setup.kind.metrics if m.per and not scored[m.per].any()]
        return Conclusion(unavailable={m.name: f"its {m.per} add up to zero" for m in empty})

    def notes(self, scored: pd.DataFrame) -> list[str]:
        notes = [note for flag, what in _COUNTED.items() for note in counted(scored, flag, what)]
        notes += self.items.notes
        return notes + [
            f"its {part} depends on {reason}, which cannot be fingerprinted. To compare it with "
            "another run, state a version for it"
            for part, fingerprint in self.setup.fingerprints.items()
            if (reason := unverified(fingerprint))
        ]

    def near_chance(self, scored: pd.DataFrame) -> list[str]:
        metric = self.setup.kind.metrics[0]
        lead = Estimate.of(metric, scored, cluster_codes(scored.cluster), len(self.items))
        is_near = lead.chance is not None and lead.low <= lead.chance
        return [f"{metric.name} is not shown to be better than chance"] if is_near else []

    def start[ResultT: Result](self, result_type: type[ResultT], early_stop: bool) -> ResultT:
        """Score everything now or, to stop early, as much as a gate turns out to need."""
        result = result_type(self.setup, self._plan(), self)
        if early_stop and all(model.is_steady for model in self._models):
            self._left_as = self._infos()
            result.advance(LOOKS[0])
        else:
            result.advance(1.0)
        return result

    def outcomes(self, rows: Sequence[int]) -> Sequence[Outcome]:
        if self._left_as is None:
            return self.measure(rows)
        if self._infos() != self._left_as:
            raise EvalkitError(
                f"The model changed while {self.setup.title} was partly scored. Gate a result "
                "before changing its model, or run without --early-stop."
            )
        outcomes = self.measure(rows)
        self._left_as = self._infos()
        return outcomes

    def _infos(self) -> list[ModelInfo]:
        return [model.info for model in self._models]

    def _plan(self) -> pd.DataFrame:
        rows = []
        for row, item in enumerate(self.items):
            hashed = bytes.fromhex(digest(item.content, item.gold, self.conditions(row)))
            fingerprint = base64.b64encode(hashed[:_FINGERPRINT_BYTES]).decode()
            text, details = (WITHHELD, {}) if item.private else (item.text, item.details)
            labels = item.id, item.category, item.cluster, text, fingerprint
            rows.append(dict(zip(LABELS, labels, strict=True)) | details)
        return pd.DataFrame(rows)


class Questioning[R: Record, V: Value](Measurement[R]):
    """Puts requests to one model, and grades each item on the answers to its own."""

    def __init__(self, setup: Setup, items: Dataset[R], model: Model) -> None:
        super().__init__(setup, items, [model])
        self._model = model

    @abstractmethod
    def requests(self, row: int) -> Sequence[Request[V]]: ...

    @abstractmethod
    def grade(self, row: int, answers: list[V]) -> Outcome: ...

    def measure(self, rows: Sequence[int]) -> list[Outcome]:
        asked = {row: self.requests(row) for row in rows}
        requests = [request for own in asked.values() for request in own]
        names = [name for row, own in asked.items() for name in [self.items[row].name] * len(own)]
        answers = iter(self._model.ask(requests, self.setup.title, names))
        outcomes: list[Outcome] = []
        for row, own in asked.items():
            given = list(islice(answers, len(own)))
            cuts = {
                "truncated": any(answer.truncated for answer in given),
                "hit_limit": any(answer.hit_limit for answer in given),
            }
            outcomes.append({**self.grade(row, [answer.value for answer in given]), **cuts})
        return outcomes


def counted(scored: pd.DataFrame, flag: str, what: str) -> list[str]:
    """A note on the items that have this flag, if there are any."""
    count = int(scored[flag].sum()) if flag in scored else 0
    return [f"{count:,} of {len(scored):,} items {what}"] if count else []
