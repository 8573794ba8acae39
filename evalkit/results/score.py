"""A number that behaves like a float and knows where it came from."""

import operator
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from evalkit.errors import EvalkitError
from evalkit.results.estimate import Estimate
from evalkit.results.metric import VALUE, Metric
from evalkit.results.outcomes import Outcomes
from evalkit.stats.intervals import Interval, Values, standard_error
from evalkit.stats.sample import Sample
from evalkit.text import printable

# Gets the score, how the comparison came out, and whether that bounds it on its bad side.
type OnComparison = Callable[[Score, bool, bool], None]
type _Arithmetic = Callable[[Score, Score | float], float]
# What each outcome of each comparison says of its left side: at least so much (1), at most (-1).
_BOUNDS: dict[object, dict[bool, set[int]]] = {
    operator.gt: {True: {1}, False: {-1}},
    operator.ge: {True: {1}, False: {-1}},
    operator.lt: {True: {-1}, False: {1}},
    operator.le: {True: {-1}, False: {1}},
    operator.eq: {True: {1, -1}, False: set()},
    operator.ne: {True: set(), False: {1, -1}},
}


def _comparison(compare: Callable[..., bool]) -> Callable[[Score, object], bool]:
    def method(self: Score, other: object) -> bool:
        rival = other if isinstance(other, Score) else None
        outcome = compare(float(self), other if rival is None else float(rival))
        is_itself = (
            rival is not None and rival.result is self.result and rival.metric == self.metric
        )
        bounds = set() if is_itself else _BOUNDS[compare][bool(outcome)]
        if rival is not None and rival.on_comparison and -rival.metric.sign in bounds:
            rival.on_comparison(rival, bool(outcome), True)
        if self.on_comparison:
            self.on_comparison(self, bool(outcome), self.metric.sign in bounds)
        return outcome

    return method


def _arithmetic(combine: Callable[..., float]) -> tuple[_Arithmetic, _Arithmetic]:
    return (
        lambda self, other: combine(float(self), other),
        lambda self, other: combine(other, float(self)),
    )


class Score:
    """One metric of one result.

    Not a float subclass, because under --early-stop its value is not known yet. Any use as a
    number scores the remaining items, so a number is never partial.
    """

    is_pooled = False

    def __init__(
        self, result: Outcomes, metric: Metric, on_comparison: OnComparison | None = None
    ) -> None:
        self.result = result
        self.metric = metric
        self.on_comparison = on_comparison

    @property
    def title(self) -> str:
        name = self.metric.name
        return self.result.title if name == VALUE else f"{self.result.title} {name}"

    @property
    def parts(self) -> list[Score]:
        """The scores that were pooled to make it, or else itself."""
        return [self]

    @property
    def repeats(self) -> int:
        """The most times that it holds one benchmark's items, as a pool does under each prompt."""
        return max(Counter(part.result.setup.benchmark for part in self.parts).values())

    @property
    def items(self) -> pd.DataFrame:
        return self.result.items

    @property
    def n(self) -> int:
        return self.result.total

    @property
    def interval(self) -> Interval:
        """The 95% interval."""
        self.result.advance(1.0)
        estimate = self.so_far
        return Interval(estimate.low, estimate.high)

    @property
    def standard_error(self) -> float:
        self.result.advance(1.0)
        return standard_error(self.sample.as_mean, self.result.clusters)

    @property
    def chance(self) -> float | None:
        self.result.advance(1.0)
        return self.so_far.chance

    @property
    def so_far(self) -> Estimate:
        """The figures on the items scored up to now."""
        return self.result.estimate(self.metric)

    @property
    def sample(self) -> Sample:
        """The numbers of the items scored up to now."""
        return self.metric.sample(self.result.scored)

    def worst_items(self, count: int = 3) -> list[str]:
        """A line for each."""
        metric, values = self.metric, self.sample.by_item
        best = metric.high if metric.higher_is_better else metric.low
        worst = np.argsort(metric.sign * values, kind="stable")[:count]
        if metric.is_fraction:
            return [f"Missed {item}" for item in self.result.describe(worst[values[worst] != best])]
        figures = [metric.amount(value) for value in values[worst]]
        return [f"Worst: {item}" for item in self.result.describe(worst, figures)]

    def within(self, categories: Collection[str], label: str) -> Score:
        """The same score on only these categories, as a sample of the whole."""
        rows = self.items
        rows = rows[rows.category.isin(categories)].reset_index(drop=True)
        if rows.empty or self.metric.from_all_items:
            raise EvalkitError(f"{self.title} has no value on {label} alone. Is --limit too low?")
        setup = self.result.setup
        fingerprints = setup.fingerprints | {"items": label}
        part = Outcomes(replace(setup, fingerprints=fingerprints, sampled=True), rows)
        part.label = label
        return Score(part, self.metric)

    def __float__(self) -> float:
        self.result.advance(1.0)
        return self.sample.score

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        return np.array(float(self), dtype=dtype)

    def __repr__(self) -> str:
        return printable(f"<{self.title} {self.so_far}>")

    def __str__(self) -> str:
        return str(float(self))

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __bool__(self) -> bool:
        return bool(float(self))

    def __int__(self) -> int:
        return int(float(self))

    def __abs__(self) -> float:
        return abs(float(self))

    def __neg__(self) -> float:
        return -float(self)

    def __hash__(self) -> int:
        return hash(float(self))

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow)


Real.register(Score)
