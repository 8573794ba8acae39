"""lm-eval's tasks. It builds the requests and grades them, and evalkit's backends answer them.

lm-eval is imported only when one of its tasks is asked for.
"""

from importlib.util import find_spec
from typing import TypeGuard

from evalkit.errors import EvalkitError

LM_EVAL = "lm_eval"
# What the prompt of such a task is called in results.
OWN_PROMPT = "own"
# What it is marked with where the tasks of a group differ in their examples.
MIXED_SHOTS = "+mixedshot"


def is_lm_eval(benchmark: object) -> TypeGuard[str]:
    return isinstance(benchmark, str) and benchmark.startswith(f"{LM_EVAL}:")


def task_name(benchmark: str) -> str:
    """Or the path of its file."""
    return benchmark.removeprefix(f"{LM_EVAL}:")


def check_installed() -> None:
    if not find_spec(LM_EVAL):
        raise EvalkitError("This needs lm-eval. Install evalkit with its `lm-eval` extra.")
