"""One token of gated linear attention, as in Qwen3.5, with its state updated in place.

On a processor, transformers' own step makes five new copies of the state, a megabyte a row in each
layer, and the page faults cost more than the rest of the model.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

_STEP = "torch_recurrent_gated_delta_rule"


@contextmanager
def in_place(model: Any) -> Iterator[None]:
    family = sys.modules[type(model).__module__]
    original = getattr(family, _STEP, None)
    with ExitStack() as patches:
        if original and model.device.type == "cpu" and _agrees_with(original):
            patches.enter_context(patch.object(family, _STEP, partial(_step, original)))
        yield


def _step(
    original: Callable[..., Any], query: Tensor, key: Tensor, value: Tensor, **options: Any
) -> tuple[Tensor, Tensor]:
    state = options.get("initial_state")
    is_plain = query.shape[1] == 1 and options.get("use_qk_l2norm_in_kernel")
    if not is_plain or state is None or state.dtype != torch.float32:
        return original(query, key, value, **options)

    def unit(vectors: Tensor) -> Tensor:
        own = vectors[:, 0, :, None].float()
        own = own * torch.rsqrt(own.square().sum(-1, keepdim=True) + 1e-6)
        return own.repeat_interleave(value.shape[2] // own.shape[1], 1)

    keys, queries = unit(key), unit(query) * key.shape[-1] ** -0.5
    decay, rate = (options[name][:, 0, :, None, None].float() for name in ("g", "beta"))
    state.mul_(decay.exp())
    state.addcmul_(keys.mT, (value[:, 0, :, None] - keys @ state) * rate)
    return (queries @ state).transpose(1, 2).to(query.dtype), state


def _agrees_with(original: Callable[..., Any]) -> bool:
    """transformers can change its step, or have a kernel of its own for it."""
    draw = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    query, key, value = draw(2, 1, 2, 4), draw(2, 1, 2, 4), draw(2, 1, 4, 3)
    options = {"g": -draw(2, 1, 4), "beta": draw(2, 1, 4), "initial_state": draw(2, 4, 4, 3)}
    flags: dict[str, Any] = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
    try:
        expected = original(query, key, value, **options, **flags)
        own = _step(original, query, key, value, **options, **flags)
        return all(map(partial(torch.allclose, atol=1e-6), own, expected, strict=True))
    except Exception:
        return False
