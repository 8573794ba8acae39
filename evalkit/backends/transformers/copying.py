"""Sharing by copies of the model's own cache, whatever its layers keep in it.

All the rows of a batch are always equally long, so there is no mask, and padding comes only after
all that is read. That makes it exact for recurrent, convolutional and ALiBi layers too.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import Cache

from evalkit.backends.tokens import Ids, Tokens
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.kernels import Scored, head_only_at, summed, token_log_probs
from evalkit.backends.transformers.plain import grouped, stacked
from evalkit.backends.transformers.stems import find_stems

# In tokens. A stem costs only passes here: its own, and those of its batch.
_LEAST_SAVING = 64
# One for the contexts and one for the answers.
_BATCH_PASSES = 2
# Of a batch's tokens, how many can go to making its contexts equally long.
_WASTE = 0.1
_LAST = (slice(None), slice(-1, None))


@dataclass
class Past:
    """A model's cache after `length` tokens of each row."""

    model: Any
    length: int = 0
    # As the model's keyword argument, whose name differs between versions.
    cache: dict[str, Any] | None = None

    def copied(self, rows: Sequence[int]) -> Self:
        """A new one with these rows, which can repeat."""
        twin = type(self)(self.model, self.length, deepcopy(self.cache))
        twin.keep(rows)
        return twin

    def keep(self, rows: Sequence[int]) -> None:
        for cache in (self.cache or {}).values():
            cache.reorder_cache(torch.tensor(rows))

    def length_of(self, row: int) -> int:
        return self.length

    def feed(self, rows: Sequence[Ids], read: tuple[Any, ...] = _LAST) -> Tensor:
        """Gives the logits at `read`, an index into the rows and their new tokens."""
        inputs = {"input_ids": stacked(rows, self.model), **self._placement(len(rows[0]))}
        with head_only_at(self.model, lambda: read):
            output = self.model(**inputs, use_cache=True, **self.cache or {})
        self.length += len(rows[0])
        self.cache = {name: own for name, own in output.items() if isinstance(own, Cache)}
        return output.logits

    def extended(self, texts: Sequence[Ids], length: int) -> Self:
        """From its one row, a row for each text, after the text's first `length` tokens."""
        past = self.copied([0] * len(texts))
        if length > self.length:
            past.feed([text[self.length : length] for text in texts])
        return past

    def _placement(self, fed: int) -> dict[str, Tensor]:
        """What the model must be told of where `fed` new tokens stand."""
        return {}


def by_stem(
    model: Any, texts: Sequence[Ids], budget: Budget, passes: int, shortest_stem: int = 0
) -> Iterator[tuple[Past, list[int]]]:
    """Each shared prefix, computed, and the numbers of the texts after it, shortest first.

    Texts with a stem of their own take `passes` more passes.
    """
    order = sorted(range(len(texts)), key=lambda at: texts[at].tobytes())
    least_saving = _LEAST_SAVING + passes * budget.pass_tokens
    stems = find_stems([texts[at] for at in order], len(texts), least_saving)
    for stem, members in groupby(
        zip(stems, order, strict=True),
        key=lambda pair: pair[0] if len(pair[0]) > shortest_stem else None,
    ):
        past = Past(model)
        if stem:
            past = budget.attempt(partial(past.extended, [stem.tokens], len(stem)), True) or past
        yield past, sorted((at for _, at in members), key=lambda at: len(texts[at]))


def log_likelihoods(
    model: Any, requests: Sequence[Tokens], budget: Budget, shortest_stem: int = 0
) -> Iterator[dict[int, Scored]]:
    """Each context is read once, and each of its answers on a copy of the cache."""
    questions = grouped(request.context.tobytes() for request in requests)
    contexts = [requests[own[0]].context for own in questions]
    for stem, waiting in by_stem(model, contexts, budget, 1 + _BATCH_PASSES, shortest_stem):
        while waiting:
            batch = _next_batch(
                [questions[at] for at in waiting[: budget.tokens]], requests, stem, budget
            )
            work = partial(_scored, stem, batch, requests, budget, bool(shortest_stem))
            if done := budget.attempt(work, divisible=budget.tokens > 1):
                del waiting[: len(batch)]
                yield done


