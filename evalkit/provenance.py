"""What produced a score."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelInfo:
    name: str
    digest: str
    dtype: str = ""
    device: str = ""

    @property
    def precision(self) -> str:
        return f"{self.dtype} on {self.device}" if self.dtype else ""
