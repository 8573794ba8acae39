"""Two scores, or two lists of numbers, compared item by item."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from evalkit.errors import EvalkitError
from evalkit.gates.comparison import Comparison, compare_gains, compare_scored
from evalkit.gates.criteria import Criteria
from evalkit.gates.gains import Gains
from evalkit.gates.pairing import paired
from evalkit.results.metric import VALUE, Bounds, Metric
from evalkit.results.score import Score
from evalkit.stats.intervals import cluster_codes
from evalkit.stats.sample import Sample


def compare(
    candidate: Score | Sequence[float],
    baseline: Score | Sequence[float],
    *,
    clusters: Iterable[object] | None = None,
    max_drop: float | None = None,
    alpha: float | None = None,
    tolerance: float | None = None,
    large_drop: float | None = None,
    higher_is_better: bool = True,
    bounds: Bounds = (0, 1),
) -> Comparison:
    """Test for a change for the worse between two scores, or two aligned sequences of numbers.

    With `max_drop`, it passes only if a larger drop is ruled out. `clusters`, `higher_is_better`
    and `bounds` are for sequences; a score knows its own.
    """
    criteria = Criteria(max_drop=max_drop, alpha=alpha, tolerance=tolerance, large_drop=large_drop)
    metric = Metric(VALUE, higher_is_better, bounds)
    if isinstance(candidate, Score) and isinstance(baseline, Score):
        own = candidate.metric
        if metric not in (Metric(VALUE), Metric(VALUE, own.higher_is_better, own.bounds)):
            raise EvalkitError(f"{candidate.title} has a direction and bounds of its own.")
        criteria.check_against(own, candidate.title)
        pairing = paired(candidate, baseline.parts)
        candidate.result.advance(1.0)
        sides = [_side("candidate", candidate), _side("baseline", baseline)]
        return replace(compare_scored(candidate, pairing, criteria), sides=sides)
    criteria.check_against(metric, "compare()")
    after, before = _sample(candidate, metric), _sample(baseline, metric)
    labels = list(map(str, range(len(after)) if clusters is None else clusters))
    if not len(after) == len(before) == len(labels):
        raise EvalkitError(
            f"The sequences are not aligned: {len(after)} candidate values, {len(before)} "
            f"baseline values and {len(labels)} clusters."
        )
    gains = Gains.over(metric, after, before)
    change = compare_gains(gains, cluster_codes(labels), criteria.rule(metric, before, gains.unit))
    return replace(change, sides=["the candidate (first argument)", "the baseline (second)"])


def _side(role: str, score: Score) -> str:
    return f"the {role} ({score.result.setup.model_name or score.title})"


def _sample(values: Score | Sequence[float], metric: Metric) -> Sample:
    try:
        array = np.asarray(values, dtype=float)
    except TypeError, ValueError:
        array = np.empty(0)
    in_bounds = np.isfinite(array) & (metric.low <= array) & (array <= metric.high)
    if array.ndim != 1 or not len(array) or not in_bounds.all():
        raise EvalkitError(
            "compare() takes two scores, or two non-empty sequences of values from "
            f"{metric.low:g} to {metric.high:g}. For other values, pass bounds=."
        )
    return Sample(array)
