"""Floors and ceilings proposed from a run, far enough from it to catch only wreckage."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from evalkit.errors import EvalkitError
from evalkit.gates.gains import scale_of
from evalkit.results.metric import VALUE
from evalkit.results.score import Score
from evalkit.runs.run import Run
from evalkit.stats.paired import Rule
from evalkit.writing import write_atomically


@dataclass(frozen=True)
class Proposal:
    # From the section down to the score.
    limits: dict[tuple[str, ...], float]
    # Why each other score has none.
    left_out: list[str]


def propose(run: Run) -> Proposal:
    if run.status == "interrupted" or any(result.partial for result in run.results):
        raise EvalkitError("That run is partial. Propose floors from a whole one.")
    limits: dict[tuple[str, ...], float] = {}
    left_out = []
    for score in _gated(run):
        limit, metric = _limit(score), score.metric
        if reason := _why_not(score, limit, run):
            left_out.append(f"{score.title} {reason}")
        else:
            # Several results under one name share a limit, which must let them all through.
            rivals = limit, limits.get(keys := _keys(score), limit)
            limits[keys] = min(rivals) if metric.higher_is_better else max(rivals)
    return Proposal(limits, left_out)


def added_to(text: str, proposal: Proposal) -> str:
    """A thresholds file with these limits in it. Its comments and its own limits stay."""
    document = tomlkit.parse(text)
    for (*tables, name), limit in proposal.limits.items():
        table = document
        for key in tables:
            if key not in table:
                table[key] = tomlkit.table()
            table = table[key]
        table.setdefault(name, limit)
    return tomlkit.dumps(document)


def add_to_file(path: Path, proposal: Proposal) -> None:
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        write_atomically(path, added_to(text, proposal))
    except (TOMLKitError, UnicodeError, TypeError, AttributeError) as error:
        raise EvalkitError(f"Cannot add to {path}: {error}.") from error


def _gated(run: Run) -> Iterator[Score]:
    gated = {(id, gate.metric) for gate in run.gates for id in gate.results}
    for result in run.results:
        chosen = [score for score in result.scores if (result.id, score.metric.name) in gated]
        yield from chosen if gated else result.scores[:1]


def _limit(score: Score) -> float:
    """A large drop away, or the far end of the interval if that is further, rounded outwards."""
    metric, estimate = score.metric, score.so_far
    far_end = estimate.low if metric.higher_is_better else estimate.high
    room = max(abs(estimate.value - far_end), Rule.large_drop * scale_of(metric, score.sample))
    if not 0 < room < math.inf:
        return math.nan
    decimals = 2 if metric.is_fraction else 1 - math.floor(math.log10(room))
    steps = math.floor((metric.sign * estimate.value - room) * 10**decimals + 1e-9)
    return round(metric.sign * steps / 10**decimals, max(decimals, 0))


def _why_not(score: Score, limit: float, run: Run) -> str:
    verdicts = (verdict for verdict in run.verdicts if verdict.is_on(score) and not verdict.scope)
    if any(verdict.floor is not None or verdict.ceiling is not None for verdict in verdicts):
        return "has a limit already"
    if not score.metric.low < limit < score.metric.high:
        return "has too few items, or is too near its worst, for a limit to catch anything"
    chance = score.so_far.chance
    if chance is not None and score.metric.higher_is_better and limit <= chance:
        return "is too near chance for a floor to catch anything"
    return ""


def _keys(score: Score) -> tuple[str, ...]:
    setup, metric = score.result.setup, score.metric
    prompt = [setup.prompt] if setup.kind.has_prompts else []
    name = [] if metric.name == VALUE else [metric.name]
    return "floors" if metric.higher_is_better else "ceilings", setup.benchmark, *prompt, *name
