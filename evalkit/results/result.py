"""What an eval returns: its outcomes, and a score for each of its metrics."""

import pandas as pd

from evalkit.errors import EvalkitError, unknown
from evalkit.results.outcomes import Outcomes
from evalkit.results.score import OnComparison, Score
from evalkit.text import printable


class Result(Outcomes):
    # Told whenever one of its scores is compared, so that an assert counts as a gate.
    on_comparison: OnComparison | None = None

    def __repr__(self) -> str:
        scores = ", ".join(f"{score.metric.name} {score.so_far}" for score in self.shown_scores)
        return printable(f"<{self.title}: {scores}>")

    @property
    def scores(self) -> list[Score]:
        return [Score(self, metric, self.on_comparison) for metric in self.metrics]

    @property
    def shown_scores(self) -> list[Score]:
        return [own for own in self.scores if own.metric.name not in self.setup.kind.hidden]

    @property
    def by_category(self) -> pd.DataFrame:
        self.advance(1.0)
        return self.categories_so_far

    @property
    def categories_so_far(self) -> pd.DataFrame:
        groups = self.scored.groupby("category")
        table = {
            metric.name: {category: sample[rows].score for category, rows in groups.indices.items()}
            for metric in self.metrics
            if not metric.from_all_items and (sample := metric.sample(self.scored))
        }
        return pd.DataFrame(table, index=groups.size().index).assign(n=groups.size())

    def score(self, metric: str) -> Score:
        metrics = {own.name: own for own in self.setup.kind.metrics}
        if metric not in metrics:
            raise unknown("score", metric, metrics)
        if metrics[metric].from_all_items or metrics[metric].per:
            self.advance(1.0)
        if metrics[metric] not in self.metrics:
            reason = self.unavailable.get(metric, "it was not measured")
            raise EvalkitError(f"{self.title} has no {metric}: {reason}.")
        return Score(self, metrics[metric], self.on_comparison)
