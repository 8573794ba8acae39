"""Batched generation in which an answer does not depend on its batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

from evalkit.digest import draw
from evalkit.engine.budget import Budget
from evalkit.engine.plain import grouped, stacked
from evalkit.engine.tokens import Tokens
from evalkit.errors import EvalkitError


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int
    temperature: float
    seed: int
    stop_tokens: list[int]


def generate(
    model: Any, requests: Sequence[Tokens], decoding: Decoding, budget: Budget, can_pad: bool
) -> Iterator[dict[int, list[int]]]:
    """Yield each prompt's new tokens, up to and with its stop token."""
    lengths = [len(request.context) for request in requests]
    by_length = sorted(range(len(requests)), key=lengths.__getitem__, reverse=True)

    def work(batch: Sequence[int]) -> dict[int, list[int]]:
        answers = _generate_batch(model, [requests[index] for index in batch], decoding)
        return dict(zip(batch, answers, strict=True))

    def size(group: list[int]) -> int:
        # A token costs far less in the key-value cache than in a forward pass.
        return 16 * budget.tokens // (lengths[group[0]] + decoding.max_new_tokens)

    for group in [by_length] if can_pad else grouped(lengths):
        yield from budget.batches(group, partial(size, group), work)


def _generate_batch(model: Any, requests: Sequence[Tokens], decoding: Decoding) -> list[list[int]]:
    prompts = [request.context for request in requests]
    width = max(map(len, prompts))
    padding = [(width - len(prompt), 0) for prompt in prompts]
    # Of the checkpoint's own settings only the special tokens apply: no sampling, no penalties.
    config = GenerationConfig(
        max_new_tokens=decoding.max_new_tokens,
        do_sample=False,
        eos_token_id=decoding.stop_tokens or None,
        pad_token_id=next(iter(decoding.stop_tokens), 0),
        bos_token_id=model.generation_config.bos_token_id,
        decoder_start_token_id=model.generation_config.decoder_start_token_id,
        use_cache=True,
    )
    with patch.object(model, "generation_config", config):
        output = model.generate(
            input_ids=stacked([np.pad(p, n) for p, n in zip(prompts, padding, strict=True)], model),
            attention_mask=stacked(
                [np.pad(np.ones_like(p), n) for p, n in zip(prompts, padding, strict=True)], model
            ),
            logits_processor=LogitsProcessorList([_Sampler(requests, decoding)]),
        )
    answers = output[:, 1 if model.config.is_encoder_decoder else width :].tolist()
    stops = [np.flatnonzero(np.isin(answer, decoding.stop_tokens)) for answer in answers]
    return [
        answer[: stop[0] + 1] if len(stop) else answer
        for answer, stop in zip(answers, stops, strict=True)
    ]


class _Sampler:
    """Gumbel noise turns the greedy pick into a sample. Each prompt seeds its own noise."""

    def __init__(self, requests: Sequence[Tokens], decoding: Decoding) -> None:
        self._temperature = decoding.temperature
        seeds = [int(draw(decoding.seed, request.context.tolist()) * 2**52) for request in requests]
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __call__(self, tokens: Tensor, logits: Tensor) -> Tensor:
        if logits.isnan().any():
            raise EvalkitError("The model gives NaN logits. Check its weights and dtype.")
        if not self._temperature:
            return logits
        waits = [torch.empty(logits.shape[1]).exponential_(generator=g) for g in self._generators]
        return logits / self._temperature - torch.stack(waits).log().to(logits.device)
