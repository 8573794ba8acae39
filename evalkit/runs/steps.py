"""A run's change from its baseline, with its scores taken together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evalkit.gates.gains import Gains
from evalkit.results.metric import Metric
from evalkit.results.score import Score
from evalkit.runs.run import BEFORE, BEST, Run
from evalkit.stats.change import Change
from evalkit.stats.intervals import cluster_codes
from evalkit.stats.paired import Rule


@dataclass(frozen=True)
class Step:
    """A score whose items have the baseline's outcomes beside them."""

    score: Score
    # The drop that must be ruled out, as a share of the score's scale.
    margin: float

    @property
    def has_history(self) -> bool:
        """Whether an earlier baseline was better than the current one."""
        return BEST + self.score.metric.name in self.score.result.scored

    def gains(self, since: str) -> tuple[Gains, list[str]]:
        """Over the baseline (BEFORE) or the best so far (BEST), with each item's cluster."""
        metric, rows = self.score.metric, self.score.result.scored
        prefix = since if self.has_history else BEFORE
        earlier = metric.sample(rows, prefix)
        is_paired = ~np.isnan(earlier.values)
        gains = Gains.over(metric, self.score.sample[is_paired], earlier[is_paired])
        return gains, rows.cluster[is_paired].tolist()

    def hand_on_best(self, is_best: bool) -> None:
        """Leave beside each item what the next baseline is to remember as the best so far."""
        rows, prefix = self.score.result.scored, BEST if self.has_history else BEFORE
        for column in self.score.metric.columns:
            best = rows[prefix + column].astype(float).fillna(rows[column])
            rows = rows.drop(columns=BEST + column, errors="ignore")
            rows = rows if is_best else rows.assign(**{BEST + column: best})
        self.score.result.scored = rows


@dataclass(frozen=True)
class PooledChange:
    title: str
    change: Change
    margin: float
    metric: Metric
    unit: float

    def distance(self, share: float) -> str:
        return self.metric.distance(share * self.unit, brief=True)


def steps_of(run: Run) -> list[Step]:
    """One for each score that was gated, alone or in a pool, and has a counterpart."""
    results = {result.id: result for result in run.results}
    steps = {}
    # A score's own gate comes last, and decides its margin.
    for verdict in sorted(run.verdicts, key=lambda verdict: not verdict.pooled):
        metric, comparison = verdict.estimate.metric, verdict.comparison
        is_gate = verdict.by == "gate" or (comparison is not None and not verdict.scope)
        for id in verdict.results if is_gate else []:
            if BEFORE + metric.name in results[id].scored:
                margin = Rule().margin if comparison is None else comparison.margin
                steps[id, metric.name] = Step(Score(results[id], metric), margin)
    return list(steps.values())


def in_pools(steps: Iterable[Step]) -> Iterator[list[Step]]:
    """Accuracies, win rates and other leading fractions go together. Other units stand alone."""
    pools: dict[object, list[Step]] = defaultdict(list)
    for step in steps:
        metric, kind = step.score.metric, step.score.result.setup.kind
        name = "" if metric == kind.metrics[0] else metric.name
        pools[(kind.subject, name) if metric.is_fraction else step.score.title].append(step)
    yield from pools.values()


def pooled_change(steps: Sequence[Step], since: str) -> PooledChange:
    parts = [step.gains(since) for step in steps]
    first = parts[0][0]
    change = Change.of(
        np.concatenate([gains.rows for gains, _ in parts]),
        cluster_codes([cluster for _, clusters in parts for cluster in clusters]),
        first.widest,
    )
    margin = np.average([step.margin for step in steps], weights=[len(own) for _, own in parts])
    title = steps[0].score.title if len(steps) == 1 else f"the pool of its {len(steps)} scores"
    return PooledChange(title, change, float(margin), first.metric, first.unit)
