"""Forward passes over a prefix tree, one pack at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evalkit.engine.attention import Pack, Path, installed
from evalkit.engine.budget import Budget
from evalkit.engine.kernels import token_log_probs
from evalkit.engine.tokens import Tokens
from evalkit.engine.tree import Tree, build_tree


def log_likelihoods(
    model: Any, requests: Sequence[Tokens], budget: Budget
) -> Iterator[dict[int, float]]:
    """Yield each request's summed log-probability as soon as it is complete."""
    tree = build_tree(requests)
    totals = np.zeros(len(requests))
    unread = np.bincount(tree.read_request)

    def forward(inputs: dict[str, Any], positions: Tensor, reads: slice) -> Tensor:
        distinct, rows = positions.unique(return_inverse=True)
        logits = model(**inputs, logits_to_keep=distinct).logits[0]
        return token_log_probs(logits, rows, torch.from_numpy(tree.read_target[reads]))

    for reads, log_probs in walk(model, tree, budget, forward):
        owners = tree.read_request[reads]
        np.add.at(totals, owners, log_probs.numpy())
        np.subtract.at(unread, owners, 1)
        yield {int(index): float(totals[index]) for index in owners[unread[owners] == 0]}


def head_outputs(
    model: Any, requests: Sequence[Tokens], budget: Budget
) -> Iterator[dict[int, list[float]]]:
    """Yield a sequence classifier's outputs, read where its own forward pass reads them."""
    pad = model.config.get_text_config().pad_token_id
    last_real = [np.flatnonzero(request.context != pad).max(initial=0) for request in requests]
    tree = build_tree(
        [Tokens(r.context[: last + 1]) for r, last in zip(requests, last_real, strict=True)]
    )

    def forward(inputs: dict[str, Any], positions: Tensor, reads: slice) -> Tensor:
        return model.score(model.base_model(**inputs).last_hidden_state[0, positions])

    for reads, outputs in walk(model, tree, budget, forward):
        yield dict(zip(tree.read_request[reads].tolist(), outputs.tolist(), strict=True))


def walk(
    model: Any,
    tree: Tree,
    budget: Budget,
    forward: Callable[[dict[str, Any], Tensor, slice], Tensor],
) -> Iterator[tuple[slice, Tensor]]:
    read_nodes = np.unique(tree.read_node)

    def run(start: int, stop: int, path: Path) -> tuple[slice, Tensor, Path]:
        pack = Pack(tree, start, stop, path, model.device)
        inputs = {
            "input_ids": torch.from_numpy(tree.token[None, start:stop]).long().to(model.device),
            "position_ids": torch.from_numpy(tree.depth[None, start:stop]).long().to(model.device),
            "use_cache": False,
            "evalkit_pack": pack,
        }
        reads = slice(*np.searchsorted(tree.read_node, [start, stop]))
        positions = torch.from_numpy(tree.read_node[reads] - start)
        with _last_mlp_only_at(model, positions.unique()):
            return reads, forward(inputs, positions, reads).cpu(), pack.path

    start, path = 0, Path()
    with installed(model):
        while start < len(tree):
            beyond_logits = read_nodes[np.searchsorted(read_nodes, start) + budget.logit_rows :]
            stop = int(min(start + budget.tokens, len(tree), *beyond_logits[:1]))
            if done := budget.attempt(partial(run, start, stop, path), stop - start > 1):
                reads, outputs, path = done
                start = stop
                yield reads, outputs


@contextmanager
def _last_mlp_only_at(model: Any, positions: Tensor) -> Iterator[None]:
    """No later layer reads the last one, so its output matters only where we read it."""
    mlp = getattr(getattr(model.base_model, "layers", [None])[-1], "mlp", None)
    if mlp is None or not len(positions):
        yield
        return
    whole: list[Tensor] = []

    def narrow(_: object, inputs: tuple[Tensor]) -> Tensor:
        whole.append(inputs[0])
        return inputs[0][:, positions]

    def widen(_: object, inputs: object, output: Tensor) -> Tensor:
        return output.new_zeros(whole.pop().shape).index_copy_(
            1, positions.to(output.device), output
        )

    with mlp.register_forward_pre_hook(narrow), mlp.register_forward_hook(widen):
        yield
