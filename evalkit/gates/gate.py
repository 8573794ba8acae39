"""One score against its floor and its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from evalkit.errors import EvalkitError
from evalkit.gates.comparison import aligned, compare_scored, difference
from evalkit.gates.verdict import Verdict, worst
from evalkit.scores.pooled import Pool, pool
from evalkit.scores.result import Result
from evalkit.scores.score import Score
from evalkit.stats.intervals import Values
from evalkit.stats.paired import ROUNDING, Rule, Status
from evalkit.stats.sequential import LOOKS, Population, drop_verdict, floor_verdict


@dataclass(frozen=True)
class Baseline:
    """Earlier results. `model` is the one they were run for, as against any that a test loaded."""

    results: Sequence[Result]
    model: str | None

    def counterpart(self, score: Score) -> Score:
        if isinstance(score.result, Pool):
            return pool(map(self.counterpart, score.result.parts))
        setup = score.result.setup
        named = [
            r for r in self.results if (r.setup.kind, r.setup.title) == (setup.kind, setup.title)
        ]
        # Where none is alike, comparing with the first names the difference.
        found = [r for r in named if not difference(setup, r.setup)] or named[:1]
        if len(found) > 1:
            same_model = [r for r in found if r.setup.model.name == setup.model.name]
            found = same_model or [r for r in found if r.setup.model.name == self.model] or found
        if len(found) > 1:
            raise EvalkitError(f"The baseline has {score.title} for several models. Keep one.")
        if not found or score.metric not in found[0].metrics:
            titles = ", ".join(sorted({result.setup.title for result in self.results}))
            raise EvalkitError(
                f"The baseline has no entry for {score.title}; it has {titles or 'nothing'}. Score "
                "the baseline's checkpoint on it, and promote that run to a new file."
            )
        return Score(found[0], score.metric)


def check(score: Score, floor: float | None, baseline: Score | None, rule: Rule) -> Verdict:
    """Score as many items as the verdict needs, and give it."""
    before = None if baseline is None else aligned(score, baseline)
    floor_holds, no_drop = _look_until_settled(score, floor, before, rule)
    estimate = score.so_far
    statuses: list[Status] = []
    problems, remarks = [], []
    comparison = None
    if before is not None:
        comparison = compare_scored(score, before, rule)
        if estimate.partial:
            comparison = replace(comparison, status=_early(no_drop), items_needed=None)
        statuses.append(comparison.status)
        lines = [f"{score.title} {comparison.headline}", *comparison.details]
        if comparison.status in ("failed", "inconclusive"):
            problems += lines
        else:
            remarks += lines[:2]
    if floor is not None:
        holds = floor_holds if estimate.partial else estimate.value >= floor - ROUNDING
        statuses.append(_early(holds))
        if holds is False:
            problems.append(f"{score.title} is {estimate}, below its floor of {floor:.2%}")
            problems += [f"Missed {item}" for item in score.missed()]
    if estimate.partial:
        remarks.append(f"Stopped early: the figures are of {estimate.count}.")
    return Verdict.on(
        score,
        worst(statuses),
        floor=floor,
        comparison=comparison,
        precision_change=None if baseline is None else _precision_change(score, baseline),
        explanation=problems + remarks,
    )


def _precision_change(score: Score, baseline: Score) -> str | None:
    now, then = (side.result.setup.model.precision for side in (score, baseline))
    return None if now == then else f"The baseline ran in {then}, and this run in {now}."


def _early(holds: bool | None) -> Status:
    """One test can stay open when the other has already failed."""
    return "ungated" if holds is None else "passed" if holds else "failed"


def _look_until_settled(
    score: Score, floor: float | None, before: Values | None, rule: Rule
) -> tuple[bool | None, bool | None]:
    result = score.result
    nothing_to_settle = floor is None and before is None
    if nothing_to_settle and isinstance(result, Pool):
        # Its parts have gates of their own, whose early stops it must not undo.
        result.settle()
        return None, None
    if result.partial and not nothing_to_settle:
        sizes = result.plan.cluster.value_counts()
        population = Population(len(result.plan), len(sizes), int(sizes.max()))
        for fraction in LOOKS:
            result.advance(fraction)
            # Other gates may have scored more. A verdict must not depend on them.
            rows = result.scored[result.draws[result.scored.index] <= fraction]
            values, turns = rows[score.metric], result.draws[rows.index]
            floor_holds = floor is None or floor_verdict(_totals(values, turns), population, floor)
            no_drop = before is None or drop_verdict(
                _totals(values - before[rows.index], turns), population, rule
            )
            if False in (floor_holds, no_drop) or (floor_holds and no_drop):
                result.settle()
                return floor_holds, no_drop
    result.advance(1.0)
    return None, None


def _totals(values: pd.Series, turns: Values) -> Values:
    """Cluster totals, in the order of their turns."""
    return values.groupby(turns).sum().to_numpy(float)
