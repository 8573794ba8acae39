"""From what a user names or passes to a grader."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from evalkit.backends.opening import ModelSource, acts_as_a_model, open_model
from evalkit.data.problem import Problem
from evalkit.errors import EvalkitError, unknown
from evalkit.graders.base import Grader
from evalkit.graders.exact import Exact
from evalkit.graders.functions import Function, GradingFunction
from evalkit.graders.json_values import Json, SchemaSource
from evalkit.graders.judge import Judge
from evalkit.graders.letters import Letter
from evalkit.graders.maths import Maths
from evalkit.graders.numbers import Number
from evalkit.settings import Settings

type GraderSource = str | ModelSource | GradingFunction
_PLAIN: dict[str, Callable[[], Grader]] = {
    "number": Number,
    "math": Maths,
    "letter": Letter,
    "exact": Exact,
}
GRADERS = (*_PLAIN, "json")
_OTHERS = ", a model as judge, or a function of (response, item)"


class Grading(NamedTuple):
    """Each is for one kind of grader."""

    rubric: str | None = None
    schema: SchemaSource | None = None
    version: str | None = None


def open_grader(source: GraderSource, how: Grading, settings: Settings) -> Grader:
    grader = _opened(source, how, settings)
    for setting, kind, name in (
        ("rubric", Judge, "a model as judge"),
        ("schema", Json, 'grader="json"'),
        ("version", Function, "a function"),
    ):
        if getattr(how, setting) is not None and not isinstance(grader, kind):
            raise EvalkitError(f"{setting}= is for {name}.")
    return grader


def default_grader(problems: Sequence[Problem], name: str) -> str:
    if len(graders := {problem.style.grader for problem in problems}) == 1 and None not in graders:
        return cast(str, graders.pop())
    raise EvalkitError(f"Say how to grade {name}, with grader=: {', '.join(GRADERS)}{_OTHERS}.")


def _opened(source: GraderSource, how: Grading, settings: Settings) -> Grader:
    if isinstance(source, str):
        if source == "json":
            return Json(how.schema)
        if source in _PLAIN:
            return _PLAIN[source]()
        if "/" not in source and not os.path.isdir(source):  # noqa: PTH112
            raise unknown("grader", source, GRADERS, _OTHERS)
    if callable(source) and not acts_as_a_model(source):
        return Function(source, how.version)
    return Judge(open_model(cast(ModelSource, source), settings), how.rubric)
