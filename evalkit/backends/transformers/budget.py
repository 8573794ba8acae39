"""How much goes into one forward pass."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from evalkit.errors import EvalkitError


@dataclass
class Budget:
    tokens: int
    logit_rows: int
    # How many answers are written at once, and the room for their keys and values.
    answers: int = 128
    cache_bytes: int = 2**31
    # What a pass costs beyond its arithmetic, in tokens. A GPU mostly waits for a small one.
    pass_tokens: int = 0

    @classmethod
    def of(cls, model: Any, vocabulary: int) -> Self:
        if model.device.type != "cuda":
            weights = sum(weight.numel() for weight in model.parameters()) * model.dtype.itemsize
            cache_bytes = max(cls.cache_bytes, weights // 4)
            return cls(512, max(2**24 // vocabulary, 128), cache_bytes=cache_bytes)
        cards = {weight.device for weight in model.parameters() if weight.is_cuda}
        free = min(torch.cuda.mem_get_info(card)[0] for card in cards)
        # About 2 MB of activations for each token, and an eighth of the room for float32 logits.
        tokens, logit_rows = min(max(free >> 21, 512), 16384), max(free // 32 // vocabulary, 128)
        return cls(tokens, logit_rows, min(logit_rows, 512), free // 2, pass_tokens=2048)

    @property
    def can_shrink(self) -> bool:
        return max(self.tokens, self.answers) > 1

    def can_keep(self, size: int) -> bool:
        """Whether so many bytes can stay in memory beside the work."""
        return size <= self.cache_bytes // 4

    def attempt[T](self, work: Callable[[], T], divisible: bool) -> T | None:
        """Do `work`. Out of memory, halve the budget and give None, so the caller plans again."""
        try:
            return work()
        except RuntimeError as error:
            # The allocators of the processor and of Apple's GPUs raise a plain RuntimeError.
            is_said = re.search("allocate memory|out of memory", str(error))
            if not (isinstance(error, torch.OutOfMemoryError) or is_said):
                raise
        if not divisible:
            raise EvalkitError(
                "Out of memory at the smallest batch. Free the device, or pass --dtype bfloat16."
            )
        (torch.mps if torch.backends.mps.is_available() else torch.cuda).empty_cache()
        self.tokens, self.logit_rows = max(self.tokens // 2, 1), max(self.logit_rows // 2, 1)
        self.answers, self.cache_bytes = max(self.answers // 2, 1), self.cache_bytes // 2
        return None

    def batches[T](
        self, rows: Sequence[int], size: Callable[[], int], work: Callable[[Sequence[int]], T]
    ) -> Iterator[T]:
        """Do `work` on `rows`, `size()` of them at a time."""
        while rows:
            batch = rows[: max(size(), 1)]
            done = self.attempt(lambda: work(batch), divisible=len(batch) > 1)  # noqa: B023
            if done is not None:
                rows = rows[len(batch) :]
                yield done
