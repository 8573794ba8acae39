"""A table of per-item outcomes, which can be filled a part at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self
from uuid import uuid4

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.digest import draw
from evalkit.errors import EvalkitError
from evalkit.results.estimate import Estimate
from evalkit.results.metric import Metric
from evalkit.results.setup import Setup
from evalkit.stats.intervals import Clusters, Values, renumbered
from evalkit.text import excerpt, printable

# What is known of an item before it is scored. `fingerprint` covers all that decides its outcome
# but the model, and is empty in files of format version 1.
LABELS = ("id", "category", "cluster", "question", "fingerprint")
# An item's numbers, and whatever explains them. A `remark` is shown wherever the item is named.
type Outcome = Mapping[str, object]


@dataclass(frozen=True)
class Conclusion:
    """The metrics that need every item: their columns, or why they have no value."""

    columns: dict[str, Values] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Grouping:
    """Items by category: each one's position in `names`."""

    names: list[str]
    codes: NDArray[np.intp]

    @classmethod
    def by(cls, labels: pd.Series) -> Self:
        codes, names = pd.factorize(labels, sort=True)
        return cls(names.tolist(), codes)

    @property
    def sizes(self) -> NDArray[np.intp]:
        return np.bincount(self.codes, minlength=len(self.names))

    def of(self, rows: NDArray[np.intp]) -> Self:
        return replace(self, codes=self.codes[rows])


class Scorer(Protocol):
    def outcomes(self, rows: Sequence[int]) -> Sequence[Outcome]: ...

    def conclude(self, scored: pd.DataFrame) -> Conclusion: ...

    def notes(self, scored: pd.DataFrame) -> list[str]: ...


class Outcomes:
    """`plan` has a row for every item; `scored` has the outcomes so far, under the same index."""

    def __init__(self, setup: Setup, plan: pd.DataFrame, scorer: Scorer | None = None) -> None:
        self.id = uuid4().hex
        self.setup = setup
        self.plan = plan
        self.total = len(plan)
        self.scored = plan.iloc[:0] if scorer else plan
        self._scorer = scorer
        # What a reader should know before trusting the scores.
        self.notes: list[str] = []
        self.unavailable: dict[str, str] = {}
        # Whether a gate has reached its verdict on the items scored so far.
        self.settled = False
        # The test that made it, and what tells it from others of the same title in its run.
        self.test = ""
        self.label = ""

    @property
    def title(self) -> str:
        return f"{self.setup.title} ({self.label})" if self.label else self.setup.title

    @property
    def partial(self) -> bool:
        return len(self.scored) < self.total

    @property
    def items(self) -> pd.DataFrame:
        """One row an item."""
        self.advance(1.0)
        return self.scored.copy()

    @property
    def metrics(self) -> list[Metric]:
        """Those that have a value."""
        return [
            metric
            for metric in self.setup.kind.metrics
            if metric.name in self.scored and metric.name not in self.unavailable
        ]

    @cached_property
    def draws(self) -> Values:
        """When each item's turn comes, from 0 to 1. A cluster's items come together."""
        return np.array([draw("order", cluster) for cluster in self.plan.cluster])

    @cached_property
    def id_order(self) -> NDArray[np.intp]:
        """Row numbers sorted by id: the order in which two results line up."""
        ids = self.plan.id.tolist()
        return np.array(sorted(range(len(ids)), key=ids.__getitem__))

    @cached_property
    def clusters(self) -> Clusters:
        """Of every planned item."""
        return pd.factorize(self.plan.cluster)[0]

    @cached_property
    def groupings(self) -> list[Grouping]:
        """Of every planned item, the coarsest first."""
        return [Grouping.by(self.plan.category)]

    def estimate(self, metric: Metric) -> Estimate:
        clusters = renumbered(self.clusters[self.scored.index.to_numpy()])
        return Estimate.of(metric, self.scored, clusters, self.total)

    def advance(self, fraction: float) -> None:
        """Score the items whose turn comes before `fraction`, and at least one."""
        if not self.partial:
            return
        if (scorer := self._scorer) is None:
            raise EvalkitError(f"{self.title} is partial: its run stopped early.")
        due = self.plan
        if fraction < 1:
            due = due[self.draws <= max(fraction, self.draws.min())]
        due = due.drop(self.scored.index, errors="ignore")
        if due.empty:
            return
        new = due.join(pd.DataFrame(scorer.outcomes(due.index.tolist()), index=due.index))
        self.scored = pd.concat([self.scored, new]).sort_index() if len(self.scored) else new
        if not self.partial:
            conclusion = scorer.conclude(self.scored)
            self.scored = self.scored.assign(**conclusion.columns)
            self.unavailable = conclusion.unavailable
            # Letting go of the scorer lets go of the model.
            self._scorer = None
        missing = [f"no {name}: {reason}" for name, reason in self.unavailable.items()]
        self.notes = [*missing, *scorer.notes(self.scored)]

    def settle(self) -> None:
        self.settled = True

    def name_of(self, row: int) -> str:
        """A planned item, by its id and text."""
        return _named(self.plan.id.iat[row], self.plan.question.iat[row])

    def describe(self, positions: NDArray[np.intp], figures: list[str] | None = None) -> list[str]:
        """A line for each of the items at these positions in `scored`."""
        blank = [""] * len(positions)
        ids, questions, remarks = (
            self.scored[column].array.take(positions) if column in self.scored else blank
            for column in ("id", "question", "remark")
        )
        lines = []
        for id, question, *notes in zip(ids, questions, remarks, figures or blank, strict=True):
            aside = "; ".join(note for note in notes if isinstance(note, str) and note)
            line = _named(id, question)
            lines.append(f"{line} ({printable(aside)})" if aside else line)
        return lines


def _named(id: str, question: str) -> str:
    return f"{printable(id)}: {excerpt(question, 100)}" if question else printable(id)
