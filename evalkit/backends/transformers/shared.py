"""Likelihoods and classifier outputs, with each distinct prefix computed once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evalkit.backends.tokens import Tokens
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.kernels import Scored, token_log_probs
from evalkit.backends.transformers.tree import build_tree
from evalkit.backends.transformers.walk import walk


def log_likelihoods(
    model: Any, requests: Sequence[Tokens], budget: Budget
) -> Iterator[dict[int, Scored]]:
    """Yield each request's summed log-probability as soon as it is complete."""
    tree = build_tree(requests)
    totals = np.zeros((len(requests), 2))
    unread = np.bincount(tree.read_request)

    def forward(inputs: dict[str, Any], rows: Tensor, reads: slice) -> Tensor:
        logits = model(**inputs).logits[0]
        return token_log_probs(logits, rows, torch.from_numpy(tree.read_target[reads]))

    for _, reads, log_probs in walk(model, tree, budget, forward):
        owners = tree.read_request[reads]
        np.add.at(totals, owners, log_probs.numpy())
        np.subtract.at(unread, owners, 1)
        yield {int(index): Scored(*totals[index].tolist()) for index in owners[unread[owners] == 0]}


def head_outputs(
    model: Any, requests: Sequence[Tokens], budget: Budget
) -> Iterator[dict[int, list[float]]]:
    """Yield a sequence classifier's outputs, read where its own forward pass reads them."""
    pad = model.config.get_text_config().pad_token_id
    last_real = [np.flatnonzero(request.context != pad).max(initial=0) for request in requests]
    tree = build_tree(
        [Tokens(r.context[: last + 1]) for r, last in zip(requests, last_real, strict=True)]
    )

    def forward(inputs: dict[str, Any], rows: Tensor, reads: slice) -> Tensor:
        return model.score(model.base_model(**inputs).last_hidden_state)[0, rows]

    for _, reads, outputs in walk(model, tree, budget, forward):
        yield dict(zip(tree.read_request[reads].tolist(), outputs.tolist(), strict=True))