def _next_batch(
    questions: list[list[int]], requests: Sequence[Tokens], stem: Past, budget: Budget
) -> list[list[int]]:
    """Questions of nearly one length, since each answer reads what its own has beyond that."""
    shortest = len(requests[questions[0][0]].context)
    room = budget.cache_bytes // bytes_per_token(stem.model)
    tokens = waste = held = 0
    for count, own in enumerate(questions):
        length = len(requests[own[0]].context)
        tokens += length - stem.length
        waste += (length - shortest) * len(own)
        held += length * len(own)
        is_full = tokens > budget.tokens or held > room
        if count and (is_full or waste > _WASTE * tokens + _BATCH_PASSES * budget.pass_tokens):
            return questions[:count]
    return questions


def _scored(
    stem: Past, questions: list[list[int]], requests: Sequence[Tokens], budget: Budget, in_two: bool
) -> dict[int, Scored]:
    contexts = [requests[own[0]].context for own in questions]
    rows = [(at, row) for at, own in enumerate(questions) for row in _rows_of(own, requests)]
    # With one row a question, as for letters, there is nothing to copy.
    has_branches = len(rows) > len(questions) or in_two
    past = stem.extended(contexts, len(contexts[0]) - 1 if has_branches else stem.length)
    sums: dict[int, Scored] = {}
    while rows:
        reads = np.cumsum([sum(len(requests[index].answer) for index in row) for _, row in rows])
        count = max(int(np.searchsorted(reads, budget.logit_rows, "right")), 1)
        sources, members = zip(*rows[:count], strict=True)
        sums |= _sums(past.copied(sources), members, requests)
        rows = rows[count:]
    return sums


def _rows_of(question: list[int], requests: Sequence[Tokens]) -> list[list[int]]:
    """Requests that can be read off one row, with the one whose tokens it feeds first."""
    rows: list[list[int]] = []
    fed = {index: requests[index].answer[:-1].tobytes() for index in question}
    for index in sorted(question, key=lambda index: -len(fed[index])):
        if row := next((own for own in rows if fed[own[0]].startswith(fed[index])), None):
            row.append(index)
        else:
            rows.append([index])
    return rows


def _sums(past: Past, rows: Sequence[list[int]], requests: Sequence[Tokens]) -> dict[int, Scored]:
    fed = [requests[row[0]].inputs[past.length :] for row in rows]
    width = max(map(len, fed))
    placed = [(at, index) for at, row in enumerate(rows) for index in row]
    answers = [requests[index].answer for _, index in placed]
    places = [
        at * width + len(requests[index].context) - 1 - past.length + np.arange(len(answer))
        for (at, index), answer in zip(placed, answers, strict=True)
    ]
    distinct, inverse = map(
        torch.from_numpy, np.unique(np.concatenate(places), return_inverse=True)
    )
    padded = [np.pad(own, (0, width - len(own)), mode="edge") for own in fed]
    logits = past.feed(padded, (distinct[None] // width, distinct[None] % width))[0]
    log_probs = token_log_probs(logits, inverse, torch.from_numpy(np.concatenate(answers)))
    return dict(zip((index for _, index in placed), summed(log_probs, answers), strict=True))


def bytes_per_token(model: Any) -> int:
    """Of keys and values, as if every layer had them."""
    config = model.config.get_text_config()
    layers = config.per_layer_config if config.is_heterogeneous else [config]
    width = max(map(_width_of_keys, layers))
    return 2 * getattr(config, "num_hidden_layers", 1) * width * model.dtype.itemsize


def _width_of_keys(layer: Any) -> int:
    heads, size = getattr(layer, "num_key_value_heads", None), getattr(layer, "head_dim", None)
    return heads * size if isinstance(heads, int) and size else getattr(layer, "hidden_size", 1)
