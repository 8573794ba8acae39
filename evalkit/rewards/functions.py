"""Rewards written in Python. They are never cached, since code can change in unseen ways."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.provenance import ModelInfo
from evalkit.rewards.base import Flags, Pair, Response, RewardModel, Rewards
from evalkit.rewards.pairwise import Pairwise
from evalkit.stats.intervals import Values


class _Coded(RewardModel):
    def __init__(self, function: Callable[..., Any], arguments: Sequence[str]) -> None:
        super().__init__([], None, truncate=False)
        self._function = function
        try:
            inspect.signature(function).bind(*arguments)
        except TypeError:
            raise EvalkitError(f"This reward function must take {', '.join(arguments)}.") from None

    @property
    def info(self) -> ModelInfo:
        name = code = getattr(self._function, "__qualname__", type(self._function).__name__)
        with suppress(OSError, TypeError):
            code = inspect.getsource(self._function)
        return ModelInfo(name, digest(self.kind, code))

    def _values(self, rows: Sequence[Pair | Response], low: float, high: float) -> Values:
        values = []
        for *arguments, name in rows:
            value = self._function(*arguments)
            if not (isinstance(value, Real | np.bool_) and low <= float(value) <= high):
                wanted = "a probability" if low == 0 else "a finite number"
                raise EvalkitError(f"{name}: the reward function gave {value!r}, not {wanted}.")
            values.append(float(value))
        return np.array(values)


class Function(_Coded):
    kind = "function"

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, ["prompt", "response"])

    def rewards(self, responses: Sequence[Response], fresh: bool = False) -> Rewards:
        largest = math.nextafter(math.inf, 0)
        return Rewards(self._values(responses, -largest, largest), np.zeros(len(responses), bool))


class AbsoluteFunction(Function):
    kind = "absolute"
    is_absolute = True


class PairwiseFunction(_Coded, Pairwise):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, ["prompt", "a", "b"])

    def first_wins(self, pairs: Sequence[Pair], fresh: bool) -> tuple[Values, Flags]:
        return self._values(pairs, 0, 1), np.zeros(len(pairs), bool)


def function_model(function: Callable[..., Any], kind: str | None) -> RewardModel:
    kinds = {"function": Function, "absolute": AbsoluteFunction, "pairwise": PairwiseFunction}
    if (kind or "function") not in kinds:
        raise EvalkitError(f"A Python function can be of kind {', '.join(kinds)}, not {kind}.")
    return kinds[kind or "function"](function)
