"""What a score means, and how it is written."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.errors import EvalkitError
from evalkit.stats.intervals import Values
from evalkit.stats.sample import Sample

type Bounds = tuple[float | None, float | None] | None
# The only metric of a result that is one number an item. Titles leave this name out.
VALUE = "value"
# A baseline keeps this much of each value, so a smaller change is none.
_FRACTION_DECIMALS = 4
_OTHER_DIGITS = 7


@dataclass(frozen=True)
class Metric:
    """The mean of the column `name`, or with `per`, its sum over that column's sum."""

    name: str
    higher_is_better: bool = True
    # None, for both or for either, is unbounded.
    bounds: Bounds = (0, 1)
    unit: str = ""
    per: str | None = None
    # A fit or a weighting, whose rows are each item's influence on it and exist only at the end.
    from_all_items: bool = False
    # What it is counted in, where that depends on the model.
    basis: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not isinstance(self.unit, str):
            raise EvalkitError("A metric's name and unit are text, and it must have a name.")
        if not isinstance(self.higher_is_better, bool):
            raise EvalkitError(f"higher_is_better is True or False, not {self.higher_is_better!r}.")
        object.__setattr__(self, "bounds", _checked(self.bounds))

    @property
    def low(self) -> float:
        return -math.inf if not self.bounds or self.bounds[0] is None else self.bounds[0]

    @property
    def high(self) -> float:
        return math.inf if not self.bounds or self.bounds[1] is None else self.bounds[1]

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def sign(self) -> int:
        """Turns a change into a gain."""
        return 1 if self.higher_is_better else -1

    @property
    def is_fraction(self) -> bool:
        """Shown in %, with changes in points."""
        return self.bounds == (0, 1) and not self.unit

    @property
    def columns(self) -> list[str]:
        return [self.name, self.per] if self.per else [self.name]

    @property
    def meaning(self) -> str:
        """Scores compare only if this is the same."""
        better = "higher" if self.higher_is_better else "lower"
        unit = f" in {self.unit}" if self.unit else ""
        unit += f" over {self.basis}," if self.basis else ""
        return f"a {'ratio' if self.per else 'mean'}{unit} where {better} is better"

    def sample(self, rows: pd.DataFrame, prefix: str = "") -> Sample:
        return Sample(*(rows[prefix + column].to_numpy(float) for column in self.columns))

    def stored(self, values: Values) -> list[float]:
        """As a baseline keeps them."""
        if self._is_coarse:
            return [round(value, _FRACTION_DECIMALS) + 0.0 for value in values.tolist()]
        return [float(f"{value:.{_OTHER_DIGITS}g}") + 0.0 for value in values.tolist()]

    def is_unchanged(self, now: Values, stored: Values) -> NDArray[np.bool_]:
        if self._is_coarse:
            return np.abs(now - stored) < 10.0**-_FRACTION_DECIMALS
        return np.abs(now - stored) < np.abs(stored) * 10.0 ** (1 - _OTHER_DIGITS)

    @property
    def _is_coarse(self) -> bool:
        return self.is_fraction and not self.per

    def number(self, value: float, *, brief: bool = False, signed: bool = False) -> str:
        """Bare, for a table that states the unit."""
        sign = "+" if signed else ""
        if self.is_fraction:
            return f"{value * 100:{sign}.{1 if brief else 2}f}"
        if abs(value) >= 1000:
            return f"{value:{sign},.0f}"
        return f"{value + 0.0:{sign}.4g}"

    def ends(
        self, low: float, high: float, *, signed: bool = False, decimals: int = 1
    ) -> tuple[str, str]:
        """Of an interval, with as many more digits as it takes to tell them apart."""
        sign = "+" if signed else ""
        for more in range(8):
            if self.is_fraction:
                texts = [f"{end * 100:{sign}.{decimals + more}f}" for end in (low, high)]
            elif more:
                texts = [f"{end:{sign},.{4 + more}g}" for end in (low, high)]
            else:
                texts = [self.number(end, signed=signed) for end in (low, high)]
            if len({float(text.replace(",", "")) for text in texts}) == 2:
                break
        return texts[0], texts[1]

    def with_unit(self, number: str) -> str:
        return f"{number}%" if self.is_fraction else f"{number} {self.unit}".rstrip()

    def amount(self, value: float) -> str:
        return self.with_unit(self.number(value))

    def distance(self, value: float, *, brief: bool = False) -> str:
        """The size of a change."""
        if self.is_fraction:
            return f"{self.number(value, brief=brief)} points"
        return self.amount(value)

    @property
    def caption(self) -> str:
        """What to say beside its bare numbers, such as "s, lower is better"."""
        notes = [
            "%" if self.is_fraction else self.unit,
            "" if self.higher_is_better else "lower is better",
        ]
        return ", ".join(filter(None, notes))

    def check_limit(self, what: str, value: object) -> float:
        """A floor or a ceiling, in the score's own unit."""
        if is_number(value) and self.low <= (limit := float(value)) <= self.high:  # type: ignore[arg-type]
            return limit
        if self.is_fraction:
            raise EvalkitError(f"{what} = {value!r} is not a fraction from 0 to 1. 45% is 0.45.")
        within = f" from {self.low:g} to {self.high:g}" if self.bounds else ""
        raise EvalkitError(f"{what} = {value!r} is not a finite number{within}.")


def is_number(value: object) -> bool:
    """A setting's value. True is no number here."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _checked(bounds: object) -> Bounds:
    if bounds is None:
        return None
    if isinstance(bounds, list | tuple) and len(bounds) == 2:
        low, high = (
            None if end == endless else end
            for end, endless in zip(bounds, (-math.inf, math.inf), strict=True)
        )
        if low is None and high is None:
            return None
        given = [end for end in (low, high) if end is not None]
        if all(map(is_number, given)) and (len(given) == 1 or given[0] < given[1]):
            return (None if low is None else float(low), None if high is None else float(high))
    raise EvalkitError(f"bounds is (lowest, highest) or None, not {bounds!r}.")
