"""Attention over a pack: a run of tree nodes in which each sees only its ancestors.

In depth-first order, the ancestors that a pack lacks all lie on the path to its first node. So
the keys and values along that one path are all that a pack inherits from earlier ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from evalkit.backends.transformers.kernels import linear, onednn_product, uses_onednn
from evalkit.backends.transformers.tree import Indices, Tree

_IMPLEMENTATION = "evalkit_tree"
# Few distinct widths mean few kernels to compile, and aligned masks on a GPU.
_WIDTH_STEP = 32

States = dict[nn.Module, tuple[Tensor, Tensor]]


class Path:
    """The nodes from the root to a pack's start, and each layer's keys and values for them.

    The pack before fills it a layer at a time, while the next may already be waiting.
    """

    def __init__(self, nodes: Indices | None = None, states: States | None = None) -> None:
        self.nodes = np.empty(0, dtype=np.intp) if nodes is None else nodes
        self._states = states or {}
        self._closed = False
        self._changed = Condition()

    def put(self, layer: nn.Module, key: Tensor, value: Tensor) -> None:
        with self._changed:
            self._states[layer] = key, value
            self._changed.notify()

    def get(self, layer: nn.Module) -> tuple[Tensor, Tensor]:
        """A KeyError if the pack before failed, whose own error is the one raised to the caller."""
        with self._changed:
            self._changed.wait_for(lambda: layer in self._states or self._closed)
            return self._states[layer]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()


class Tile:
    """Blocks of queries attended in one call, each block to the few keys that it can see."""

    def __init__(self, tree: Tree, nodes: Indices, starts: range, device: torch.device) -> None:
        # Counted back from the pack's end, where a stop of 0 would select nothing.
        pack_end = nodes[-1] + 1
        stop = starts.stop - pack_end if starts.stop != pack_end else None
        self.rows = slice(starts.start - pack_end, stop)
        self.block = min(starts.step, starts.stop - starts.start)
        ends = tree.end[nodes]
        seen = [np.flatnonzero((nodes < start + self.block) & (ends > start)) for start in starts]
        width = -(-max(map(len, seen)) // _WIDTH_STEP) * _WIDTH_STEP
        keys = np.stack([np.pad(row, (0, width - len(row))) for row in seen])
        key_ends = np.where(np.arange(width) < [[len(row)] for row in seen], ends[keys], 0)
        # The last block is filled up by repeating the last query.
        queries = np.minimum(np.add.outer(starts, np.arange(self.block)), starts.stop - 1)

        def on_device(array: Any) -> Tensor:
            return torch.from_numpy(array).to(device)

        self.keys = on_device(keys).flatten()
        self._spans = on_device(queries), on_device(nodes[keys]), on_device(key_ends)
        self._depths = on_device(tree.depth[queries]), on_device(tree.depth[nodes[keys]])
        self._masks: dict[object, Tensor] = {}

    def mask(self, window: int | None, groups: int, like: Tensor) -> Tensor:
        """An additive mask of shape (blocks, 1, groups * block, width).

        Made on first use, by the lane: the thread that plans packs has no cores to spare.
        """
        variant = window, groups, like.device, like.dtype
        if variant not in self._masks:
            query, key, key_end = self._spans
            visible = (key[:, None] <= query[..., None]) & (query[..., None] < key_end[:, None])
            if window is not None:
                query_depth, key_depth = self._depths
                visible = visible & (query_depth[..., None] - key_depth[:, None] < window)
            mask = torch.where(visible, 0.0, -torch.inf).to(like)
            self._masks[variant] = mask.repeat(1, groups, 1)[:, None]
        return self._masks[variant]


class Pack:
    """Nodes `start` to `stop` of a tree. After a forward pass, `path` leads to the next pack."""

    def __init__(self, tree: Tree, start: int, stop: int, path: Path, device: torch.device) -> None:
        nodes = np.concatenate([path.nodes, np.arange(start, stop)])
        self._tiles = [Tile(tree, nodes, starts, device) for starts in _tiling(start, stop, device)]
        still_open = np.flatnonzero(tree.end[nodes] > stop)
        self._still_open = torch.from_numpy(still_open).to(device)
        self._inherited = path
        self.start, self.stop = start, stop
        self.path = Path(nodes[still_open])
        self.states: States = {}

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        """Take (heads, tokens, size) tensors, and give (tokens, heads, size)."""
        if layer in self.states:
            raise NotImplementedError("The tree keeps one set of keys and values for each layer.")
        self.states[layer] = key, value
        if len(self._inherited.nodes):
            old_key, old_value = self._inherited.get(layer)
            key = torch.cat([old_key.to(key.dtype), key], 1)
            value = torch.cat([old_value.to(value.dtype), value], 1)
        kept = self._still_open.to(key.device)
        self.path.put(layer, key.index_select(1, kept), value.index_select(1, kept))
        dtype = value.dtype
        if query.is_cpu:
            query, key, value = query.float(), key.float(), value.float()
        outputs = [_attend_tile(tile, query, key, value, **options) for tile in self._tiles]
        return torch.cat(outputs).to(dtype)


def _tiling(start: int, stop: int, device: torch.device) -> list[range]:
    """Where each tile's blocks start. A GPU wants one large call; a processor, no padding."""
    if device.type != "cpu":
        return [range(start, stop, 256)]
    return [range(first, min(first + 128, stop), 128) for first in range(start, stop, 128)]


