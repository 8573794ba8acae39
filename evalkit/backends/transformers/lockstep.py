"""Generation on copies of the model's own cache, for prompts of different lengths.

A batch reads as far as its shortest prompt or, if it is padded, to the end of each. From there
every row takes one token a step: the next of its prompt while that lasts, and then its own.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.copying import Past, by_stem, bytes_per_token
from evalkit.backends.transformers.padding import PaddedPast
from evalkit.backends.transformers.plain import grouped
from evalkit.backends.transformers.sampling import Sampler
from evalkit.backends.transformers.transcripts import Draft, Transcriber

# Finished rows are dropped in groups, since dropping copies the cache.
_LIVE_SHARE = 0.9
# A prompt joins a batch if it is longer than the shortest by no more than this, or than an answer.
_LEAST_SPREAD = 32
# Padded prompts are read in one pass, which can be so many times the usual size.
_LARGEST_READING = 8


def write_in_lockstep(
    model: Any,
    drafts: Sequence[Draft],
    sampler: Sampler,
    transcriber: Transcriber,
    budget: Budget,
    can_pad: bool,
) -> Iterator[list[Draft]]:
    """Yield the drafts as they are finished."""
    contexts, room = [draft.prompt.context for draft in drafts], transcriber.max_new_tokens
    for stem, members in by_stem(model, contexts, budget, passes=room):
        waiting = [drafts[at] for at in members]
        while waiting:
            # Padding after a stem would pass through a recurrent state.
            if can_pad and not stem.length:
                rows = _next_padded_rows(waiting, model, room, budget)
                batch = _Batch(PaddedPast(model), rows, sampler, transcriber)
            else:
                batch = _Batch(stem, _next_rows(waiting, model, room, budget), sampler, transcriber)
            while batch.live:
                finished = budget.attempt(
                    batch.advance, divisible=len(batch.live) > 1 or budget.can_shrink
                )
                if finished is None:
                    break
                if finished:
                    waiting = [draft for draft in waiting if draft not in finished]
                    yield finished
            del batch


def _next_rows(waiting: list[Draft], model: Any, room: int, budget: Budget) -> list[Draft]:
    longest = len(waiting[0].prompt.context) + min(max(room, _LEAST_SPREAD), 4 * _LEAST_SPREAD)
    fitting = budget.cache_bytes // ((longest + room) * bytes_per_token(model))
    rows = waiting[: max(min(fitting, budget.answers), 1)]
    return [draft for draft in rows if len(draft.prompt.context) <= longest]


def _next_padded_rows(waiting: list[Draft], model: Any, room: int, budget: Budget) -> list[Draft]:
    """As many as fit, while their padding costs less than the steps of another batch would."""
    rows = waiting[: budget.answers]
    lengths = np.array([len(draft.prompt.context) for draft in rows])
    counts = np.arange(1, len(rows) + 1)
    fits = (
        (counts * lengths <= _LARGEST_READING * budget.tokens)
        & (counts * (lengths + room) * bytes_per_token(model) <= budget.cache_bytes)
        & (counts * lengths - lengths.cumsum() <= room * budget.pass_tokens)
    )
    return rows[: max(int(fits.sum()), 1)]


class _Batch:
    """A draft that ran out of memory keeps what it wrote, which is then fed like its prompt."""

    def __init__(
        self, stem: Past, drafts: list[Draft], sampler: Sampler, transcriber: Transcriber
    ) -> None:
        self._past = stem
        self._rows = drafts
        self._sampler = sampler
        self._transcriber = transcriber
        self._has_started = False
        self.live = set(drafts)

    def advance(self) -> list[Draft]:
        logits = self._step() if self._has_started else self._start()
        self._has_started = True
        due = [
            at
            for at, draft in enumerate(self._rows)
            if draft in self.live and draft.length == self._past.length_of(at)
        ]
        writing = [self._rows[at] for at in due]
        if writing:
            for draft, token in zip(
                writing, self._sampler.next_tokens(logits[due], writing), strict=True
            ):
                draft.tokens.append(token)
        finished = list(filter(self._transcriber.is_over, writing))
        self.live.difference_update(finished)
        return finished

    def _start(self) -> Tensor:
        """Samples of one prompt read it once."""
        contexts = [draft.prompt.context for draft in self._rows]
        if isinstance(self._past, PaddedPast):
            groups = grouped(context.tobytes() for context in contexts)
            logits = self._past.read([contexts[own[0]] for own in groups], max(map(len, contexts)))
        else:
            start, stop = self._past.length, min(map(len, contexts))
            groups = grouped(context[:stop].tobytes() for context in contexts)
            self._past = self._past.copied([0] * len(groups))
            logits = self._past.feed([contexts[own[0]][start:stop] for own in groups])
        sources = [number for number, own in enumerate(groups) for _ in own]
        self._rows = [self._rows[at] for own in groups for at in own]
        if len(sources) > len(groups):
            self._past.keep(sources)
        return logits[sources, -1]

    def _step(self) -> Tensor:
        if len(self.live) < _LIVE_SHARE * len(self._rows):
            kept = [at for at, draft in enumerate(self._rows) if draft in self.live]
            self._past.keep(kept)
            self._rows = [self._rows[at] for at in kept]
        # A finished row that is still in the batch repeats its last token.
        tokens = [
            draft.token_at(min(self._past.length_of(at), draft.length - 1))
            for at, draft in enumerate(self._rows)
        ]
        return self._past.feed(list(np.array(tokens, np.int32)[:, None]))[:, -1]
