"""What a test found, on its way to the end of the run. xdist can send only plain data."""

import json
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass
class Findings:
    """Results, verdicts and models are in the JSON of `runs.encoding`."""

    results: list[dict[str, Any]] = field(default_factory=list)
    verdicts: list[dict[str, Any]] = field(default_factory=list)
    models: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # For the terminal alone.
    hints: list[str] = field(default_factory=list)
    # The thresholds files that were read.
    thresholds: list[str] = field(default_factory=list)
    # The tests that asked for `gate`, and those of them that were skipped.
    gating_tests: list[str] = field(default_factory=list)
    skipped_tests: list[str] = field(default_factory=list)
    # The evals that a bare `pytest` left out, for want of a model.
    left_out: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def add(self, other: Self) -> None:
        for name, entries in vars(other).items():
            vars(self)[name] += entries

    def as_text(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(**json.loads(text))
