"""What makes a run pass, and what may be promoted. Everything that decides either asks here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalkit.errors import EvalkitError
from evalkit.gates.criteria import Criteria
from evalkit.gates.gate import check
from evalkit.gates.verdict import Verdict
from evalkit.identity.fingerprint import unverified
from evalkit.identity.models import ModelInfo
from evalkit.results.outcomes import Outcomes
from evalkit.results.result import Result
from evalkit.results.setup import MODEL
from evalkit.runs.baselines import baseline_digest
from evalkit.runs.run import BEFORE, BEST, Run, RunStatus
from evalkit.runs.steps import Step, in_pools, pooled_change, steps_of

# Of `large_drop`: how far, in all, promotions may take a score below its best. Two points.
DRIFT = 0.4
_RERUN_OWN = "To drop or change evals on purpose, promote a run of the baseline's own model"


@dataclass(frozen=True)
class Ending:
    """How the tests ended, and what the run was asked to do."""

    tests_failed: bool = False
    interrupted: bool = False
    wanted_gate: bool = False
    wanted_baseline: bool = False
    # Whether --model was typed, even if no test then loaded it.
    named_model: bool = False
    measuring: bool = False
    # Errors that no verdict shows.
    faults: Sequence[str] = ()


@dataclass(frozen=True)
class Decision:
    status: RunStatus
    is_green: bool
    # Those that no verdict gives.
    reasons: list[str]


def conclude(run: Run, ending: Ending) -> Decision:
    reasons = list(ending.faults)
    if ending.wanted_baseline and not run.baseline and not ending.measuring:
        reasons.append("Nothing was compared with the baseline: no gate() got that far.")
    blocking = [verdict for verdict in run.verdicts if verdict.blocks]
    if ending.tests_failed or blocking:
        return Decision("failed", False, reasons)
    if ending.interrupted:
        return Decision("interrupted", False, reasons)
    if reasons:
        return Decision("failed", False, reasons)
    if _checked_its_model(run, ending.named_model):
        return Decision("passed", True, [])
    if ending.measuring and run.results:
        return Decision("measured", True, [])
    if not ending.wanted_gate:
        return Decision("ungated", True, [])
    advice = (
        "Nothing was checked about the model, so the run does not pass. Give a score a floor "
        "(`evalkit floors` proposes them) or a --baseline. To only measure, add --measure."
    )
    return Decision("ungated", False, [advice])


def check_fit(run: Run) -> None:
    """Raise unless the run may be a baseline at all."""
    estimates = [verdict.estimate for verdict in run.verdicts]
    if run.status == "interrupted":
        raise _refusal("was interrupted. Run it again; the cache keeps what was scored")
    if run.status == "failed" or any(verdict.blocks for verdict in run.verdicts):
        raise _refusal("failed")
    if any(result.partial for result in run.results) or any(e.partial for e in estimates):
        raise _refusal("stopped early. Run it again without --early-stop")
    if run.status != "measured" and not (run.status == "passed" and _checked_its_model(run)):
        raise _refusal(
            "passed no gate on its model. Give a score a floor or a baseline, or for a first "
            "baseline, run it with --measure"
        )


def check_first(run: Run) -> None:
    """Raise unless the run may start a new baseline. What it was compared with still counts."""
    compared_with = (run.baseline or {}).get("model")
    if not run.model or run.model.digest != compared_with or not run.model.is_pinned:
        _check_no_large_drop(steps_of(run))


def check_successor(run: Run, current: Run, earlier: Mapping[Result, Result], path: Path) -> None:
    """Raise unless the run may replace `current`. `earlier` has each result's counterpart in it."""
    _check_not_a_sample(run, current, earlier, path)
    subject = _subject(run)
    # Nothing shows that a server with no revision has the weights that it had.
    is_own = bool(subject and subject.is_pinned and _is_same_model(subject, _subject(current)))
    lacking = next(_lacking(run, current, earlier, needs_comparison=not is_own), None)
    if not is_own:
        if (run.baseline or {}).get("digest") != baseline_digest(current):
            raise _refusal(f"was not compared with {path} as it is now. {_advice(run, path)}")
        if lacking:
            raise _refusal(f"{lacking}, which {path} has. Run all the evals. {_RERUN_OWN}")
    elif lacking and run.narrowed:
        raise _refusal(f"left out some tests, and so {lacking}. Run them, or delete them")
    elif lacking and run.baseline and not run.measuring:
        # A routine run of the model in production must not shrink its baseline by accident.
        raise _refusal(f"{lacking}, which {path} has. To drop that on purpose, run with --measure")
    _check_the_uncompared(run, current, earlier, is_own)
    repeated = {new.id for new, old in earlier.items() if _is_repeat(new, old, is_own)}
    steps = [step for step in steps_of(run) if step.score.result.id not in repeated]
    _check_no_large_drop(steps)
    _check_no_drift(steps)


