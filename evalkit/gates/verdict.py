"""What a gate or an assertion made of a score."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from evalkit.gates.comparison import Comparison
from evalkit.scores.score import Estimate, Score
from evalkit.stats.paired import Status

_WORST_FIRST: tuple[Status, ...] = ("failed", "inconclusive", "passed", "ungated")


@dataclass(frozen=True)
class Verdict:
    result_id: str
    title: str
    status: Status
    estimate: Estimate
    floor: float | None = None
    comparison: Comparison | None = None
    # The source text of a plain assert.
    assertion: str | None = None
    # How the baseline's dtype or device differs, which is allowed.
    precision_change: str | None = None
    # The first line says what happened.
    explanation: list[str] = field(default_factory=list)

    @classmethod
    def on(cls, score: Score, status: Status, **details: Any) -> Self:
        return cls(score.result.setup.id, score.title, status, score.so_far, **details)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        comparison = None if data["comparison"] is None else Comparison(**data["comparison"])
        return replace(cls(**data), estimate=Estimate(**data["estimate"]), comparison=comparison)

    @property
    def blocks(self) -> bool:
        return self.status in ("failed", "inconclusive")


def worst(statuses: list[Status]) -> Status:
    return min(statuses, key=_WORST_FIRST.index, default="ungated")
