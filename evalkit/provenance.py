"""What produced a score."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from evalkit.digest import digest


@dataclass(frozen=True)
class ModelInfo:
    name: str
    digest: str
    dtype: str = ""
    device: str = ""

    @property
    def precision(self) -> str:
        return f"{self.dtype} on {self.device}" if self.dtype else ""


@dataclass(frozen=True)
class Setup:
    """What was measured. Results can be compared when all but `model` agrees."""

    kind: str
    benchmark: str
    prompt: str
    model: ModelInfo
    fingerprints: dict[str, str]
    judge: ModelInfo | None = None

    @property
    def title(self) -> str:
        return f"{self.benchmark}/{self.prompt}"

    @property
    def id(self) -> str:
        return digest(asdict(self))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        judge = data["judge"] and ModelInfo(**data["judge"])
        return replace(cls(**data), model=ModelInfo(**data["model"]), judge=judge)
