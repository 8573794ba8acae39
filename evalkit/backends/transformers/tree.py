"""Requests merged into a prefix tree, so that each distinct prefix is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evalkit.backends.tokens import Ids, Tokens

type Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Tree:
    """Nodes in depth-first order: node `j` is node `i` or its ancestor if `j <= i < end[j]`."""

    token: Ids
    depth: Ids
    end: Ids
    # One entry for each scored token, sorted by the node whose output predicts it.
    read_node: Indices
    read_request: Indices
    read_target: Ids

    def __len__(self) -> int:
        return len(self.token)


def build_tree(requests: Sequence[Tokens]) -> Tree:
    """A request with no answer is read once, at its last token."""
    tokens, depths, closed, ends, reads = [], [], [], [], []
    previous = np.empty(0, dtype=np.int32)
    path = np.empty(0, dtype=np.intp)
    size = 0
    order = _sharing_order(requests)
    for index in order:
        inputs = requests[index].inputs
        shared = common_length(previous, inputs)
        # A request that lies wholly on the path leaves the rest of it open for the next one.
        if shared < len(inputs):
            closed.append(path[shared:].copy())
            ends.append(size)
            tokens.append(inputs[shared:].copy())
            depths.append(np.arange(shared, len(inputs), dtype=np.int32))
            path = np.concatenate([path[:shared], np.arange(size, size + len(inputs) - shared)])
            size += len(inputs) - shared
            previous = inputs
        reads.append(path[len(requests[index].context) - 1 : len(inputs)].copy())

    end = np.full(size, size, dtype=np.int32)
    end[np.concatenate(closed)] = np.repeat(ends, [len(nodes) for nodes in closed])
    no_target = np.zeros(1, dtype=np.int32)
    targets = [requests[i].answer if len(requests[i].answer) else no_target for i in order]
    read_node = np.concatenate(reads)
    by_node = np.argsort(read_node, kind="stable")
    return Tree(
        token=np.concatenate(tokens),
        depth=np.concatenate(depths),
        end=end,
        read_node=read_node[by_node],
        read_request=np.repeat(order, [len(nodes) for nodes in reads])[by_node],
        read_target=np.concatenate(targets)[by_node],
    )


def _sharing_order(requests: Sequence[Tokens]) -> list[int]:
    """Sorted by tokens, so that requests with a common prefix are neighbours."""
    contexts = {id(request.context): request.context for request in requests}
    as_bytes = {key: context.tobytes() for key, context in contexts.items()}
    keys = [(as_bytes[id(request.context)], request.answer.tobytes()) for request in requests]
    return sorted(range(len(requests)), key=keys.__getitem__)


def common_length(a: Ids, b: Ids) -> int:
    length = min(len(a), len(b))
    differences = (a[:length] != b[:length]).nonzero()[0]
    return int(differences[0]) if len(differences) else length
