"""A reference model's next-token distributions in little room, and the KL from them.

A sketch has each position's likeliest tokens exactly, and an even sample of the rest. The whole
weight of the rest is known exactly on both sides, so only the KL within it is estimated.
"""

import base64
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import exprel
from torch import Tensor

from evalkit.backends.tokens import Tokens
from evalkit.backends.transformers.kernels import head_only_at
from evalkit.backends.transformers.plain import stacked
from evalkit.digest import digest, draw
from evalkit.errors import EvalkitError
from evalkit.stats.histogram import bins_of

LIKELIEST, SAMPLED = 32, 32
_KEPT = LIKELIEST + SAMPLED
_POSITION = np.dtype([("ids", "<i4", _KEPT), ("log_probs", "<f4", _KEPT), ("rest", "<f4")])
# A few rows at a time stay in a processor's cache.
_LOGITS_AT_ONCE = 800_000
_IMPOSSIBLE = -1e4
# The sample's mean ratio should be 1. This many standard errors off, it has missed some weight.
_MISSED = 4
# Under this, a KL is rounding.
_LEAST = 1e-9
_SHOWN_TOKENS = 12


def sketch(model: Any, windows: Sequence[Tokens], vocabulary: str) -> str:
    parts = [
        _sketched(log_probs, draw(number))
        for number, log_probs in enumerate(_log_probs(model, windows))
    ]
    data = base64.b64encode(b"".join(part.tobytes() for part in parts)).decode()
    return f"{vocabulary} {_tokens_digest(windows)} {data}"


def compare(
    model: Any,
    windows: Sequence[Tokens],
    vocabulary: str,
    sketched: str,
    decode: Callable[..., str],
) -> str:
    """JSON, with the text's totals, a histogram of its tokens' KL, and where that is largest."""
    their_vocabulary, their_tokens, data = sketched.split(" ")
    if their_vocabulary != vocabulary:
        raise EvalkitError("The two models have different tokenizers, so their KL has no meaning.")
    if their_tokens != _tokens_digest(windows):
        raise EvalkitError(
            "The two models read the same text as different tokens. Their chat templates or their "
            "first tokens differ."
        )
    positions = np.frombuffer(base64.b64decode(data), _POSITION)
    divergences, agreed, start = [np.empty(0)], 0, 0
    for log_probs in _log_probs(model, windows):
        own = positions[start : (start := start + len(log_probs))]
        divergences.append(_divergence(own, log_probs))
        agreed += int((log_probs.argmax(-1).cpu().numpy() == own["ids"][:, 0]).sum())
    by_token = np.concatenate(divergences)
    figures = {"kl": float(by_token.sum()), "tokens": len(by_token), "agreed": agreed}
    if len(by_token):
        worst, tokens = int(by_token.argmax()), np.concatenate([own.answer for own in windows])
        figures["largest_kl"] = float(by_token[worst])
        figures["after"] = decode(tokens[max(worst - _SHOWN_TOKENS, 0) : worst].tolist())  # type: ignore[assignment]
    return json.dumps(figures | {"histogram": Counter(bins_of(by_token).tolist())})


def _log_probs(model: Any, windows: Sequence[Tokens]) -> Iterator[Tensor]:
    """For each scored token in order, a few at a time."""
    for window in windows:
        read = slice(None), slice(-len(window.answer), None)
        with head_only_at(model, lambda read=read: read):  # type: ignore[misc]
            logits = model(input_ids=stacked([window.inputs], model), use_cache=False).logits[read]
        size = -(-_LOGITS_AT_ONCE // logits.shape[-1]) if logits.is_cpu else 512
        for rows in logits[0].split(size):
            log_probs = rows.float().log_softmax(-1).clamp_(min=_IMPOSSIBLE)
            if log_probs.amax().isnan():
                raise EvalkitError("The model gives NaN logits. Check its weights and dtype.")
            yield log_probs


def _tokens_digest(windows: Sequence[Tokens]) -> str:
    return digest([(own.context.tolist(), own.answer.tolist()) for own in windows])


def _sketched(log_probs: Tensor, offset: float) -> np.ndarray:
    likeliest = log_probs.topk(LIKELIEST).indices
    # Of tied tokens, the first is the one that greedy decoding takes.
    first = log_probs.argmax(-1, keepdim=True)
    likeliest = torch.where(likeliest == first, likeliest[:, :1], likeliest)
    likeliest[:, :1] = first
    others = log_probs.scatter(1, likeliest, -torch.inf)
    cumulative = others.softmax(-1).cumsum(-1)
    rows, marks = (torch.arange(size, device=others.device) for size in (len(others), SAMPLED))
    # Evenly spaced through the weight, from another start in each row.
    spaced = (marks + (offset + rows[:, None] * (5**0.5 - 1) / 2) % 1) / SAMPLED
    sampled = torch.searchsorted(cumulative, spaced * cumulative[:, -1:] * (1 - 1e-6), right=True)
    ids = torch.cat([likeliest, sampled], 1)
    positions = np.empty(len(ids), _POSITION)
    positions["ids"], positions["log_probs"] = ids.cpu(), log_probs.gather(1, ids).cpu()
    positions["rest"] = others.logsumexp(-1).cpu()
    return positions


def _divergence(reference: np.ndarray, log_probs: Tensor) -> np.ndarray:
    ids = torch.from_numpy(reference["ids"].astype(np.int64)).to(log_probs.device)
    if int(ids.max()) >= log_probs.shape[1]:
        raise EvalkitError("The reference has more outputs than the model, and gives them weight.")
    own = log_probs.gather(1, ids).cpu().double().numpy()
    own_rest = log_probs.scatter(1, ids[:, :LIKELIEST], -torch.inf).logsumexp(-1).cpu().numpy()
    theirs, rest = reference["log_probs"].astype(float), reference["rest"].astype(float)

    # Each term is p log(p/q) + q - p. The added parts cancel, and keep every term above zero.
    p = np.column_stack([theirs[:, :LIKELIEST], rest])
    q = np.column_stack([own[:, :LIKELIEST], own_rest])
    coarse = (np.exp(p) * (p - q) + np.exp(q) - np.exp(p)).sum(1)

    log_ratios = (own - theirs)[:, LIKELIEST:] - (own_rest - rest)[:, None]
    spread = (own - theirs)[:, :LIKELIEST].var(1)
    total = coarse + np.exp(rest) * _within_the_rest(log_ratios, spread)
    return np.where(total < _LEAST, 0, total)


def _within_the_rest(log_ratios: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The ratios average 1, so their excess can cancel the sample's noise and add no bias.

    Its weight is the best for normal log-ratios of the variance that the likeliest tokens show.
    """
    excess = np.expm1(np.minimum(log_ratios, 50))
    has_missed = np.abs(excess.mean(1)) > _MISSED * excess.std(1) / SAMPLED**0.5
    weight = np.where(has_missed, 0, 1 / exprel(spread))
    return weight * excess.mean(1) - log_ratios.mean(1)
