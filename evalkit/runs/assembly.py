"""What the tests of a run found, made into one list of results and one of verdicts."""

import json
import platform
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version

from evalkit.errors import EvalkitError
from evalkit.gates.items import match_items, same_items
from evalkit.gates.pairing import Baseline
from evalkit.gates.verdict import Verdict
from evalkit.identity.models import ModelInfo
from evalkit.results.result import Result
from evalkit.runs.baselines import baseline_digest
from evalkit.runs.encoding import setup_json, verdict_json
from evalkit.runs.run import BEFORE, BEST, Run
from evalkit.text import excerpt, listed

_PACKAGES = ("pytest-evalkit", "torch", "transformers", "peft", "datasets")
_TELLS_APART: tuple[Callable[[Result], str], ...] = (
    lambda result: result.setup.model_name,
    lambda result: result.setup.judge.name if result.setup.judge else "",
    lambda result: result.test.partition("::")[2],
)


def new_run(
    results: Sequence[Result],
    verdicts: Sequence[Verdict],
    model: ModelInfo | None,
    baseline: Run | None,
    baseline_name: str,
) -> Run:
    """Its status is still to be decided."""
    run = Run(
        "ungated",
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        model=model,
        versions={"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
    )
    run.results, run.verdicts = assembled(results, verdicts)
    if baseline and any(verdict.comparison is not None for verdict in run.verdicts):
        weights = baseline.model.digest if baseline.model else ""
        run.baseline = {
            "name": baseline_name,
            "digest": baseline_digest(baseline),
            "model": weights,
        }
        matched = add_earlier_outcomes(run.results, baseline.as_baseline).values()
        scored = {result.setup.title for result in (*matched, *run.results)}
        if unscored := [own.title for own in baseline.results if own.setup.title not in scored]:
            run.notes.append(f"The baseline also has {listed(unscored)}, which this run left out.")
    return run


def assembled(
    results: Sequence[Result], verdicts: Sequence[Verdict]
) -> tuple[list[Result], list[Verdict]]:
    """Each measurement once, and no two under one title."""
    kept_for = _without_repeats(results)
    distinct = sorted(set(kept_for.values()), key=lambda result: (result.setup.title, result.test))
    for result, label in zip(distinct, labels(distinct), strict=True):
        result.label = label
    linked = [_linked(verdict, [kept_for[id] for id in verdict.results]) for verdict in verdicts]
    once = {_identity(verdict): verdict for verdict in _without_overruled(linked)}
    return distinct, sorted(_pools_apart(list(once.values()), kept_for), key=lambda v: v.title)


def labels(results: Sequence[Result]) -> list[str]:
    """For each result, what tells it from the others of its title."""
    by_title = defaultdict(list)
    for result in results:
        by_title[result.setup.title].append(result)
    found: dict[Result, str] = {}
    for group in (group for group in by_title.values() if len(group) > 1):
        ways = ([tell(result) for result in group] for tell in _TELLS_APART)
        numbers = [str(number) for number in range(1, len(group) + 1)]
        names = next((way for way in ways if len(set(way)) == len(way)), numbers)
        found |= dict(zip(group, names, strict=True))
    return [found.get(result, "") for result in results]


def add_earlier_outcomes(results: Sequence[Result], baseline: Baseline) -> dict[Result, Result]:
    """Put what the baseline has of each item beside it. Gives each result's counterpart."""
    counterparts = {}
    for result in results:
        stale = [name for name in result.scored if name.startswith((BEFORE, BEST))]
        result.scored = result.scored.drop(columns=stale)
        # Where the two do not compare, a gate has said so, or there was none to.
        with suppress(EvalkitError):
            if earlier := baseline.find(result):
                # A stored result that stopped early knows only the items that it scored.
                matched = (
                    same_items(result, earlier)
                    if result.partial
                    else match_items(result, earlier).rows
                )
                rows = earlier.scored.reindex(matched).set_axis(result.scored.index)
                own = [name for name in rows if name in result.scored and name not in result.plan]
                best = [name for name in rows if name.startswith(BEST)]
                result.scored = result.scored.assign(**rows[own].add_prefix(BEFORE), **rows[best])
                counterparts[result] = earlier
    return counterparts


def _without_repeats(results: Sequence[Result]) -> dict[str, Result]:
    """Several tests can score the same thing, some of them further than others."""
    kept_for: dict[str, Result] = {}
    by_setup: dict[str, list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda result: (-len(result.scored), result.test)):
        if result.id not in kept_for:
            alike = by_setup[json.dumps(setup_json(result.setup))]
            kept_for[result.id] = next((kept for kept in alike if _repeats(result, kept)), result)
            if kept_for[result.id] is result:
                alike.append(result)
    return kept_for


def _repeats(result: Result, kept: Result) -> bool:
    """Weights answer the same each time, but for rounding. A user's code may not."""
    if result.setup.model and result.setup.model.dtype:
        return True
    columns = [column for metric in result.metrics for column in metric.columns]
    own, other = (side.scored.set_index("id").filter(columns) for side in (result, kept))
    return own.equals(other.reindex(own.index))


def _without_overruled(verdicts: list[Verdict]) -> list[Verdict]:
    """A gate has read the thresholds file itself, and its keywords override it."""
    gated = {(*v.results, v.estimate.metric) for v in verdicts if v.by == "gate" and not v.pooled}
    return [
        verdict
        for verdict in verdicts
        if verdict.by != "file"
        or verdict.scope
        or (*verdict.results, verdict.estimate.metric) not in gated
    ]


def _identity(verdict: Verdict) -> str:
    """Two tests can reach one verdict. Those that reach none are kept, to be counted by test."""
    test = verdict.test if verdict.status == "ungated" else ""
    return json.dumps(verdict_json(replace(verdict, test=test)))


def _linked(verdict: Verdict, results: list[Result]) -> Verdict:
    linked = replace(verdict, results=[result.id for result in results])
    if verdict.pooled:
        return linked
    (result,) = results
    return _retitled(linked, result.setup.title, result.title)


def _pools_apart(verdicts: list[Verdict], results: dict[str, Result]) -> list[Verdict]:
    pools = defaultdict(set)
    for verdict in verdicts:
        pools[verdict.title].add(tuple(verdict.results))

    def told_apart(verdict: Verdict) -> Verdict:
        if not verdict.pooled or len(pools[verdict.title]) == 1:
            return verdict
        parts = excerpt(", ".join(results[id].title for id in verdict.results), 48)
        return _retitled(verdict, verdict.title, f"{verdict.title} ({parts})")

    return list(map(told_apart, verdicts))


def _retitled(verdict: Verdict, old: str, new: str) -> Verdict:
    def renamed(text: str) -> str:
        return new + text.removeprefix(old) if text.startswith(old) else text

    explanation = list(map(renamed, verdict.explanation))
    return replace(verdict, title=renamed(verdict.title), explanation=explanation)
