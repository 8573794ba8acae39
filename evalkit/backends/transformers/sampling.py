"""Choosing next tokens. A sample depends on its seed and step, and not on its batch or device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from evalkit.backends.transformers.transcripts import Draft
from evalkit.errors import EvalkitError

# SplitMix64's constants, as signed numbers.
_GOLDEN, _FIRST, _SECOND = (
    constant - 2**64 for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
# As many as float32 holds, with one more for the half that keeps a draw off 0 and 1.
_RANDOM_BITS = 23


@dataclass(frozen=True)
class Sampler:
    temperature: float = 0.0
    top_p: float = 1.0

    def next_tokens(self, logits: Tensor, drafts: Sequence[Draft]) -> list[int]:
        seeds, steps = zip(*((draft.seed, len(draft.tokens)) for draft in drafts), strict=True)
        return self.choose(logits, seeds, steps).tolist()

    def choose(self, logits: Tensor, seeds: Sequence[int], steps: Sequence[int]) -> Tensor:
        """A token for each row of `logits`."""
        best = logits.amax(-1, keepdim=True)
        if not best.isfinite().all():
            raise EvalkitError("The model gives NaN logits. Check its weights and dtype.")
        if not self.temperature:
            return logits.argmax(-1)
        weights = ((logits.float() - best) / self.temperature).exp_()
        seed, step = (torch.tensor(own, device=logits.device) for own in (seeds, steps))
        keys = _mixed(_mixed(seed) + step)
        return _from_nucleus(weights, keys, self.top_p) if self.top_p < 1 else _draw(weights, keys)


def _from_nucleus(weights: Tensor, keys: Tensor, top_p: float) -> Tensor:
    """Draws again among the likelier tokens until one lies in the nucleus, which saves a sort."""
    limits = top_p * weights.sum(-1)
    tokens = torch.empty_like(keys)
    rows = torch.arange(len(keys), device=keys.device)
    while len(rows):
        tokens[rows] = drawn = _draw(weights, keys)
        weights = weights * (weights > weights.gather(1, drawn[:, None]))
        outside = weights.sum(-1) >= limits[rows]
        rows, weights, keys = rows[outside], weights[outside], _mixed(keys[outside])
    return tokens


def _draw(weights: Tensor, keys: Tensor) -> Tensor:
    """A block of tokens, and then a token in it, so that little noise serves a large vocabulary.

    Each is the winner of a race of exponential waits. Unlike a search in cumulative sums, a race
    is hardly ever decided by rounding.
    """
    side = math.isqrt(weights.shape[1] - 1) + 1
    blocks = functional.pad(weights, (0, side**2 - weights.shape[1])).unflatten(1, (side, side))
    counters = torch.arange(1, 2 * side + 1, device=keys.device)
    bits = _mixed(keys[:, None] + counters * _GOLDEN) & (2**_RANDOM_BITS - 1)
    block_waits, token_waits = (-((bits + 0.5) / 2**_RANDOM_BITS).log()).chunk(2, dim=1)
    block = (blocks.sum(-1) / block_waits).argmax(-1)
    rows = torch.arange(len(keys), device=keys.device)
    return block * side + (blocks[rows, block] / token_waits).argmax(-1)


def _mixed(state: Tensor) -> Tensor:
    state = (state ^ _shifted(state, 30)) * _FIRST
    state = (state ^ _shifted(state, 27)) * _SECOND
    return state ^ _shifted(state, 31)


def _shifted(state: Tensor, bits: int) -> Tensor:
    """To the right, without the sign."""
    return (state >> bits) & (2 ** (64 - bits) - 1)