def _advice(run: Run, path: Path) -> str:
    if not any(verdict.not_compared for verdict in run.verdicts):
        return f"Run it with --baseline {path}"
    if (subject := _subject(run)) and (reason := unverified(subject.digest)):
        return (
            f"Its model depends on {reason}, so nothing shows that it is the baseline's own. Give "
            "it a version=, and promote it to a new file"
        )
    return _RERUN_OWN


def _checked_its_model(run: Run, named_model: bool = False) -> bool:
    setups = {result.id: result.setup for result in run.results}
    has_policy = named_model or bool(run.model) or any(map(_has_a_policy, run.results))

    def is_about_it(id: str) -> bool:
        setup = setups[id]
        if setup.kind.subject != MODEL:
            return not has_policy
        is_other_weights = run.model and setup.model and setup.model.dtype
        return not is_other_weights or _is_same_model(run.model, setup.model, any_dtype=True)

    passed = (verdict for verdict in run.verdicts if verdict.status == "passed")
    # A pool of format version 1 does not name its results.
    return any(not verdict.results or any(map(is_about_it, verdict.results)) for verdict in passed)


def _has_a_policy(result: Outcomes) -> bool:
    setup = result.setup
    return setup.kind.subject == MODEL and bool(setup.model) and not setup.judge


def _subject(run: Run) -> ModelInfo | None:
    """The one model that a run is about, if there is one."""
    policies = {r.setup.model for r in run.results if r.setup.kind.subject == MODEL}
    models = policies - {None} if policies else {result.setup.model for result in run.results}
    return run.model or (models.pop() if len(models) == 1 else None)


def _is_same_model(one: ModelInfo | None, other: ModelInfo | None, any_dtype: bool = False) -> bool:
    return bool(
        one and other and one.digest == other.digest and (any_dtype or one.dtype == other.dtype)
    )


def _is_repeat(new: Result, old: Result, is_own: bool) -> bool:
    """Whether it is the baseline's own measurement again, which has no drop to rule out."""
    model, former = new.setup.model, old.setup.model
    was_so_in_v1 = former is not None and new.setup.v1_fingerprints.get("model") == former.digest
    if not (_is_same_model(model, former) or was_so_in_v1 or (is_own and not model)):
        return False
    if model and model.dtype and not model.served_name:
        return True
    # A server, or the user's code, can depend on more than its fingerprint shows.
    steps = [Step(score, 0) for score in new.scores if BEFORE + score.metric.name in new.scored]
    return not any(step.gains(BEFORE)[0].by_item.any() for step in steps)


def _check_not_a_sample(
    run: Run, current: Run, earlier: Mapping[Result, Result], path: Path
) -> None:
    for new in (result for result in run.results if result.setup.sampled):
        same_data = [old for old in current.results if old.setup.benchmark == new.setup.benchmark]
        rivals = [earlier[new]] if new in earlier else same_data
        if larger := [old.total for old in rivals if old.total > new.total]:
            raise _refusal(
                f"has a sample of {new.total:,} items of {new.setup.benchmark}, and {path} has "
                f"{max(larger):,}. Run it without --limit"
            )


