"""Benchmarks, reward-model checks and regression gates for language models.

This module loads in every pytest run, so each name is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from evalkit.errors import EvalkitError as EvalkitError

if TYPE_CHECKING:
    from evalkit.api.answering import evaluate_answers as evaluate_answers
    from evalkit.api.checking import check_consistency as check_consistency
    from evalkit.api.checking import check_length_bias as check_length_bias
    from evalkit.api.checking import check_position_bias as check_position_bias
    from evalkit.api.checking import check_ratings as check_ratings
    from evalkit.api.comparing import compare as compare
    from evalkit.api.lm_eval import as_lm_eval as as_lm_eval
    from evalkit.api.loading import load_benchmark as load_benchmark
    from evalkit.api.loading import load_model as load_model
    from evalkit.api.loading import load_preferences as load_preferences
    from evalkit.api.loading import load_problems as load_problems
    from evalkit.api.loading import load_prompt as load_prompt
    from evalkit.api.loading import load_reward_model as load_reward_model
    from evalkit.api.measuring import evaluate as evaluate
    from evalkit.api.measuring import evaluate_reward as evaluate_reward
    from evalkit.api.measuring import head_to_head as head_to_head
    from evalkit.api.measuring import record as record
    from evalkit.api.measuring import run_task as run_task
    from evalkit.api.reading import divergence as divergence
    from evalkit.api.reading import perplexity as perplexity
    from evalkit.backends.protocol import Generate as Generate
    from evalkit.backends.protocol import Loglikelihood as Loglikelihood
    from evalkit.data.items import Item as Item
    from evalkit.results.metric import Metric as Metric
    from evalkit.results.pool import overall as overall
    from evalkit.results.pool import pool as pool
    from evalkit.results.score import Score as Score
    from evalkit.runs.files import load_results as load_results
    from evalkit.tasks.task import Task as Task
    from evalkit.train.callback import EvalCallback as EvalCallback

_HOMES = {
    "EvalCallback": "train.callback",
    "Generate": "backends.protocol",
    "Item": "data.items",
    "Loglikelihood": "backends.protocol",
    "Metric": "results.metric",
    "Score": "results.score",
    "Task": "tasks.task",
    "as_lm_eval": "api.lm_eval",
    "check_consistency": "api.checking",
    "check_length_bias": "api.checking",
    "check_position_bias": "api.checking",
    "check_ratings": "api.checking",
    "compare": "api.comparing",
    "divergence": "api.reading",
    "evaluate": "api.measuring",
    "evaluate_answers": "api.answering",
    "evaluate_reward": "api.measuring",
    "head_to_head": "api.measuring",
    "load_benchmark": "api.loading",
    "load_model": "api.loading",
    "load_preferences": "api.loading",
    "load_problems": "api.loading",
    "load_prompt": "api.loading",
    "load_results": "runs.files",
    "load_reward_model": "api.loading",
    "overall": "results.pool",
    "perplexity": "api.reading",
    "pool": "results.pool",
    "record": "api.measuring",
    "run_task": "api.measuring",
}
__all__ = ["EvalkitError", *_HOMES]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'evalkit' has no attribute {name!r}")
    return getattr(import_module(f"evalkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
