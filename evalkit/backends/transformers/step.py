"""Attention for one new token of each row: over its own pages, and once over each stem for all.

A row's products are weighted sums of scattered vectors, which is what `embedding_bag` computes.
It reads the pages in place, and on a processor at over twice the rate of small matrix products.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from evalkit.backends.transformers.kernels import linear
from evalkit.backends.transformers.pages import PAGE, Pages, Row, pages_for
from evalkit.backends.transformers.stems import Stem


class _Layout(NamedTuple):
    """Where a step reads and writes. A cell is one query head of one row on one page."""

    last_pages: Tensor
    places: Tensor
    # For each cell that has a page: its number among all the cells, and its query's.
    cells: Tensor
    queries: Tensor
    key_vectors: Tensor
    key_starts: Tensor
    value_vectors: Tensor
    value_starts: Tensor
    mask: Tensor


class Step:
    def __init__(self, pages: Pages, rows: list[Row]) -> None:
        self._pages = pages
        self._lengths = np.array([row.length for row in rows])
        self._stem_lengths = np.array([len(row.stem) for row in rows])
        self.positions = self._stem_lengths + self._lengths - 1
        # The last column has no pages. Its last place stands for the row's stem.
        self._table = np.full((len(rows), pages_for(int(self._lengths.max())) + 1), -1)
        for at, row in enumerate(rows):
            self._table[at, : len(row.pages)] = row.pages
        self._stems: list[tuple[Stem, slice]] = []
        for stem, neighbours in groupby(range(len(rows)), key=lambda at: rows[at].stem):
            own = list(neighbours)
            if len(stem):
                self._stems.append((stem, slice(own[0], own[-1] + 1)))
        self._layouts: dict[object, _Layout] = {}

    def attend(
        self,
        layer: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
        softcap: float | None,
    ) -> Tensor:
        """As `Pack.attend`, where each token belongs to a row of its own."""
        heads, rows, size = query.shape
        keys, values = self._pages.states[layer]
        variant = heads, len(key), size, window, query.device
        if variant not in self._layouts:
            self._layouts[variant] = self._layout(*variant)
        layout = self._layouts[variant]
        self._pages.write(layer, layout.last_pages, layout.places, key, value)
        query = query.to(keys.dtype) * scale

        queries = query.transpose(0, 1).reshape(-1, size).index_select(0, layout.queries)
        scores = _sums(keys, layout.key_vectors, layout.key_starts, queries)
        scores = _capped(scores.view(rows, heads, -1), softcap).float().add_(layout.mask)
        # To the softmax, a whole stem is one more key.
        on_stems = []
        for stem, own in self._stems:
            on_stem, scores[own, :, -1] = self._on_stem(stem, own, layer, query, window, softcap)
            on_stems.append((own, on_stem))
        weights = scores.softmax(-1).to(values.dtype)

        on_pages = weights.view(-1, PAGE).index_select(0, layout.cells)
        output = _sums(values, layout.value_vectors, layout.value_starts, on_pages)
        output = output.view(rows, heads, -1)
        for own, on_stem in on_stems:
            output[own].addcmul_(weights[own, :, -1:], on_stem)
        return output.to(value.dtype)

    def _on_stem(
        self,
        stem: Stem,
        rows: slice,
        layer: nn.Module,
        query: Tensor,
        window: int | None,
        softcap: float | None,
    ) -> tuple[Tensor, Tensor]:
        """What these rows take from their stem alone, and the logarithm of its weight."""
        keys, values = stem.states[layer]
        # Heads that share keys are stacked as extra rows.
        queries = query[:, rows].unflatten(0, (len(keys), -1))
        is_too_old = None
        if window is not None:
            first_seen = torch.from_numpy(self.positions[rows, None] - window + 1).to(keys.device)
            is_too_old = torch.arange(len(stem), device=keys.device) < first_seen

        def attended(heads: int | slice) -> tuple[Tensor, Tensor]:
            scores = _capped(_product(queries[heads], keys[heads]), softcap).float()
            if is_too_old is not None:
                # Finite, since a row can be past its whole stem.
                scores.masked_fill_(is_too_old, torch.finfo(scores.dtype).min / 2)
            weights = scores.softmax(-1)
            total = scores.amax(-1) - weights.amax(-1).log()
            return _product(weights.to(values.dtype), values[heads].mT), total

        if keys.is_cpu:
            # One head's scores stay in a processor's cache.
            outputs, totals = map(torch.cat, zip(*map(attended, range(len(keys))), strict=True))
        else:
            outputs, totals = (own.flatten(0, 1) for own in attended(slice(None)))
        return outputs.transpose(0, 1), totals.T

    def _layout(
        self, heads: int, key_heads: int, size: int, window: int | None, device: torch.device
    ) -> _Layout:
        rows, width = self._table.shape
        is_real = np.broadcast_to(self._table[:, None] >= 0, (rows, heads, width))
        row, head, column = is_real.nonzero()
        blocks = self._table[row, column] * key_heads + head // (heads // key_heads)
        earlier = is_real.cumsum() - is_real.flatten()
        last, places = np.divmod(self._lengths - 1, PAGE)
        ages = self._lengths[:, None] - 1 - np.arange(width * PAGE)
        is_seen = (ages >= 0) & (ages < (window or np.inf))

        def on_device(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        def vectors(count: int) -> Tensor:
            first = on_device(blocks.astype(np.int32) * count)
            return (
                first[:, None] + torch.arange(count, dtype=torch.int32, device=device)
            ).flatten()

        return _Layout(
            last_pages=on_device(self._table[np.arange(rows), last]),
            places=on_device(places),
            cells=on_device(np.flatnonzero(is_real)),
            queries=on_device(row * heads + head),
            key_vectors=vectors(size),
            key_starts=on_device(earlier.astype(np.int32) * size),
            value_vectors=vectors(PAGE),
            value_starts=on_device(earlier[::width].astype(np.int32) * PAGE),
            mask=torch.where(on_device(is_seen[:, None]), 0.0, -torch.inf),
        )


def _sums(pages: Tensor, vectors: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    return functional.embedding_bag(
        vectors, pages.flatten(0, 2), starts, mode="sum", per_sample_weights=weights.flatten()
    )


def _product(stacked: Tensor, weights: Tensor) -> Tensor:
    """(query heads, rows, a) by (b, a), for one key head or with a first axis of all."""
    if weights.ndim == 2:
        return linear(stacked, weights)
    return (stacked.flatten(1, 2) @ weights.mT).unflatten(1, stacked.shape[1:3])


def _capped(scores: Tensor, softcap: float | None) -> Tensor:
    return scores if softcap is None else torch.tanh(scores / softcap) * softcap
