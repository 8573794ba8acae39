"""Prompts of any lengths in one batch, padded on the left.

It computes more than reading them in lockstep does, in far fewer passes, which suits a GPU.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, override

import numpy as np
import torch
from torch import Tensor

from evalkit.backends.tokens import Ids, Tokens
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.copying import Past
from evalkit.backends.transformers.kernels import Scored, summed, token_log_probs

# Longer than any shortened window, and a multiple of no chunk.
_TRIAL_PADDING = 37


@dataclass
class PaddedPast(Past):
    """Its first rows can differ in length. `length` counts their padding."""

    padding: list[int] = field(default_factory=list)

    def read(self, texts: Sequence[Ids], width: int) -> Tensor:
        """In one pass, because recurrent layers mask padding only in their first."""
        self.padding = [width - len(text) for text in texts]
        return self.feed([np.pad(text, (width - len(text), 0), mode="edge") for text in texts])

    @override
    def length_of(self, row: int) -> int:
        return self.length - self.padding[row]

    @override
    def keep(self, rows: Sequence[int]) -> None:
        super().keep(rows)
        self.padding = [self.padding[row] for row in rows]

    @override
    def _placement(self, fed: int) -> dict[str, Tensor]:
        padding = torch.tensor(self.padding, device=self.model.device)
        positions = torch.arange(self.length + fed, device=self.model.device) - padding[:, None]
        return {
            "attention_mask": (positions >= 0).long(),
            "position_ids": positions[:, -fed:].clamp(min=0),
        }


def log_likelihoods(
    model: Any, requests: Sequence[Tokens], budget: Budget
) -> Iterator[dict[int, Scored]]:
    """For the trial: equally long answers, fed a token at a time as in generation."""
    contexts = [request.context for request in requests]
    answers = np.stack([request.answer for request in requests])
    past = PaddedPast(model)
    steps = [past.read(contexts, max(map(len, contexts)) + _TRIAL_PADDING)]
    steps += [past.feed(list(column[:, None])) for column in answers.T[:-1]]
    logits = torch.cat(steps, 1).flatten(0, 1)
    log_probs = token_log_probs(logits, torch.arange(answers.size), torch.tensor(answers.ravel()))
    yield dict(enumerate(summed(log_probs, list(answers))))