def _attend_tile(
    tile: Tile,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    window: int | None,
    softcap: float | None,
) -> Tensor:
    query = query[:, tile.rows]
    heads, count, size = query.shape
    kv_heads = len(key)
    groups = heads // kv_heads
    blocks = -(-count // tile.block)
    if count % tile.block:
        query = functional.pad(query, (0, 0, 0, -count % tile.block))
    # Heads that share keys are stacked as extra rows, so the keys need no copies.
    query = query.reshape(kv_heads, groups, blocks, tile.block, size).permute(2, 0, 1, 3, 4)
    query = query.reshape(blocks, kv_heads, groups * tile.block, size)
    key, value = (
        states.index_select(1, tile.keys.to(states.device)).unflatten(1, (blocks, -1)).movedim(1, 0)
        for states in (key, value)
    )
    output = _weighted_values(query, key, value, tile.mask(window, groups, query), scale, softcap)
    output = output.reshape(blocks, heads, tile.block, -1).transpose(1, 2)
    return output.flatten(0, 1)[:count]


def _weighted_values(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, softcap: float | None
) -> Tensor:
    if softcap is not None:
        scores = torch.tanh(query @ key.mT * (scale / softcap)) * softcap + mask
        return scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value
    # Each new shape compiles a kernel, which only a whole block of queries repays.
    if uses_onednn(query) and len(query) == 1 and query.shape[2] >= 128:
        masked_product = onednn_product().binary
        heads = [
            linear(masked_product(q, mask[0, 0], k, None, "add").softmax(-1), v.T)
            for q, k, v in zip(query[0] * scale, key[0], value[0], strict=True)
        ]
        return torch.stack(heads)[None]
    return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)


@contextmanager
def installed(model: Any) -> Iterator[None]:
    """Have `model` leave attention to the `evalkit_pack` argument of its forward pass."""
    config = model.config.get_text_config()
    before = config._attn_implementation
    config._attn_implementation = _IMPLEMENTATION
    try:
        yield
    finally:
        config._attn_implementation = before


def _tree_attention(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    evalkit_pack: Pack,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **others: object,
) -> tuple[Tensor, None]:
    # A mask of the layer's own, or sinks or biases, would change what a token attends to.
    extras = [
        name
        for name, own in others.items()
        if isinstance(own, Tensor) and "position_ids" not in name
    ]
    if attention_mask is not None or extras:
        raise NotImplementedError(f"The tree has no attention with {extras or 'a mask'}.")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    output = evalkit_pack.attend(
        layer, query[0], key[0], value[0], scale=scale, window=sliding_window, softcap=softcap
    )
    return output[None], None


AttentionInterface.register(_IMPLEMENTATION, _tree_attention)
