"""The public benchmarks whose answers are generated."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from evalkit.data.problem import Problem, Style
from evalkit.data.rows import Row

_BOXED = r"Please reason step by step, and put your final answer within \boxed{}."
_GSM8K = Style("number", _BOXED, shots=5)
_MATH = replace(_GSM8K, grader="math", max_new_tokens=2048)
_AIME = replace(_MATH, max_new_tokens=4096)
STARTER_SUMS = Style("number", "Give the result in one sentence.", shots=3, max_new_tokens=96)


@dataclass(frozen=True)
class PublicProblems:
    hub_id: str
    config: str | None
    problem: Callable[[Row], Problem]
    scored: str
    # The split of its examples. With none, they are ours.
    examples: str | None = None


def worked_examples(subject: str) -> list[Problem]:
    """Model-written, for `maths` and for `choices`, whose sets have none to spare."""
    lines = Path(__file__).with_name(f"worked_{subject}.jsonl").read_text("utf-8").splitlines()
    return [Problem(**json.loads(line)) for line in lines]


def _gsm8k(row: Row) -> Problem:
    steps, answer = row.text("answer").split("\n#### ")
    # These are notes for a calculator, which a model would learn to copy.
    steps = re.sub("<<.*?>>", "", steps)
    solution = f"{steps}\nThe answer is \\boxed{{{answer}}}."
    return Problem(row.text("question"), answer, solution=solution, style=_GSM8K)


def _maths(style: Style, id: str, row: Row) -> Problem:
    problem, answer = row.text("problem"), row.text("answer")
    if not problem or not answer:
        raise row.error("the problem or its answer is missing")
    return Problem(problem, answer, style=style, id=row.text(id), category=row.text("subject"))


PUBLIC_PROBLEMS = {
    "gsm8k": PublicProblems("openai/gsm8k", "main", _gsm8k, "test", examples="train"),
    "math500": PublicProblems(
        "HuggingFaceH4/MATH-500", None, partial(_maths, _MATH, "uniqueid"), "test"
    ),
    "aime24": PublicProblems("Maxwell-Jia/AIME_2024", None, partial(_maths, _AIME, "id"), "train"),
    "aime25": PublicProblems("math-ai/aime25", None, partial(_maths, _AIME, "id"), "test"),
}
