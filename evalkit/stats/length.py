"""The win rate that is left when answers are equally long."""

import numpy as np
from scipy.special import expit

from evalkit.stats.intervals import Values

MIN_ROWS = 20
MIN_ON_EACH_SIDE = 5
MAX_STANDARD_ERROR = 0.25


class NotEstimable(Exception):
    """These rows cannot tell length from quality. The message says why."""


def length_controlled(wins: Values, own_lengths: Values, other_lengths: Values) -> Values:
    """Fit logit P(win) = a + b * tanh(length gap / its spread), and read it at a gap of zero.

    Gives one value a row (the estimate plus that row's influence on it), so that intervals and
    paired tests apply as they do to any mean.
    """
    gaps = own_lengths - other_lengths
    if not gaps.any():
        return wins
    if len(wins) < MIN_ROWS:
        raise NotEstimable(f"it needs at least {MIN_ROWS} prompts")
    if min((gaps >= 0).sum(), (gaps <= 0).sum()) < MIN_ON_EACH_SIDE:
        raise NotEstimable("one side's answers are nearly always the longer ones")
    features = np.column_stack([np.ones(len(gaps)), np.tanh(gaps / gaps.std())])
    weights = np.zeros(2)
    for _ in range(25):
        fitted = expit(features @ weights)
        curvature = (features.T * (fitted * (1 - fitted))) @ features
        if np.linalg.cond(curvature) > 1e12:
            break
        step = np.linalg.solve(curvature, features.T @ (wins - fitted))
        weights += step
        if np.abs(step).max() < 1e-8:
            rate = expit(weights[0])
            influence = np.linalg.solve(curvature, features.T * (wins - fitted))[0]
            influence *= rate * (1 - rate)
            if np.linalg.norm(influence) > MAX_STANDARD_ERROR:
                raise NotEstimable("too few answers are of similar length")
            return rate + influence * len(wins)
    raise NotEstimable("length alone separates the wins from the losses, or one side always wins")
