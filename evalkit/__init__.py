"""Benchmarks, reward-model checks and regression gates for language models.

This module loads in every pytest run, so each name is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evalkit.errors import EvalkitError as EvalkitError

if TYPE_CHECKING:
    from evalkit.data.benchmarks import load_benchmark as load_benchmark
    from evalkit.data.items import Item as Item
    from evalkit.data.preferences import load_preferences as load_preferences
    from evalkit.gates.comparison import compare as compare
    from evalkit.models.model import load_model as load_model
    from evalkit.prompts import load_prompt as load_prompt
    from evalkit.rewards import load_reward_model as load_reward_model
    from evalkit.runs.files import load_results as load_results
    from evalkit.scores.choices import evaluate as evaluate
    from evalkit.scores.duel import head_to_head as head_to_head
    from evalkit.scores.pooled import overall as overall
    from evalkit.scores.pooled import pool as pool
    from evalkit.scores.preferences import evaluate_reward as evaluate_reward
    from evalkit.scores.reward_checks import check_consistency as check_consistency
    from evalkit.scores.reward_checks import check_length_bias as check_length_bias
    from evalkit.scores.reward_checks import check_position_bias as check_position_bias
    from evalkit.scores.reward_checks import check_ratings as check_ratings
    from evalkit.scores.score import Score as Score

_HOMES = {
    "Item": "data.items",
    "Score": "scores.score",
    "check_consistency": "scores.reward_checks",
    "check_length_bias": "scores.reward_checks",
    "check_position_bias": "scores.reward_checks",
    "check_ratings": "scores.reward_checks",
    "compare": "gates.comparison",
    "evaluate": "scores.choices",
    "evaluate_reward": "scores.preferences",
    "head_to_head": "scores.duel",
    "load_benchmark": "data.benchmarks",
    "load_model": "models.model",
    "load_preferences": "data.preferences",
    "load_prompt": "prompts",
    "load_results": "runs.files",
    "load_reward_model": "rewards",
    "overall": "scores.pooled",
    "pool": "scores.pooled",
}
__all__ = ["EvalkitError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evalkit' has no attribute {name!r}")
    return getattr(import_module(f"evalkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
