"""What a gate or an assertion made of a score."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self

from evalkit.gates.comparison import Comparison
from evalkit.results.estimate import Estimate
from evalkit.results.score import Score
from evalkit.stats.paired import Status

_WORST_FIRST: tuple[Status, ...] = ("failed", "inconclusive", "passed", "ungated")


@dataclass(frozen=True)
class Verdict:
    # The ids of the results that the score was made of.
    results: list[str]
    pooled: bool
    title: str
    status: Status
    estimate: Estimate
    floor: float | None = None
    ceiling: float | None = None
    comparison: Comparison | None = None
    # The source text of a plain assert.
    assertion: str | None = None
    # How the baseline's dtype, engine or template differs, which is allowed.
    precision_change: str | None = None
    # The first line says what happened.
    explanation: list[str] = field(default_factory=list)
    # A call of `gate`, a plain assert, or a limit in the thresholds file that no test gated.
    by: Literal["gate", "assert", "file"] = "gate"
    # The categories that it is on, if not all.
    scope: str = ""
    # Whether it has a max_drop, and no baseline to apply that to.
    lacks_baseline: bool = False
    # Under --measure: why the baseline could not be matched.
    not_compared: str = ""
    test: str = ""

    @classmethod
    def on(cls, score: Score, status: Status) -> Self:
        results = [part.result.id for part in score.parts]
        return cls(results, score.is_pooled, score.title, status, score.so_far)

    @property
    def blocks(self) -> bool:
        return self.status in ("failed", "inconclusive")

    def is_on(self, score: Score) -> bool:
        is_its_result = not self.pooled and self.results == [score.result.id]
        return is_its_result and self.estimate.metric.name == score.metric.name


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=_WORST_FIRST.index, default="ungated")
