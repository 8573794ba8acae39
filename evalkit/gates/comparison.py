"""A candidate against a baseline, item by item."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from evalkit.gates.categories import fallen_categories, worst_categories
from evalkit.gates.criteria import Criteria
from evalkit.gates.gains import Gains
from evalkit.gates.pairing import Pairing
from evalkit.results.metric import Metric
from evalkit.results.score import Score
from evalkit.stats.intervals import Clusters, renumbered
from evalkit.stats.paired import Doubt, Rule, Status, paired_test
from evalkit.text import printable

FLIPS_KEPT = 20


@dataclass(frozen=True)
class Comparison:
    """`delta` is candidate minus baseline. An item is lost when it changes for the worse."""

    metric: Metric
    status: Status
    baseline: float
    delta: float
    low: float
    high: float
    p_value: float
    n: int
    lost: int
    gained: int
    # The smallest true drop that fails four times in five, given how much the items vary.
    detectable: float
    items_needed: int | None
    doubt: Doubt = ""
    max_drop: float | None = None
    # The drop that promotion must rule out, as a share of the score's scale.
    margin: float = Rule().margin
    worst_categories: list[tuple[str, float]] = field(default_factory=list)
    fallen_categories: list[str] = field(default_factory=list)
    lost_items: list[str] = field(default_factory=list)
    gained_items: list[str] = field(default_factory=list)
    # The items that were changed, added or removed, and so not compared.
    edits: list[str] = field(default_factory=list)
    # The candidate and the baseline, where a caller could have swapped them.
    sides: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        candidate, baseline = self.sides or ("the candidate", "the baseline")
        return printable(f"<{self.status}: against {baseline}, {candidate} {self.headline}>")

    @property
    def is_large_and_unproven(self) -> bool:
        is_large = self.metric.is_fraction and -self.metric.sign * self.delta > self.margin
        return self.passed and is_large

    @property
    def headline(self) -> str:
        metric = self.metric
        if metric.higher_is_better:
            verb = "dropped" if self.delta < 0 else "rose"
        else:
            verb = "worsened by" if self.delta > 0 else "improved by"
        change = f"{verb} {metric.distance(abs(self.delta))}" if self.delta else "did not move"
        low, high = metric.ends(self.low, self.high, signed=True, decimals=2)
        return (
            f"{change} (95% interval {low} to {high}), from "
            f"{metric.amount(self.baseline)} to {metric.amount(self.baseline + self.delta)}, "
            f"p = {self.p_value:.2g}"
        )

    @property
    def details(self) -> list[str]:
        metric = self.metric
        lines = [
            f"{self.lost:,} items lost and {self.gained:,} gained, of {self.n:,}. The smallest "
            f"detectable {self._drop} is {metric.distance(self.detectable, brief=True)}."
        ]
        if self.status == "inconclusive":
            lines.append(f"Inconclusive: {self._why_inconclusive}")
        elif self.status == "failed" and self.max_drop is not None and not self.fallen_categories:
            lines.append(f"Its max_drop is {metric.distance(self.max_drop)}.")
        if self.worst_categories:
            changes = (
                f"{name} {metric.number(delta, brief=True, signed=True)}"
                for name, delta in self.worst_categories
            )
            lines.append(f"Worst categories: {', '.join(changes)}")
        lines += [f"By itself, {category}" for category in self.fallen_categories[:3]]
        return lines + [f"Lost {item}" for item in self.lost_items[:3]]

    @property
    def _drop(self) -> str:
        return "drop" if self.metric.higher_is_better else "rise"

    @property
    def _why_inconclusive(self) -> str:
        more = f" About {self.items_needed:,} items would settle it." if self.items_needed else ""
        if self.max_drop is not None:
            allowed = self.metric.distance(self.max_drop)
            return f"a {self._drop} of more than {allowed}, its max_drop, is not ruled out.{more}"
        if self.doubt == "few clusters":
            return "whole clusters were lost, and too few of them to be significant."
        return f"a large {self._drop}, on too few items to be significant.{more}"


def compare_gains(gains: Gains, clusters: Clusters, rule: Rule) -> Comparison:
    metric, unit = gains.metric, gains.unit
    test = paired_test(gains.rows, clusters, rule, gains.widest)
    low, high = sorted(metric.sign * unit * end + 0.0 for end in test.change.interval)
    by_item = gains.by_item
    return Comparison(
        metric,
        test.status,
        gains.before.score,
        metric.sign * unit * test.change.mean + 0.0,
        low,
        high,
        test.p_value,
        n=len(by_item),
        lost=int((by_item < 0).sum()),
        gained=int((by_item > 0).sum()),
        detectable=unit * test.detectable,
        items_needed=test.items_needed,
        doubt=test.doubt,
        max_drop=None if rule.max_drop is None else unit * rule.max_drop,
        margin=rule.margin,
    )


def compare_scored(candidate: Score, pairing: Pairing, criteria: Criteria) -> Comparison:
    """Compare the paired items that have been scored so far."""
    metric, result = candidate.metric, candidate.result
    scored = result.scored.index.to_numpy()
    positions = np.flatnonzero(pairing.is_paired[scored])
    rows = scored[positions]
    gains = Gains.over(metric, candidate.sample[positions], pairing.before[rows])
    clusters = renumbered(result.clusters[rows])
    rule = criteria.rule(metric, gains.before, gains.unit, candidate.repeats)
    comparison = compare_gains(gains, clusters, rule)
    groupings = [grouping.of(rows) for grouping in result.groupings]
    # Where the whole score has failed, only a category that stands out from it is news.
    shared_drop = abs(comparison.delta) / gains.unit if comparison.status == "failed" else 0
    fallen = fallen_categories(gains, groupings, clusters, rule, rule.margin + shared_drop)
    now, then = gains.after.by_item, gains.before.by_item

    def described(flips: NDArray[np.intp], count: int) -> list[str]:
        kept = flips[: min(count, FLIPS_KEPT)]
        figures = [f"{metric.amount(then[at])} to {metric.amount(now[at])}" for at in kept]
        return result.describe(positions[kept], None if metric.is_fraction else figures)

    return replace(
        comparison,
        status="failed" if fallen else comparison.status,
        worst_categories=worst_categories(gains, groupings[0]),
        fallen_categories=fallen,
        lost_items=described(np.argsort(gains.by_item, kind="stable"), comparison.lost),
        gained_items=described(np.argsort(-gains.by_item, kind="stable"), comparison.gained),
        edits=pairing.edits,
    )
