"""Percentiles of any number of positive values, to 1%, in fixed room."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from evalkit.stats.intervals import Values

_STEP = 0.02
_SMALLEST = 1e-9


def bins_of(values: Values) -> NDArray[np.intp]:
    """Bin 0 is for zero."""
    return np.rint(np.log(np.maximum(values / _SMALLEST, 1)) / _STEP).astype(np.intp)


def percentile(counts: Mapping[int, int], percent: float) -> float:
    bins = sorted(counts)
    cumulative = np.cumsum([counts[own] for own in bins])
    chosen = bins[int(np.searchsorted(cumulative, cumulative[-1] * percent / 100))]
    return float(_SMALLEST * np.exp(chosen * _STEP)) if chosen else 0.0
