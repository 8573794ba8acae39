"""Several samples of one item."""

from collections.abc import Sequence
from math import comb


def best_of(values: Sequence[float], k: int) -> float:
    """The expected best of `k` samples drawn without replacement.

    With c of n samples right and the rest wrong, that is pass@k: 1 - C(n - c, k) / C(n, k).
    """
    # A sample is the best of the draws that take it with k - 1 of those below it.
    draws = comb(len(values), k)
    ranked = enumerate(sorted(values))
    return min(sum(value * (comb(below, k - 1) / draws) for below, value in ranked), max(values))
