"""A fraction that behaves like a float and knows where it came from."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from evalkit import context
from evalkit.stats.intervals import Interval, cluster_codes, fraction_interval, standard_error

if TYPE_CHECKING:
    import pandas as pd

    from evalkit.scores.result import Result


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    n: int
    total: int
    chance: float | None

    @property
    def partial(self) -> bool:
        return self.n < self.total

    @property
    def count(self) -> str:
        return f"{self.n:,} of {self.total:,}, partial" if self.partial else f"{self.n:,}"

    def __str__(self) -> str:
        return (
            f"{self.value:.2%} (95% interval {self.low:.1%} to {self.high:.1%}, n = {self.count})"
        )


def _comparison(compare: Callable[[float, float], bool]) -> Callable[[Score, Any], bool]:
    def method(self: Score, other: Any) -> bool:
        outcome = compare(float(self), float(other) if isinstance(other, Score) else other)
        context.current().on_comparison(self, bool(outcome))
        return outcome

    return method


def _arithmetic(combine: Callable[[float, float], float]) -> tuple[Any, Any]:
    return (
        lambda self, other: combine(float(self), other),
        lambda self, other: combine(other, float(self)),
    )


class Score:
    """The mean of one column of a result.

    Not a float subclass, because under --early-stop its value is not known yet. Any use as a
    number scores the remaining items, so a number is never partial.
    """

    def __init__(self, result: Result, metric: str) -> None:
        self.result = result
        self.metric = metric

    @property
    def title(self) -> str:
        return f"{self.result.setup.title} {self.metric}"

    @property
    def items(self) -> pd.DataFrame:
        return self.result.items

    @property
    def n(self) -> int:
        return len(self.result.plan)

    @property
    def interval(self) -> Interval:
        """The 95% interval."""
        self.result.advance(1.0)
        estimate = self.so_far
        return Interval(estimate.low, estimate.high)

    @property
    def standard_error(self) -> float:
        rows = self.items
        return standard_error(rows[self.metric].to_numpy(float), cluster_codes(rows.cluster))

    @property
    def chance(self) -> float | None:
        self.result.advance(1.0)
        return self.so_far.chance

    @property
    def so_far(self) -> Estimate:
        """The figures on the items scored up to now."""
        rows = self.result.scored
        values = rows[self.metric].to_numpy(float)
        interval = fraction_interval(values, cluster_codes(rows.cluster))
        chance = float(rows.chance.mean()) if "chance" in rows else None
        return Estimate(float(values.mean()), *interval, len(rows), self.n, chance)

    def missed(self, count: int = 3) -> list[str]:
        rows = self.result.scored
        worst = rows[rows[self.metric] < 1].nsmallest(count, self.metric)
        return [self.result.describe(row) for row in worst.itertuples()]

    def __float__(self) -> float:
        self.result.advance(1.0)
        return float(self.result.scored[self.metric].to_numpy(float).mean())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(float(self), dtype=dtype)

    def __repr__(self) -> str:
        return f"<{self.title} {self.so_far}>"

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
