"""Forward passes that assume nothing about the architecture.

Only inputs of equal length share a batch. With no padding and no mask, a recurrent state, an ALiBi
bias or a length-dependent RoPE sees just what it would see alone.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evalkit.backends.tokens import Ids, Tokens
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.kernels import Scored, head_only_at, summed, token_log_probs


def log_likelihoods(
    model: Any, requests: Sequence[Tokens], budget: Budget
) -> Iterator[dict[int, Scored]]:
    # One-token answers to the same context have the same inputs, and take one row.
    rows = grouped(request.inputs.tobytes() for request in requests)
    inputs = [requests[row[0]].inputs for row in rows]
    reads = [max(len(requests[index].answer) for index in row) for row in rows]

    def forward(batch: Sequence[int]) -> dict[int, Scored]:
        keep = max(reads[row] for row in batch)
        with head_only_at(model, lambda: (slice(None), slice(-keep, None))):
            output = model(
                input_ids=stacked([inputs[row] for row in batch], model), use_cache=False
            )
        placed = {
            index: (at, keep - len(requests[index].answer))
            for at, row in enumerate(batch)
            for index in rows[row]
        }
        return _sums(output.logits[:, -keep:], requests, placed)

    for group in grouped(map(len, inputs)):
        size = partial(_rows, budget, len(inputs[group[0]]), max(reads[row] for row in group))
        yield from budget.batches(group, size, forward)


def seq2seq_log_likelihoods(
    model: Any, requests: Sequence[Tokens], budget: Budget
) -> Iterator[dict[int, Scored]]:
    """The encoder reads each context once, for all its answers."""
    rows = grouped(request.context.tobytes() for request in requests)
    contexts = [requests[row[0]].context for row in rows]

    def forward(batch: Sequence[int]) -> dict[int, Scored]:
        encoded = model.get_encoder()(input_ids=stacked([contexts[row] for row in batch], model))
        sources = [at for at, row in enumerate(batch) for _ in rows[row]]
        indices = [index for row in batch for index in rows[row]]
        # The decoder is causal, so what pads an answer's end changes nothing before it.
        answers = [torch.from_numpy(requests[index].answer) for index in indices]
        labels = torch.nn.utils.rnn.pad_sequence(answers, batch_first=True).long()
        encoded.last_hidden_state = encoded.last_hidden_state[sources]
        output = model(encoder_outputs=encoded, labels=labels.to(model.device), use_cache=False)
        return _sums(output.logits, requests, {index: (at, 0) for at, index in enumerate(indices)})

    for group in grouped(map(len, contexts)):
        longest = max(len(requests[index].answer) for row in group for index in rows[row])
        reads = longest * max(len(rows[row]) for row in group)
        yield from budget.batches(
            group, partial(_rows, budget, len(contexts[group[0]]), reads), forward
        )


def head_outputs(
    model: Any, requests: Sequence[Tokens], budget: Budget
) -> Iterator[dict[int, list[float]]]:
    """A classifier's logits or, as ArmoRM gives them, attribute rewards and then a score."""

    def forward(batch: Sequence[int]) -> dict[int, list[float]]:
        ids = stacked([requests[index].context for index in batch], model)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if segments := [s for index in batch if (s := requests[index].segments) is not None]:
            inputs["token_type_ids"] = stacked(segments, model)
        output = model(**inputs)
        if getattr(output, "rewards", None) is not None and hasattr(output, "score"):
            values = torch.column_stack([output.rewards.float(), output.score.float()])
        else:
            values = output.logits.reshape(len(batch), -1)
        return dict(zip(batch, values.tolist(), strict=True))

    # Decoder classifiers refuse a batch, even an unpadded one, when they have no pad token.
    can_batch = getattr(model.config.get_text_config(), "pad_token_id", None) is not None
    for group in grouped(len(request.context) for request in requests):
        size: Callable[[], int] = partial(_rows, budget, len(requests[group[0]].context), 1)
        yield from budget.batches(group, size if can_batch else lambda: 1, forward)


def grouped(keys: Iterable[Hashable]) -> list[list[int]]:
    """The positions of equal keys."""
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return list(groups.values())


def stacked(rows: Sequence[Ids], model: Any) -> Tensor:
    return torch.from_numpy(np.stack(rows)).long().to(model.device)


def _rows(budget: Budget, tokens: int, reads: int) -> int:
    return min(budget.tokens // tokens, budget.logit_rows // reads)


def _sums(
    logits: Tensor, requests: Sequence[Tokens], placed: dict[int, tuple[int, int]]
) -> dict[int, Scored]:
    """Sum each answer's log-probabilities, given the row and position at which it starts."""
    answers = [requests[index].answer for index in placed]
    rows = [
        row * logits.shape[1] + start + np.arange(len(answer))
        for (row, start), answer in zip(placed.values(), answers, strict=True)
    ]
    log_probs = token_log_probs(
        logits.flatten(0, 1), *(torch.from_numpy(np.concatenate(part)) for part in (rows, answers))
    )
    return dict(zip(placed, summed(log_probs, answers), strict=True))
