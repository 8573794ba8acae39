"""Everything that one run measured and decided."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pandas as pd

from evalkit.gates.pairing import Baseline
from evalkit.gates.verdict import Verdict, worst
from evalkit.identity.models import ModelInfo
from evalkit.results.metric import Metric
from evalkit.results.pool import PooledScore
from evalkit.results.result import Result
from evalkit.results.score import Score
from evalkit.stats.paired import Status

RunStatus = Literal["passed", "measured", "failed", "ungated", "interrupted"]
# Prefixes of the columns that hold an item's outcome in the baseline, and in the best one so far.
BEFORE, BEST = "before:", "best:"


class Gated(NamedTuple):
    """A score that a test gated or asserted on, whether or not it had anything to be held to."""

    results: tuple[str, ...]
    metric: str
    by: str


@dataclass
class Run:
    status: RunStatus
    created: str = ""
    model: ModelInfo | None = None
    # What the run was compared with: its name, its content hash, and its model's.
    baseline: dict[str, str] | None = None
    versions: dict[str, str] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Why it did not pass, besides its verdicts.
    reasons: list[str] = field(default_factory=list)
    # Whether tests were deselected or skipped.
    narrowed: bool = False
    # Whether it was run with --measure.
    measuring: bool = False
    # A baseline has these in place of verdicts.
    stored_gates: list[Gated] = field(default_factory=list)

    @property
    def gates(self) -> list[Gated]:
        """A pool of one score is that score."""
        own = (
            Gated(tuple(sorted(verdict.results)), verdict.estimate.metric.name, verdict.by)
            for verdict in self.verdicts
            if verdict.by != "file" and verdict.results
        )
        return list(dict.fromkeys([*self.stored_gates, *own]))

    @property
    def gate_count(self) -> int:
        """How many comparisons a whole run against it makes. Format version 1 did not say."""
        return sum(gated.by == "gate" for gated in self.gates) or len(self.results) or 1

    @property
    def as_baseline(self) -> Baseline:
        return Baseline(self.results, self.model.name if self.model else None)

    @property
    def scores(self) -> pd.DataFrame:
        """One row a score."""
        return pd.DataFrame(
            {
                **_labels(result),
                **vars(score.so_far),
                "metric": score.metric.name,
                "partial": result.partial,
                "verdict": self.verdict_on(score),
                "unit": score.metric.unit,
                "higher_is_better": score.metric.higher_is_better,
                "title": score.title,
            }
            for result in self.results
            for score in result.scores
        )

    @property
    def items(self) -> pd.DataFrame:
        """One row an item, for every result."""
        tables = [r.scored.assign(**_labels(r), partial=r.partial) for r in self.results]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    @property
    def pools(self) -> list[Score]:
        """The pools of several scores that were gated."""
        results = {result.id: result for result in self.results}
        pools = {}
        for verdict in self.verdicts:
            if verdict.pooled and len(verdict.results) > 1:
                name = verdict.estimate.metric.name
                parts = [Score(results[id], verdict.estimate.metric) for id in verdict.results]
                pools[name, *verdict.results] = PooledScore(parts, verdict.title)
        return list(pools.values())

    def lead_metric(self, result: Result) -> Metric:
        """The one by which its items are lost or gained: a failed one, or a gated one, first."""
        verdicts = [v for v in self.verdicts if result.id in v.results and v.status != "ungated"]
        named = [v.estimate.metric for v in sorted(verdicts, key=lambda v: not v.blocks)]
        with_items = (own for own in named if own in result.metrics and not own.from_all_items)
        return next(with_items, result.metrics[0])

    def has_failed(self, result: Result) -> bool:
        """Alone, or in a pool while nothing failed alone."""
        blocking = [verdict for verdict in self.verdicts if verdict.blocks]
        alone = [verdict for verdict in blocking if not verdict.pooled]
        return any(result.id in verdict.results for verdict in alone or blocking)

    def verdict_on(self, *scores: Score) -> Status:
        """The worst verdict on any of these."""
        return worst(v.status for v in self.verdicts for score in scores if v.is_on(score))


def _labels(result: Result) -> dict[str, str]:
    setup = result.setup
    return {"model": setup.model_name, "benchmark": setup.benchmark, "prompt": setup.prompt}
