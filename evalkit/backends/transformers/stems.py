"""Long prefixes that many prompts share, such as few-shot examples, are kept once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from evalkit.backends.tokens import Ids
from evalkit.backends.transformers.attention import States
from evalkit.backends.transformers.tree import common_length

_DEEPEST_SEARCH = 32


@dataclass(eq=False)
class Stem:
    tokens: Ids
    # Empty until a row needs them.
    states: States = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def nbytes(self) -> int:
        return sum(own.nbytes for both in self.states.values() for own in both)


def find_stems(prompts: Sequence[Ids], rows: int, least_saving: int) -> list[Stem]:
    """One for each of the prompts, which are sorted. `rows` of them can run at once.

    A stem must spare them `least_saving` tokens.
    """
    # A prompt's last token is always its own, since its logits start the answer.
    shared = np.array([common_length(a[:-1], b[:-1]) for a, b in pairwise(prompts)])
    none = Stem(prompts[0][:0])

    def best(start: int, stop: int, depth: int) -> tuple[float, list[Stem]]:
        """One stem for all of these prompts, or else the best for each branch below it."""
        count = stop - start
        if count == 1 or depth == _DEEPEST_SEARCH:
            return 0, [none] * count
        between = shared[start : stop - 1]
        length = int(between.min())
        whole = (count - 1) * length - least_saving * max(count / rows, 1)
        cuts = [start, *(start + 1 + np.flatnonzero(between == length)).tolist(), stop]
        branches = [best(a, b, depth + 1) for a, b in pairwise(cuts)]
        apart = sum(saving for saving, _ in branches)
        if whole > apart:
            return whole, [Stem(prompts[start][:length])] * count
        return apart, [stem for _, stems in branches for stem in stems]

    return best(0, len(prompts), 0)[1]
