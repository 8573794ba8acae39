"""Means with 95% intervals, for rows that come in clusters."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

type Values = NDArray[np.float64]
# Each row's cluster, numbered from 0 with no gaps.
type Clusters = NDArray[np.intp]
# The normal quantile for a two-sided 95% interval.
_Z = 1.959963984540054


class Interval(NamedTuple):
    low: float
    high: float


def cluster_codes(labels: ArrayLike) -> Clusters:
    return np.unique(np.asarray(labels, dtype=str), return_inverse=True)[1]


def cluster_totals(values: Values, clusters: Clusters) -> Values:
    return np.bincount(clusters, values).astype(float, copy=False)


def renumbered(clusters: Clusters) -> Clusters:
    """Some rows' clusters, with the gaps closed."""
    return (np.cumsum(np.bincount(clusters) > 0) - 1)[clusters]


def unseen_share(count: float, z: float = _Z) -> float:
    """The largest share of a population that so many draws could all have missed (Wilson's)."""
    return z**2 / (count + z**2)


def standard_error(values: Values, clusters: Clusters) -> float:
    """Of the mean. With one row to a cluster, this is the usual s / sqrt(n)."""
    residuals = np.bincount(clusters, values - values.mean())
    count = len(residuals)
    if count < 2:
        return math.inf
    return math.sqrt(residuals @ residuals * count / (count - 1)) / len(values)


def t_interval(values: Values, clusters: Clusters, lowest: float, highest: float) -> Interval:
    mean, count = float(values.mean()), int(clusters.max()) + 1
    below = above = float(stdtrit(max(count - 1, 1), 0.975) * standard_error(values, clusters))
    if below <= 1e-9 * abs(mean):
        # Values that all agree do not show that every value would.
        rooms = (mean - lowest, highest - mean)
        below, above = (
            unseen_share(count) * (room if math.isfinite(room) else abs(mean) or 1)
            for room in rooms
        )
    return Interval(max(mean - below, lowest), min(mean + above, highest))


def fraction_interval(values: Values, clusters: Clusters) -> Interval:
    """Wilson's interval for right-or-wrong values, at the sample size the clusters leave."""
    if not np.isin(values, (0, 1)).all():
        return t_interval(values, clusters, 0.0, 1.0)
    mean, count = float(values.mean()), int(clusters.max()) + 1
    n: float = count
    if 1 < count < len(values) and (error := standard_error(values, clusters)):
        n = min(mean * (1 - mean) / error**2, len(values))
    centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    margin = _Z * math.sqrt(mean * (1 - mean) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return Interval(max(min(centre - margin, mean), 0.0), min(max(centre + margin, mean), 1.0))


def weighted_as_rows(values: Values, weights: Values) -> Values:
    """Rows whose plain mean and spread are those of the weighted mean of `values`."""
    mean = np.average(values, weights=weights)
    return mean + (values - mean) * weights / weights.mean()


def calibration_error(gold_probabilities: Values, bins: int = 10) -> float:
    """The mean gap between stated confidence and how often the favoured side was right."""
    confidence = np.maximum(gold_probabilities, 1 - gold_probabilities).round(9)
    right = (1 + np.sign(gold_probabilities - 0.5)) / 2
    bucket = np.minimum((confidence - 0.5) * 2 * bins, bins - 1).astype(int)
    return float(np.abs(np.bincount(bucket, confidence - right)).sum() / len(right))
