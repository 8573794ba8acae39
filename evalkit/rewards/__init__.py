"""Reward models of every kind."""

import os
import pkgutil
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from evalkit import context
from evalkit.errors import EvalkitError, first_line, unknown
from evalkit.models.runner import Runner
from evalkit.rewards.base import RewardModel
from evalkit.rewards.functions import function_model
from evalkit.rewards.heads import Weights, head_model
from evalkit.rewards.implicit import Implicit
from evalkit.rewards.pairwise import LetterJudge

KINDS = ("bradley_terry", "pairwise", "absolute", "hybrid", "implicit", "function")


def load_reward_model(
    source: Any,
    kind: str | None = None,
    device: Any = None,
    dtype: Any = None,
    cache: bool = True,
    *,
    reference: Any = None,
    template: str | os.PathLike[str] | None = None,
    attributes: Sequence[str] | None = None,
    weights: Weights | None = None,
    truncate: bool | None = None,
    tokenizer: Any = None,
    trust_remote_code: bool = False,
    replicas: int = 0,
) -> RewardModel:
    """Load a Hub id, a folder, an adapter, a model in memory or a Python function.

    With no `kind`, the other arguments and the model's head decide it.
    """
    if isinstance(source, RewardModel):
        return source
    is_rlhflow = isinstance(source, str) and "pair-preference-model" in source
    kind = _kind(kind, reference, template, attributes or weights, is_rlhflow)
    if kind == "function" and isinstance(source, str):
        source = _imported(source)
    if callable(source) and not hasattr(source, "config"):
        return function_model(source, kind)

    truncate = context.current().truncate if truncate is None else truncate
    runner = partial(
        Runner,
        device=device,
        dtype=dtype,
        cache=cache,
        tokenizer=tokenizer,
        trust_remote_code=trust_remote_code,
        replicas=replicas,
    )
    if kind not in ("pairwise", "implicit"):
        return head_model(runner(source, "classifier"), kind, attributes, weights, truncate)
    model = source if isinstance(source, Runner) else runner(source, "language")
    if kind == "pairwise":
        return LetterJudge(model, template or ("rlhflow" if is_rlhflow else "general"), truncate)
    return Implicit(model, runner(reference, "language", tokens_of=model), truncate)


def _kind(
    kind: str | None, reference: object, template: object, declared: object, is_rlhflow: bool
) -> str | None:
    if kind is None and (reference is not None or template or is_rlhflow):
        kind = "pairwise" if reference is None else "implicit"
    kind = kind and re.sub(r"[- ]", "_", kind.lower())
    if kind and kind not in KINDS:
        raise unknown("kind of reward model", kind, KINDS)
    if (reference is not None) != (kind == "implicit"):
        raise EvalkitError(
            "An implicit reward, and no other kind, takes the model that the policy was trained "
            "from: --reward-reference (reference=)."
        )
    if (template and kind != "pairwise") or (declared and kind in ("pairwise", "implicit")):
        raise EvalkitError("A template is for the pairwise kind, and attributes are for a head.")
    return kind


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise EvalkitError(
            f"Cannot import the reward function {name}: {first_line(error)}. Write it as "
            "package.module:function."
        ) from error
