"""Making a run the baseline that later runs must match."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import SoftFileLock, Timeout

from evalkit.errors import EvalkitError
from evalkit.gates.items import match_items
from evalkit.results.result import Result
from evalkit.runs.assembly import add_earlier_outcomes
from evalkit.runs.decisions import check_first, check_fit, check_successor
from evalkit.runs.files import load_results, save_baseline
from evalkit.runs.run import BEST, Run
from evalkit.runs.steps import Step, in_pools, pooled_change, steps_of
from evalkit.text import listed

_LOCK_SECONDS = 120


def promote(results: Path, to: Path) -> tuple[Run, list[str]]:
    """Gives the run, and lines on what came and went."""
    run = load_results(results)
    if not run.created:
        raise EvalkitError(f"{results} is a baseline. Promote the results of a run.")
    if to.is_dir():
        raise EvalkitError(f"{to} is a folder. Name the baseline file, such as {to}/prod.json.")
    check_fit(run)
    with _alone_with(to):
        current = load_results(to) if to.exists() else None
        if current and current.created:
            raise EvalkitError(f"{to} holds a run's results, which a baseline would overwrite.")
        changes = succeed(run, current, to)
        save_baseline(run, to)
    return run, changes


def succeed(run: Run, current: Run | None, path: Path) -> list[str]:
    """Make a fit run ready to be saved in the place of `current`, or raise."""
    if current is None:
        check_first(run)
        _remember_the_best(run, [])
        return []
    earlier = add_earlier_outcomes(run.results, current.as_baseline)
    check_successor(run, current, earlier, path)
    _remember_the_best(run, steps_of(run))
    return list(dict.fromkeys(_came_and_went(run, current, earlier)))


@contextmanager
def _alone_with(baseline: Path) -> Iterator[None]:
    """Two promotions that both read the old baseline would both pass, and the later would win."""
    file = baseline.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    # A soft lock leaves no file behind in a folder that is committed.
    lock = file.with_name(f".{file.name}.lock")
    try:
        with SoftFileLock(lock, timeout=_LOCK_SECONDS):
            yield
    except Timeout as error:
        raise EvalkitError(
            f"Another promotion holds {lock}. If none is running, delete it."
        ) from error


def _remember_the_best(run: Run, steps: list[Step]) -> None:
    """A pool at a time: the best of each noisy score alone would be a model that never was."""
    for pool in in_pools(steps):
        is_best = pooled_change(pool, since=BEST).change.mean >= 0
        for step in pool:
            step.hand_on_best(is_best)
    kept = {(s.score.result.id, BEST + column) for s in steps for column in s.score.metric.columns}
    for result in run.results:
        stale = [n for n in result.scored if n.startswith(BEST) and (result.id, n) not in kept]
        result.scored = result.scored.drop(columns=stale)


def _came_and_went(run: Run, current: Run, earlier: Mapping[Result, Result]) -> Iterator[str]:
    came = [f"{r.title} ({r.total:,} items)" for r in run.results if r not in earlier]
    went = [f"{r.title} ({r.total:,} items)" for r in current.results if r not in earlier.values()]
    both = [title for title in came if title in went]
    for label, own in (("New", came), ("Gone", went), ("Replaced", both)):
        if titles := [title for title in own if own is both or title not in both]:
            yield f"{label}: {listed(titles, most=40)}"
    for new, old in earlier.items():
        yield from (f"{new.setup.benchmark} has {edit}" for edit in match_items(new, old).edits)
