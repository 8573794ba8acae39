"""Which model produced a score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ModelInfo:
    name: str
    digest: str
    dtype: str = ""
    device: str = ""
    # A hash of what its chat template writes.
    template: str = ""
    # What a server calls it.
    served_name: str = ""
    # Whether the digest tells its weights from all others. A server's may not.
    is_pinned: bool = True
    # What format version 1 stored for this model, where that was another digest.
    v1_digest: str | None = field(default=None, compare=False, repr=False)
    # Where a local checkpoint lies, for floors that name it by another path. Never stored.
    folder: Path | None = field(default=None, compare=False, repr=False)

    @property
    def precision(self) -> str:
        return f"{self.dtype} on {self.device}" if self.dtype else ""

    def __str__(self) -> str:
        known_as = [self.served_name, self.digest[:8] if self.is_pinned else "no revision"]
        named = f"{self.name} ({', '.join(filter(None, known_as))})"
        return f"{named}, {self.precision}" if self.precision else named


class Identified(ABC):
    """A model, or something that stands in for one."""

    @property
    @abstractmethod
    def info(self) -> ModelInfo:
        """Its identity as it is now."""

    @property
    @abstractmethod
    def is_steady(self) -> bool:
        """Whether its work can be put off: it will not change, or else `info` will show it."""
