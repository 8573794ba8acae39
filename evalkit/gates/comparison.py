"""A candidate against a baseline, item by item."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from evalkit.errors import EvalkitError
from evalkit.provenance import Setup
from evalkit.scores.pooled import Pool
from evalkit.scores.score import Score
from evalkit.stats.intervals import Values, cluster_codes
from evalkit.stats.paired import ROUNDING, PairedTest, Rule, paired_test

FLIPS_KEPT = 20
# A baseline keeps this many, so a smaller change is none.
STORED_DECIMALS = 4
# In order: other items explain every later difference.
_DIFFERENCES = {
    "items": "different items; check --limit, the categories and the data's version",
    "text": "items whose text differs",
    "gold": "different gold labels or reference answers",
    "prompt": "a different prompt, examples or generation settings",
    "judge": "a different judge",
}


@dataclass(frozen=True)
class Comparison(PairedTest):
    baseline: float
    worst_categories: list[tuple[str, float]] = field(default_factory=list)
    lost_items: list[str] = field(default_factory=list)
    gained_items: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<{self.status}: {self.headline}>"

    @property
    def headline(self) -> str:
        return (
            f"{'dropped' if self.delta < 0 else 'rose'} {abs(self.delta) * 100:.2f} points (95% "
            f"interval {self.low * 100:+.2f} to {self.high * 100:+.2f}), from {self.baseline:.2%} "
            f"to {self.baseline + self.delta:.2%}, p = {self.p_value:.2g}"
        )

    @property
    def details(self) -> list[str]:
        lines = [
            f"{self.lost:,} items lost and {self.gained:,} gained, of {self.n:,}. The smallest "
            f"detectable drop is {self.detectable * 100:.1f} points."
        ]
        if self.items_needed:
            lines.append(
                "Inconclusive: a large drop, on too few items to be significant. About "
                f"{self.items_needed:,} items would settle it."
            )
        if self.worst_categories:
            drops = (f"{name} {delta * 100:+.1f}" for name, delta in self.worst_categories)
            lines.append(f"Worst categories: {', '.join(drops)}")
        return lines + [f"Lost {item}" for item in self.lost_items[:3]]


def compare(
    candidate: Score | Sequence[float],
    baseline: Score | Sequence[float],
    *,
    clusters: Sequence[Any] | None = None,
    alpha: float = Rule.alpha,
    tolerance: float = Rule.tolerance,
    large_drop: float = Rule.large_drop,
) -> Comparison:
    """Test for a drop between two scores, or two aligned sequences of per-item fractions."""
    rule = Rule(alpha, tolerance, large_drop)
    if isinstance(candidate, Score) and isinstance(baseline, Score):
        before = aligned(candidate, baseline)
        candidate.result.advance(1.0)
        return compare_scored(candidate, before, rule)
    after, before = _fractions(candidate), _fractions(baseline)
    labels = range(len(after)) if clusters is None else clusters
    if not len(after) == len(before) == len(labels):
        raise EvalkitError(
            f"The sequences are not aligned: {len(after)} candidate values, {len(before)} "
            f"baseline values and {len(labels)} clusters."
        )
    test = paired_test(after - before, cluster_codes(labels), rule)
    return Comparison(**asdict(test), baseline=float(before.mean()))


def difference(candidate: Setup, baseline: Setup) -> str | None:
    """Why the two cannot be compared, if they cannot."""
    for part, meaning in _DIFFERENCES.items():
        if candidate.fingerprints.get(part) != baseline.fingerprints.get(part):
            return meaning
    return None


def aligned(candidate: Score, baseline: Score) -> Values:
    """The baseline's value for each of the candidate's items."""
    own, other = candidate.result, baseline.result
    if candidate.metric != baseline.metric or own.setup.kind != other.setup.kind:
        raise EvalkitError(f"Cannot compare {candidate.title} with {baseline.title}.")
    if isinstance(own, Pool) and isinstance(other, Pool):
        if len(own.parts) != len(other.parts):
            raise EvalkitError("The two pools have different items.")
        return np.concatenate(list(map(aligned, own.parts, other.parts)))
    if reason := difference(own.setup, other.setup):
        sizes = f" ({baseline.n:,} there, {candidate.n:,} here)" * (baseline.n != candidate.n)
        raise EvalkitError(
            f"Cannot compare {candidate.title}: the baseline has {reason}{sizes}. Use the same "
            "settings, or score the baseline's checkpoint again with these."
        )
    values = np.empty(candidate.n)
    values[own.id_order] = baseline.items[baseline.metric].to_numpy(float)[other.id_order]
    return values


def compare_scored(candidate: Score, baseline: Values, rule: Rule) -> Comparison:
    """Compare the items scored so far. `baseline` has a value for every planned item."""
    result = candidate.result
    before = baseline[result.scored.index]
    change = result.scored[candidate.metric] - before
    rows = result.scored.assign(change=change.mask(change.abs() < 10**-STORED_DECIMALS, 0.0))
    test = paired_test(rows.change.to_numpy(float), cluster_codes(rows.cluster), rule)
    categories = rows.groupby("category").change.mean()
    worst = categories[categories < -ROUNDING].nsmallest(3 if len(categories) > 1 else 0)
    lost = rows[rows.change < -ROUNDING].nsmallest(FLIPS_KEPT, "change")
    gained = rows[rows.change > ROUNDING].nlargest(FLIPS_KEPT, "change")
    return Comparison(
        **asdict(test),
        baseline=float(before.mean()),
        worst_categories=[(name, float(delta)) for name, delta in worst.items()],
        lost_items=[result.describe(row) for row in lost.itertuples()],
        gained_items=[result.describe(row) for row in gained.itertuples()],
    )


def _fractions(values: Any) -> Values:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != 1 or not len(array) or not ((array >= 0) & (array <= 1)).all():
        raise EvalkitError(
            "compare() takes two scores, or two non-empty sequences of values from 0 to 1."
        )
    return array