def _lacking(
    run: Run, current: Run, earlier: Mapping[Result, Result], needs_comparison: bool
) -> Iterator[str]:
    """What the baseline has or was gated on, and the run does not match."""
    old_ids = {new.id: old.id for new, old in earlier.items()}
    old_results = {old.id: old for old in current.results}
    for old in current.results:
        if old.id not in old_ids.values():
            yield f"lacks {old.scores[0].title}"

    def covers(verdict: Verdict, results: tuple[str, ...], by: str) -> bool:
        was_checked = verdict.comparison is not None if by == "gate" else verdict.status == "passed"
        covered = {old_ids.get(id) for id in verdict.results}
        is_on_it = covered >= set(results) if len(results) > 1 else covered == set(results)
        return is_on_it and not verdict.scope and (was_checked or not needs_comparison)

    for results, metric, by in current.gates:
        verdicts = (verdict for verdict in run.verdicts if verdict.estimate.metric.name == metric)
        if not any(covers(verdict, results, by) for verdict in verdicts):
            title = old_results[results[0]].score(metric).title
            if len(results) > 1:
                title = f"the pool of {title} and {len(results) - 1} more"
            yield f"has no {'comparison' if by == 'gate' else 'check'} for {title}"


def _check_the_uncompared(
    run: Run, current: Run, earlier: Mapping[Result, Result], is_own: bool
) -> None:
    """Scores that matter, and that no gate held to this baseline, are held to it now."""
    is_current = (run.baseline or {}).get("digest") == baseline_digest(current)
    for new, old in earlier.items():
        checked = {
            g.metric for g in run.gates if g.results == (new.id,) and (is_own or g.by == "assert")
        }
        # Format version 1 did not say what was gated.
        checked |= set() if current.gates else {new.metrics[0].name}
        for metric in checked & {metric.name for metric in old.metrics}:
            score = new.score(metric)
            if is_current and any(
                v.is_on(score) and v.comparison is not None for v in run.verdicts
            ):
                continue
            verdict = check(score, Criteria(gates=current.gate_count), [old.score(metric)])
            if verdict.blocks:
                raise _refusal(f"is worse than the baseline: {verdict.explanation[0]}")


def _check_no_large_drop(steps: Sequence[Step]) -> None:
    for pool in in_pools(steps):
        pooled = pooled_change(pool, since=BEFORE)
        change, margin = pooled.change, pooled.distance(pooled.margin)
        if change.largest_drop < pooled.margin:
            continue
        needed = change.items_to_rule_out(pooled.margin)
        more = f"The drop seen is already {margin} or more, so more items like these would not help"
        if needed:
            more = f"About {needed - change.n:,} more items like these would rule it out"
        raise _refusal(
            f"does not rule out a drop of {margin} in {pooled.title}: on {change.n:,} items, it "
            f"could be {pooled.distance(change.largest_drop)}. {more}"
        )


def _check_no_drift(steps: Sequence[Step]) -> None:
    """Each promotion forgives a drop too small to show. Together they must not add up."""
    for pool in in_pools(steps):
        alone = [[step] for step in pool] if len(pool) > 1 else []
        for own in [pool, *alone]:
            if not any(step.has_history for step in own):
                continue
            pooled = pooled_change(own, since=BEST)
            is_shown = pooled.change.is_a_drop(shared_among=1 if own is pool else len(alone))
            if is_shown and -pooled.change.mean > DRIFT * pooled.margin:
                raise _refusal(
                    f"is {pooled.distance(-pooled.change.mean)} worse in {pooled.title} than the "
                    "best baseline so far: small drops have added up. To accept that, promote it "
                    "to a new file"
                )


def _refusal(reason: str) -> EvalkitError:
    return EvalkitError(f"Not promoted: the run {reason}.")
