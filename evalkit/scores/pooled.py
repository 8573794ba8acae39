"""Several scores taken together."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from evalkit.errors import EvalkitError
from evalkit.scores.result import Result
from evalkit.scores.score import Score


class Pool(Result):
    """Every item of every part. One item under several prompts is one cluster."""

    def __init__(self, parts: list[Score]) -> None:
        self.parts = parts
        self.row_metrics = [parts[0].metric]
        first = parts[0].result.setup
        setup = replace(first, kind="pool", benchmark="pooled", prompt="all", fingerprints={})
        super().__init__(setup, self._joined([part.result.plan for part in parts]))
        self.draws = np.concatenate([part.result.draws for part in parts])
        self.advance(0.0)

    def advance(self, fraction: float) -> None:
        for part in self.parts:
            part.result.advance(fraction)
        self.scored = self._joined([part.result.scored for part in self.parts])

    def settle(self) -> None:
        for part in self.parts:
            part.result.settle()

    def describe(self, row: Any) -> str:
        return f"{row.category} {super().describe(row)}"

    def _joined(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        starts = np.cumsum([0, *(part.n for part in self.parts[:-1])])
        return pd.concat(
            table.set_axis(table.index + start).assign(category=part.result.setup.title)
            for part, table, start in zip(self.parts, tables, starts, strict=True)
        )


def pool(scores: Iterable[Score]) -> Score:
    """One score over all the items, so that a gate can catch a small drop everywhere."""
    parts = list(scores)
    if not all(isinstance(part, Score) for part in parts) or len({p.metric for p in parts}) != 1:
        raise EvalkitError("pool() takes one or more scores of the same kind, such as result.acc.")
    return Score(Pool(parts), parts[0].metric)


def overall(scores: Iterable[Score | float]) -> float:
    """The unweighted mean over benchmarks. Scores of one benchmark are averaged first."""
    benchmarks: dict[object, list[float]] = defaultdict(list)
    for index, score in enumerate(scores):
        name = score.result.setup.benchmark if isinstance(score, Score) else index
        benchmarks[name].append(float(score))
    if not benchmarks:
        raise EvalkitError("overall() needs at least one score.")
    return fmean(map(fmean, benchmarks.values()))
