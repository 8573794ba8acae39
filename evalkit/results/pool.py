"""Several scores taken together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.errors import EvalkitError
from evalkit.results.outcomes import Grouping, Outcomes
from evalkit.results.score import Score
from evalkit.results.setup import Setup
from evalkit.stats.intervals import Values
from evalkit.text import printable

POOLED = "pooled"


class Pool(Outcomes):
    """Every item of every part. One item under several prompts is one cluster."""

    def __init__(self, parts: list[Score]) -> None:
        self._parts = parts
        first = parts[0].result.setup
        kind = replace(first.kind, metrics=(parts[0].metric,))
        setup = Setup(kind, POOLED, "all", first.model, {})
        super().__init__(setup, self._joined([part.result.plan for part in parts]))
        self.scored = self._joined([part.result.scored for part in parts])

    def advance(self, fraction: float) -> None:
        for part in self._parts:
            part.result.advance(fraction)
        if sum(len(part.result.scored) for part in self._parts) > len(self.scored):
            self.scored = self._joined([part.result.scored for part in self._parts])

    def settle(self) -> None:
        for part in self._parts:
            part.result.settle()

    @cached_property
    def draws(self) -> Values:
        return np.concatenate([part.result.draws for part in self._parts])

    @cached_property
    def groupings(self) -> list[Grouping]:
        """By part, and then by the parts' own categories."""
        if len(self._parts) == 1:
            return self._parts[0].result.groupings
        names: list[str] = []
        codes = []
        for part in self._parts:
            (own,) = part.result.groupings
            codes.append(own.codes + len(names))
            names += [f"{part.result.title} {name}".rstrip() for name in own.names]
        by_part = Grouping.by(self.plan.category)
        has_categories = len(names) > len(self._parts)
        return [by_part, Grouping(names, np.concatenate(codes))] if has_categories else [by_part]

    def describe(self, positions: NDArray[np.intp], figures: list[str] | None = None) -> list[str]:
        parts, items = (
            self.scored.category.array.take(positions),
            super().describe(positions, figures),
        )
        return [f"{printable(part)} {item}" for part, item in zip(parts, items, strict=True)]

    def _joined(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        starts = np.cumsum([0, *(part.n for part in self._parts[:-1])])
        joined = pd.concat(tables)
        sizes = list(map(len, tables))
        joined.index = joined.index.to_numpy() + starts.repeat(sizes)
        titles = pd.array([part.result.title for part in self._parts], dtype=joined.category.dtype)
        return joined.assign(category=titles.repeat(sizes))


class PooledScore(Score):
    is_pooled = True

    def __init__(self, parts: list[Score], title: str | None = None) -> None:
        super().__init__(Pool(parts), parts[0].metric, parts[0].on_comparison)
        self._parts = parts
        self._title = title

    @property
    def title(self) -> str:
        return self._title or super().title

    @property
    def parts(self) -> list[Score]:
        return self._parts


def pool(scores: Iterable[Score]) -> Score:
    """One score over all the items, so that a gate can catch a small drop everywhere."""
    given = list(scores)
    if not given or not all(isinstance(score, Score) for score in given):
        raise EvalkitError("pool() takes one or more scores of the same kind, such as result.acc.")
    parts = [part for score in given for part in score.parts]
    if odd := next((part for part in parts if part.metric != parts[0].metric), None):
        raise EvalkitError(
            f"pool() takes scores of the same kind. {parts[0].title} and {odd.title} differ in "
            "their metric, or in its direction, bounds or unit."
        )
    return PooledScore(parts)


def pools_by_metric(scores: Sequence[Score]) -> list[Score]:
    metrics = dict.fromkeys(score.metric for score in scores)
    return [pool(score for score in scores if score.metric == metric) for metric in metrics]


def overall(scores: Iterable[Score | float]) -> float:
    """The unweighted mean over benchmarks. Scores of one benchmark are averaged first."""
    benchmarks: dict[object, list[float]] = defaultdict(list)
    scales = set()
    for index, score in enumerate(scores):
        name: object = index
        if isinstance(score, Score):
            name = index if score.is_pooled else score.result.setup.benchmark
            scales.add((score.metric.higher_is_better, score.metric.bounds, score.metric.unit))
        benchmarks[name].append(float(score))
    if not benchmarks:
        raise EvalkitError("overall() needs at least one score.")
    if len(scales) > 1:
        raise EvalkitError("overall() cannot average scores of other directions, bounds or units.")
    return fmean(map(fmean, benchmarks.values()))
