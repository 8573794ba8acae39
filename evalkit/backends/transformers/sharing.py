"""How a model can share its prompts. Each way is tried against plain passes when it loads."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal
from unittest.mock import patch

import numpy as np
import torch

from evalkit.backends.tokens import Tokens
from evalkit.backends.transformers import copying, padding, plain, shared
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.kernels import KNOWN_FAMILIES, Scored, is_stock

# Through the prefix tree, on copies of the model's cache, or not at all.
type Way = Literal["tree", "copies", "none"]
type Compute = Callable[[Any, Sequence[Tokens], Budget], Iterator[dict[int, Any]]]

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "attention"}
# Not chunked attention: Llama 4 scales its queries by their place in the cache, padding included.
_PADDABLE_LAYERS = _ATTENTION_LAYERS | {"linear_attention", "conv", "mamba"}
# Settings that take effect only on long inputs, and the length at which they do in the trial.
_REACHES = re.compile(
    r"(sliding|attention|local)_window(_size)?|attention_chunk_size|floor_scale|index_topk"
)
_SHORT_REACH = 5
# In tokens: few enough that one pass must take over from another.
_TRIAL_PASS = 34
# What a request can differ by. In sixteen bits or fewer, rounding alone comes near the second, so
# the families that our tests hold in float32 are only checked for a gross fault.
_ROUNDING, _COARSE_ROUNDING, _GROSS_FAULT = 1e-3, 0.4, 2.0


def way_to_share(model: Any, is_classifier: bool, budget: Budget) -> Way:
    # Remote code and subclasses can have long-range behaviour that no short trial would show.
    if not is_stock(model):
        return "none"
    requests = _trial(model, is_classifier)
    ways: dict[Way, Compute] = {}
    if _only_attends(model):
        ways["tree"] = shared.head_outputs if is_classifier else shared.log_likelihoods
    if not is_classifier and _carries_its_state(model, requests[0]):
        ways["copies"] = copying.log_likelihoods
    if not ways:
        return "none"
    one_by_one = plain.head_outputs if is_classifier else plain.log_likelihoods
    agreeing = _trial_against(one_by_one, model, requests, budget)
    return next((way for way, compute in ways.items() if agreeing(compute)), "none")


def can_pad(model: Any, budget: Budget) -> bool:
    """Whether a model that shares by copies also generates rightly after padding."""
    if not _layer_types(model) <= _PADDABLE_LAYERS:
        return False
    agreeing = _trial_against(plain.log_likelihoods, model, _trial(model, False), budget)
    return agreeing(padding.log_likelihoods)


def _trial_against(
    one_by_one: Compute, model: Any, requests: list[Tokens], budget: Budget
) -> Callable[[Compute], bool]:
    tolerance = _tolerance(model)
    # Short windows show whether a way respects them, and can hide that it has lost the context.
    variants = [[], reaches] if (reaches := _reaches(model)) else [[]]

    def values(compute: Compute, shortened: list[tuple[object, str]]) -> np.ndarray | None:
        with ExitStack() as patches:
            for holder, name in shortened:
                patches.enter_context(patch.object(holder, name, _SHORT_REACH))
            # A copy, so that a way that fails does not shrink the budget.
            return _values(compute, model, requests, replace(budget, tokens=_TRIAL_PASS))

    expected = [(own, values(one_by_one, own)) for own in variants]
    return lambda compute: all(
        _agree(values(compute, own), right, tolerance) for own, right in expected
    )


def _tolerance(model: Any) -> float:
    if model.dtype == torch.float32 and not getattr(model, "is_quantized", False):
        return _ROUNDING
    return _GROSS_FAULT if model.config.model_type in KNOWN_FAMILIES else _COARSE_ROUNDING


def _carries_its_state(model: Any, request: Tokens) -> bool:
    """Mamba starts afresh when it is fed several tokens, which rounding could hide."""
    if _only_attends(model):
        return True
    try:
        past = copying.Past(model).extended([request.context], len(request.context))
        (cache,) = (past.cache or {}).values()
        kept = (getattr(layer, "recurrent_states", None) for layer in cache.layers)
        states = [
            own for both in kept for own in (both.values() if isinstance(both, dict) else [both])
        ]
        poisoned = [state.fill_(math.nan) for state in states if state is not None]
        return not poisoned or bool(past.feed([request.answer]).isnan().all())
    except Exception:
        return False


def _agree(values: np.ndarray | None, expected: np.ndarray | None, tolerance: float) -> bool:
    if values is None or expected is None:
        return False
    return bool(np.abs(values - expected).max() <= tolerance)


def same_rope_up_to(model: Any) -> float:
    """Beyond this length, RoPE depends on the longest position in the call."""
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    entries = [entry for entry in rope.values() if isinstance(entry, dict)] or [rope]
    limits = [
        entry.get("original_max_position_embeddings")
        if kind == "longrope"
        else config.max_position_embeddings
        for entry in entries
        if (kind := entry.get("rope_type", "")) == "longrope" or "dynamic" in kind
    ]
    return min((limit or 0 for limit in limits), default=math.inf)


def has_one_long_rope(model: Any) -> bool:
    """Whether all lengths beyond that have the same."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    return rope.get("rope_type") == "longrope"


def _only_attends(model: Any) -> bool:
    config = model.config.get_text_config()
    # With "vision" that holds only among an image's tokens.
    both_ways = getattr(config, "use_bidirectional_attention", None) not in (None, False, "vision")
    is_causal = getattr(config, "is_causal", True) and not both_ways
    is_attention = _layer_types(model) <= _ATTENTION_LAYERS
    return bool(is_causal and is_attention and model.is_backend_compatible())


def _layer_types(model: Any) -> set[str]:
    return set(getattr(model.config.get_text_config(), "layer_types", None) or ())


def _trial(model: Any, is_classifier: bool) -> list[Tokens]:
    """Two questions of different lengths after one prefix, with answers that branch."""
    vocabulary = model.get_input_embeddings().weight.shape[0]
    # Ordinary tokens: special ones are at either end.
    random = np.random.default_rng(0)
    size = int(min(6, same_rope_up_to(model) // 3))
    prefix, short, long, *answers = (
        random.integers(vocabulary // 8, vocabulary // 2, length, np.int32)
        for length in (size, size - 1, size, size, size)
    )
    contexts = [np.append(prefix, own) for own in (short, long)]
    if is_classifier:
        return [Tokens(np.append(context, answer)) for context in contexts for answer in answers]
    return [Tokens(context, answer) for context in contexts for answer in answers]


def _values(
    compute: Compute, model: Any, requests: list[Tokens], budget: Budget
) -> np.ndarray | None:
    """None if the model cannot be run in this way, which can show as any error."""
    try:
        values = {at: own for done in compute(model, requests, budget) for at, own in done.items()}
        ordered = (values[at] for at in range(len(requests)))
        return np.array([own.log_prob if isinstance(own, Scored) else own for own in ordered])
    except Exception:
        return None


def _reaches(model: Any) -> list[tuple[object, str]]:
    """The settings to shorten, so that a few tokens exercise the windows that real inputs would."""
    return [
        (holder, name)
        for holder in (model.config.get_text_config(), *model.modules())
        for name, value in vars(holder).items()
        if _REACHES.fullmatch(name) and isinstance(value, int) and value > _SHORT_REACH
    ]
