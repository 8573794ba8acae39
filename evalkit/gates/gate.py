"""One score against its limits and its baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from evalkit.gates.comparison import compare_scored
from evalkit.gates.criteria import Criteria
from evalkit.gates.early import Settled, score_until_settled
from evalkit.gates.pairing import paired
from evalkit.gates.verdict import Verdict, worst
from evalkit.results.estimate import Estimate
from evalkit.results.score import Score
from evalkit.stats.paired import Status
from evalkit.text import printable


def check(score: Score, criteria: Criteria, baseline: Sequence[Score] = ()) -> Verdict:
    """Score as many items as the verdict needs, and give it. `baseline` matches its parts."""
    criteria.check_against(score.metric, score.title)
    pairing = paired(score, baseline) if baseline else None
    settled = score_until_settled(score, criteria, pairing)
    estimate = score.so_far
    statuses: list[Status] = []
    problems, remarks = [], []
    comparison = None
    if pairing:
        comparison = compare_scored(score, pairing, criteria)
        if estimate.partial:
            early = _status(settled.no_drop)
            comparison = replace(comparison, status=early, items_needed=None, fallen_categories=[])
        statuses.append(comparison.status)
        lines = [f"{score.title} {comparison.headline}", *comparison.details]
        if comparison.status in ("failed", "inconclusive"):
            problems += lines
        else:
            remarks += lines[:2]
    for holds, breach in _limits(estimate, criteria, settled):
        statuses.append(_status(holds))
        if holds is False:
            line = f"{score.title} is {estimate}, {breach}"
            # After a drop, the items that were lost say more than the worst do.
            problems = (
                [problems[0], line, *problems[1:]] if problems else [line, *score.worst_items()]
            )
    if estimate.partial:
        remarks.append(f"Stopped early: the figures are of {estimate.count}.")
    return replace(
        Verdict.on(score, worst(statuses)),
        floor=criteria.floor,
        ceiling=criteria.ceiling,
        comparison=comparison,
        lacks_baseline=criteria.has_max_drop and not baseline,
        precision_change=_precision_change(score, baseline[0]) if baseline else None,
        explanation=list(map(printable, problems + remarks)),
    )


def _limits(
    estimate: Estimate, criteria: Criteria, settled: Settled
) -> Iterator[tuple[bool | None, str]]:
    """Whether each limit holds, and what to say if it does not."""
    amount, value = estimate.metric.amount, estimate.value
    if criteria.floor is not None:
        holds = settled.floor_holds if estimate.partial else not criteria.is_under_floor(value)
        yield holds, f"below its floor of {amount(criteria.floor)}"
    if criteria.ceiling is not None:
        holds = settled.ceiling_holds if estimate.partial else not criteria.is_over_ceiling(value)
        yield holds, f"above its ceiling of {amount(criteria.ceiling)}"


def _precision_change(score: Score, baseline: Score) -> str | None:
    """How the two were run otherwise: the precision, the device or engine, and the template."""
    now, then = score.result.setup.model, baseline.result.setup.model
    if not (now and then):
        return None
    changes = []
    if now.precision and then.precision and now.precision != then.precision:
        changes.append(f"The baseline ran in {then.precision}, and this run in {now.precision}.")
    if now.template and then.template and now.template != then.template:
        changes.append("The chat template writes a prompt otherwise than the baseline's did.")
    return " ".join(changes) or None


def _status(holds: bool | None) -> Status:
    if holds is None:
        return "ungated"
    return "passed" if holds else "failed"
