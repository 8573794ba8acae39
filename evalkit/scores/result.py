"""A table of per-item outcomes, which can be filled a part at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from evalkit import context
from evalkit.data.dataset import Record
from evalkit.digest import draw
from evalkit.errors import EvalkitError, unknown
from evalkit.provenance import Setup
from evalkit.scores.score import Score
from evalkit.stats.intervals import Values
from evalkit.stats.sequential import LOOKS
from evalkit.text import excerpt

WITHHELD = "(text withheld)"
Scorer = Callable[[Sequence[int]], list[dict[str, Any]]]


class Result:
    """`plan` has a row for every item; `scored` has the outcomes so far, under the same index."""

    # Means of a column, and scores that need every item before any row has a value.
    row_metrics: Sequence[str] = ()
    whole_metrics: Sequence[str] = ()

    def __init__(self, setup: Setup, plan: pd.DataFrame, scorer: Scorer | None = None) -> None:
        self.setup = setup
        self.plan = plan
        self.scored = plan.iloc[:0] if scorer else plan
        self._scorer = scorer
        # Whether a gate has reached its verdict on the items scored so far.
        self.settled = False
        # Why a whole metric has no value.
        self.unavailable: dict[str, str] = {}

    @classmethod
    def measure(cls, setup: Setup, items: Sequence[Record], scorer: Scorer, can_wait: bool) -> Self:
        """Score everything now or, under --early-stop, as much as a gate turns out to need."""
        plan = pd.DataFrame(
            [(i.id, i.category, i.cluster, WITHHELD if i.private else i.text) for i in items],
            columns=["id", "category", "cluster", "question"],
        )
        result = cls(setup, plan, scorer)
        run = context.current()
        result.advance(LOOKS[0] if run.early_stop and can_wait else 1.0)
        run.on_result(result)
        return result

    def __repr__(self) -> str:
        scores = ", ".join(f"{name} {Score(self, name).so_far}" for name in self.metrics)
        return f"<{self.setup.title}: {scores}>"

    @property
    def partial(self) -> bool:
        return len(self.scored) < len(self.plan)

    @property
    def items(self) -> pd.DataFrame:
        """One row an item."""
        self.advance(1.0)
        return self.scored.copy()

    @property
    def metrics(self) -> list[str]:
        return [name for name in (*self.row_metrics, *self.whole_metrics) if name in self.scored]

    @property
    def by_category(self) -> pd.DataFrame:
        groups = self.items.groupby("category")
        return groups[list(self.row_metrics)].mean().assign(n=groups.size())

    @property
    def notes(self) -> list[str]:
        """What a reader should know before trusting the scores."""
        return [
            *self._counted("truncated", "were cut to fit the model's window"),
            *(f"no {name}: {reason}" for name, reason in self.unavailable.items()),
        ]

    @cached_property
    def draws(self) -> Values:
        """When each item's turn comes, from 0 to 1. A cluster's items come together."""
        return np.array([draw("order", cluster) for cluster in self.plan.cluster])

    @property
    def id_order(self) -> list[int]:
        """Row numbers sorted by id: the order in which two results line up."""
        ids = self.plan.id.tolist()
        return sorted(range(len(ids)), key=ids.__getitem__)

    def score(self, metric: str) -> Score:
        if metric in self.whole_metrics:
            self.advance(1.0)
        elif metric not in self.row_metrics:
            raise unknown("score", metric, [*self.row_metrics, *self.whole_metrics])
        if metric in self.unavailable:
            raise EvalkitError(f"{self.setup.title} has no {metric}: {self.unavailable[metric]}.")
        return Score(self, metric)

    def advance(self, fraction: float) -> None:
        """Score the items whose turn comes before `fraction`."""
        if not self.partial:
            return
        if self._scorer is None:
            raise EvalkitError(f"{self.setup.title} is partial: its run stopped early.")
        due = (
            self.plan if fraction >= 1 else self.plan[self.draws <= max(fraction, self.draws.min())]
        )
        due = due.drop(self.scored.index, errors="ignore")
        if len(due):
            new = due.join(pd.DataFrame(self._scorer(due.index.tolist()), index=due.index))
            self.scored = pd.concat([self.scored, new]).sort_index() if len(self.scored) else new
        if not self.partial:
            # Letting go of the scorer lets go of the model.
            self._scorer = None
            self._complete()

    def settle(self) -> None:
        self.settled = True

    def describe(self, row: Any) -> str:
        """An item in one line."""
        return f"{row.id}: {excerpt(row.question, 100)}"

    def _complete(self) -> None:
        """Add the whole metrics' columns to `scored`."""

    def _near_chance(self) -> list[str]:
        acc = Score(self, "acc").so_far
        return ["acc is no better than chance"] if acc.low <= (acc.chance or 0) else []

    def _counted(self, column: str, what: str) -> list[str]:
        count = int(self.scored[column].sum()) if column in self.scored else 0
        return [f"{count:,} of {len(self.scored):,} items {what}"] if count else []
