"""A grader written in Python."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from numbers import Real
from typing import Any

from evalkit.data.problem import Problem
from evalkit.data.rows import column_key
from evalkit.errors import EvalkitError, naming
from evalkit.graders.base import Grader, Mark
from evalkit.identity.fingerprint import fingerprint


class GradedItem:
    """`.prompt`, `.answer` and the row's other columns, as attributes or by key."""

    def __init__(self, problem: Problem) -> None:
        labels = {"id": problem.id, "category": problem.category}
        own = {"prompt": problem.prompt, "answer": problem.answer}
        # A copy, so that a grader that changes it changes no other sample's mark.
        self._cells = deepcopy({**labels, **problem.columns, **own})

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"the item has no column {name}, only {', '.join(self._cells)}")
        return self._cells[column_key(name)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self._cells

    def get(self, name: str, default: object = None) -> Any:
        return self._cells.get(column_key(name), default)


type GradingFunction = Callable[[str, GradedItem], object]


class Function(Grader):
    name = "function"
    columns = None

    def __init__(self, function: GradingFunction, version: str | None) -> None:
        try:
            inspect.signature(function, annotation_format=Format.STRING).bind("response", "item")
        except TypeError, ValueError:
            raise EvalkitError("A grading function must take (response, item).") from None
        self._function = function
        self._fingerprint = fingerprint(function, version=version)

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    def mark_all(self, answers: Sequence[tuple[str, Problem]]) -> list[Mark]:
        return [self._mark(text, problem) for text, problem in answers]

    def _mark(self, text: str, problem: Problem) -> Mark:
        given = naming(
            f"{problem.name}: the grader", partial(self._function, text, GradedItem(problem))
        )
        value = given.tolist() if hasattr(given, "tolist") else given
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise EvalkitError(
                f"{problem.name}: the grader gave {given!r:.60}. It must return True or False, or "
                "a number from 0 to 1."
            )
        return Mark(float(value))
