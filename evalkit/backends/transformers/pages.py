"""The keys and values of answers being written.

Each row keeps its own in pages, so memory follows what has been written, and nothing is copied as
a row grows or another finishes.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from evalkit.backends.transformers.attention import States
from evalkit.backends.transformers.stems import Stem
from evalkit.backends.transformers.transcripts import Draft

PAGE = 32


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


@dataclass(eq=False)
class Row:
    draft: Draft
    stem: Stem
    pages: list[int] = field(default_factory=list)

    @property
    def length(self) -> int:
        """Of its own tokens, the last of which is about to be fed."""
        return self.draft.length - len(self.stem)


class Pages:
    """A layer's keys are (pages, heads, size, PAGE), and its values (pages, heads, PAGE, size)."""

    def __init__(self, like: States, count: int) -> None:
        self.count = count
        self.free = list(reversed(range(count)))
        self.states: States = {
            layer: (
                _zeros(key, count, len(key), key.shape[2], PAGE),
                _zeros(value, count, len(value), PAGE, value.shape[2]),
            )
            for layer, (key, value) in like.items()
        }

    def extend(self, rows: list[Row]) -> None:
        """Give each row the pages that it lacks."""
        for row in rows:
            row.pages += [self.free.pop() for _ in range(pages_for(row.length) - len(row.pages))]

    def release(self, rows: list[Row]) -> None:
        for row in rows:
            self.free += row.pages
            row.pages = []

    def write(
        self, layer: nn.Module, pages: Tensor, places: Tensor, key: Tensor, value: Tensor
    ) -> None:
        """Take (heads, tokens, size) tensors."""
        keys, values = self.states[layer]
        keys[pages, :, :, places] = key.transpose(0, 1).to(keys.dtype)
        values[pages, :, places] = value.transpose(0, 1).to(values.dtype)


def bytes_per_page(like: States) -> int:
    return sum(own.nbytes for both in Pages(like, 1).states.values() for own in both)


def _zeros(like: Tensor, *shape: int) -> Tensor:
    # numpy's zeros take memory only as they are written, and in huge pages.
    return torch.from_numpy(np.zeros(shape, np.float32)) if like.is_cpu else like.new_zeros(shape)
