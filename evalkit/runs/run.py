"""Everything that one run measured and decided."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from evalkit.gates.gate import Baseline
from evalkit.gates.verdict import Verdict, worst
from evalkit.provenance import ModelInfo, Setup
from evalkit.scores.result import Result
from evalkit.scores.score import Score
from evalkit.stats.paired import Status
from evalkit.text import excerpt

RunStatus = Literal["passed", "failed", "ungated", "interrupted"]
_QUESTION_CHARACTERS = 160


class StoredResult(Result):
    """A result read back from JSON. It needs no model, and no torch."""

    def __init__(
        self, setup: Setup, rows: pd.DataFrame, total: int, metrics: list[str], notes: list[str]
    ) -> None:
        if not 0 < len(rows) <= total or not np.isfinite(rows[metrics].to_numpy(float)).all():
            raise ValueError(f"{setup.title} has missing values")
        super().__init__(setup, rows.reindex(range(total)))
        self.scored = rows
        self.row_metrics = metrics
        self._notes = notes

    @property
    def notes(self) -> list[str]:
        return self._notes

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        rows = pd.DataFrame(data["items"])
        rows = rows[list(dict.fromkeys(["id", "category", "cluster", "question", *rows]))]
        setup = Setup.from_json(data["setup"])
        return cls(setup, rows, data["total"], list(data["scores"]), data["notes"])


def result_json(result: Result) -> dict[str, Any]:
    items = result.scored.to_dict("list")
    items["question"] = [excerpt(text, _QUESTION_CHARACTERS) for text in items["question"]]
    return {
        "setup": asdict(result.setup),
        "partial": result.partial,
        "total": len(result.plan),
        "scores": {name: asdict(Score(result, name).so_far) for name in result.metrics},
        "notes": result.notes,
        "items": items,
    }


@dataclass
class Run:
    status: RunStatus
    created: str = ""
    model: ModelInfo | None = None
    # The name and the content hash of what the run was compared with.
    baseline: dict[str, str] | None = None
    versions: dict[str, str] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def as_baseline(self) -> Baseline:
        return Baseline(self.results, self.model.name if self.model else None)

    @property
    def scores(self) -> pd.DataFrame:
        """One row a score."""
        return pd.DataFrame(
            {
                **_labels(result),
                "metric": metric,
                **asdict(Score(result, metric).so_far),
                "partial": result.partial,
                "verdict": self.verdict_on(Score(result, metric)),
            }
            for result in self.results
            for metric in result.metrics
        )

    @property
    def items(self) -> pd.DataFrame:
        """One row an item, for every result."""
        tables = [r.scored.assign(**_labels(r), partial=r.partial) for r in self.results]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def verdict_on(self, subject: Result | Score) -> Status:
        """The worst verdict on one score, or on any score of a result."""
        result, title = (
            (subject.result, subject.title) if isinstance(subject, Score) else (subject, None)
        )
        wanted = result.setup.id
        return worst(
            [v.status for v in self.verdicts if v.result_id == wanted and title in (None, v.title)]
        )


def _labels(result: Result) -> dict[str, str]:
    setup = result.setup
    return {"model": setup.model.name, "benchmark": setup.benchmark, "prompt": setup.prompt}
