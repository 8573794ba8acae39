"""Plain `assert score >= 0.45`: telling it from other comparisons, and explaining it."""

import ast
import dis
import inspect
import linecache
from dataclasses import dataclass, replace
from functools import cache
from itertools import dropwhile, islice
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import TYPE_CHECKING

from evalkit.text import printable

if TYPE_CHECKING:
    from evalkit.gates.verdict import Verdict
    from evalkit.results.score import Score

# Enough for a comparison made in a generator or a helper that an assert calls.
_FRAMES_SEARCHED = 8


@dataclass(frozen=True)
class Assert:
    file: str
    lines: range
    source: str


@dataclass(frozen=True)
class Asserted:
    statement: Assert
    score: Score
    outcome: bool
    # Whether the outcome bounds the score on its bad side.
    guards: bool


def running_assert() -> Assert | None:
    """The assert statement being evaluated, if any, where a comparison is written out.

    One in an `if` gates nothing, and neither does one that `max` or `sorted` makes.
    """
    stack = dropwhile(
        lambda entry: _package(entry[0]) == "evalkit", walk_stack(inspect.currentframe())
    )
    frames = list(islice(stack, _FRAMES_SEARCHED))
    comparer = frames[0][0]
    if dis.opname[comparer.f_code.co_code[comparer.f_lasti]] != "COMPARE_OP":
        return None
    for frame, line in frames:
        if _package(frame) == "pluggy":
            break
        for statement in _asserts_in(frame.f_code.co_filename):
            if line in statement.lines:
                return statement
    return None


def verdicts(asserted: list[Asserted], error: BaseException | None) -> list[tuple[Score, Verdict]]:
    """An assert held unless the test failed on it, and then its last comparison is to blame."""
    from evalkit.gates.verdict import Verdict

    trace = walk_tb(error.__traceback__) if isinstance(error, AssertionError) else ()
    places = [(frame.f_code.co_filename, line) for frame, line in trace]
    last = asserted[-1]
    broke = any(
        file == last.statement.file and line in last.statement.lines for file, line in places
    )
    found = []
    for check in asserted:
        failed = broke and (check.statement, check.outcome) == (last.statement, last.outcome)
        score, source = check.score, check.statement.source
        verdict = replace(Verdict.on(score, "passed"), assertion=source, by="assert")
        if failed:
            lines = [f"{score.title} is {score.so_far}: {source}", *score.worst_items()]
            verdict = replace(verdict, status="failed", explanation=lines)
        if failed or check.guards:
            found.append((score, verdict))
    return found


def explain(operator: str, left: object, right: object, score: Score) -> list[str]:
    """The verdict comes first, because pytest keeps only eight lines."""
    from evalkit.results.score import Score

    sides = [_shown(side) if isinstance(side, Score) else repr(side) for side in (left, right)]
    lines = [
        f"{sides[0]} {operator} {sides[1]} is false for {score.title}",
        f"{score.title} is {score.so_far}",
        *score.worst_items(),
    ]
    return list(map(printable, lines))


def _package(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _only_tests_for_none(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ops=[ast.IsNot()], comparators=[ast.Constant(None)]):
            return True
    return False


def _shown(score: Score) -> str:
    return f"{score:.4f}" if score.metric.is_fraction else f"{score:.6g}"


@cache
def _asserts_in(file: str) -> list[Assert]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return []
    return [
        Assert(
            file, range(node.lineno, (node.end_lineno or 0) + 1), f"assert {ast.unparse(node.test)}"
        )
        for node in ast.walk(tree)
        if isinstance(node, ast.Assert) and not _only_tests_for_none(node.test)
    ]
