"""Rewards written in Python. They are never cached, since code can change in unseen ways."""

import inspect
import math
from annotationlib import Format
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Real
from types import FunctionType
from typing import ClassVar

import numpy as np

from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.identity.fingerprint import combined, fingerprint, name_of
from evalkit.identity.models import ModelInfo
from evalkit.rewards.base import Flags, Pair, Response, RewardModel, Rewards
from evalkit.rewards.pairwise import Pairwise
from evalkit.stats.intervals import Values

# `f(prompt, response)`, or for a pairwise judge `f(prompt, a, b)`.
type RewardFunction = Callable[..., object]


class _Coded(RewardModel):
    arguments: ClassVar[tuple[str, ...]]

    def __init__(self, function: RewardFunction, version: str | None) -> None:
        super().__init__([], None, truncate=False)
        self._function = function
        self._version = version
        try:
            inspect.signature(function, annotation_format=Format.STRING).bind(*self.arguments)
        except TypeError:
            wanted = ", ".join(self.arguments)
            raise EvalkitError(f"This reward function must take {wanted}.") from None

    @property
    def info(self) -> ModelInfo:
        code = fingerprint(self._function, version=self._version)
        name = name_of(self._function)
        return ModelInfo(name, combined([code], self.kind), v1_digest=self._v1_digest())

    def _v1_digest(self) -> str | None:
        """Version 1 hashed the source alone, which tells no two partials or closures apart."""
        if isinstance(self._function, FunctionType) and not self._function.__closure__:
            with suppress(OSError):
                return digest(self.kind, inspect.getsource(self._function))
        return None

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
    arguments = ("prompt", "response")

    def rewards(self, responses: Sequence[Response], fresh: bool = False) -> Rewards:
        largest = math.nextafter(math.inf, 0)
        return Rewards(self._values(responses, -largest, largest), np.zeros(len(responses), bool))


class AbsoluteFunction(Function):
    kind = "absolute"
    is_absolute = True


class PairwiseFunction(_Coded, Pairwise):
    arguments = ("prompt", "a", "b")

    def first_wins(self, pairs: Sequence[Pair], fresh: bool) -> tuple[Values, Flags]:
        return self._values(pairs, 0, 1), np.zeros(len(pairs), bool)


def function_model(function: RewardFunction, kind: str | None, version: str | None) -> RewardModel:
    kinds = {"function": Function, "absolute": AbsoluteFunction, "pairwise": PairwiseFunction}
    if (kind or "function") not in kinds:
        raise EvalkitError(f"A Python function can be of kind {', '.join(kinds)}, not {kind}.")
    return kinds[kind or "function"](function, version)
