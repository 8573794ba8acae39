"""Scores along a training run: the best checkpoint, and where things go wrong."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalkit.errors import EvalkitError
from evalkit.gates.comparison import compare
from evalkit.models.checkpoint import holds_model
from evalkit.runs.files import RESULTS_FILE
from evalkit.runs.run import Run
from evalkit.scores.pooled import pool
from evalkit.scores.score import Score

# Shared among the comparisons along one curve.
ALPHA = 0.05
LONGER_ANSWERS = 1.2
_TRACKED = {"choices": "acc", "preferences": "acc", "duel": "win_rate"}


@dataclass(frozen=True)
class Curve:
    title: str
    scores: list[Score]
    # Positions along the run.
    best: int
    tied: list[int]
    degrades_at: int | None


@dataclass(frozen=True)
class Track:
    steps: list[int]
    names: list[str]
    # The first curve decides the best checkpoint.
    curves: list[Curve]
    warnings: list[str]


def in_step_order(paths: Iterable[Path]) -> list[tuple[int, Path]]:
    """Checkpoints or results, given singly or as the folder that holds them."""
    found: dict[int, Path] = {}
    for path in paths:
        inner = [p for p in sorted(path.glob("*")) if _is_step(p) and re.search(r"\d", p.name)]
        if not inner and not path.is_file() and not _is_step(path):
            raise EvalkitError(f"{path} holds no checkpoints or results named by their step.")
        for entry in inner or [path]:
            name = entry.parent.name if entry.name == RESULTS_FILE else entry.name
            if not (numbers := re.findall(r"\d+", name)):
                raise EvalkitError(f"{entry} has no step in its name, as checkpoint-500 does.")
            if found.setdefault(int(numbers[-1]), entry) != entry:
                raise EvalkitError(f"{entry} and {found[int(numbers[-1])]} are the same step.")
    return sorted(found.items())


def track(runs: Sequence[tuple[int, Run]]) -> Track:
    steps = [step for step, _ in runs]
    first = runs[0][1]
    series = {}
    for result in first.results:
        score = Score(result, _TRACKED[result.setup.kind])
        series[score.title] = [_at_step(step, run, score) for step, run in runs]
    if not series:
        raise EvalkitError(f"The run at step {steps[0]} has no scores.")

    def of_kind(kind: str) -> list[list[Score]]:
        return [scores for scores in series.values() if scores[0].result.setup.kind == kind]

    accuracies, duels = of_kind("choices"), of_kind("duel")
    accuracy = accuracies[0] if accuracies else None
    if len(accuracies) > 1:
        accuracy = [pool(scores) for scores in zip(*accuracies, strict=True)]
    if lead := accuracy or next(iter(duels), None):
        series = {lead[0].title: lead} | series
    warnings = [w for wins in duels if (w := _over_optimisation(steps, wins, accuracy))]
    names = [run.model.name if run.model else f"step {step}" for step, run in runs]
    return Track(steps, names, [_curve(*entry) for entry in series.items()], warnings)


def _is_step(folder: Path) -> bool:
    return holds_model(folder) or (folder / RESULTS_FILE).is_file()


def _at_step(step: int, run: Run, score: Score) -> Score:
    try:
        return run.as_baseline.counterpart(score)
    except EvalkitError as error:
        raise EvalkitError(f"The run at step {step} lacks {score.title}. Run it again.") from error


def _is_worse(scores: list[Score], at: int, than: int) -> bool:
    alpha = ALPHA / max(len(scores) - 1, 1)
    return compare(scores[at], scores[than], alpha=alpha).status == "failed"


def _best(scores: list[Score]) -> int:
    return max(range(len(scores)), key=lambda at: float(scores[at]))


def _curve(title: str, scores: list[Score]) -> Curve:
    best = _best(scores)
    worse = [_is_worse(scores, at, best) for at in range(len(scores))]
    # A dip that the run recovers from is not degradation.
    degrades_at = next((at for at in range(best + 1, len(scores)) if all(worse[at:])), None)
    tied = [at for at in range(len(scores)) if at != best and not worse[at]]
    return Curve(title, scores, best, tied, degrades_at)


def _over_optimisation(steps: list[int], wins: list[Score], accuracy: list[Score] | None) -> str:
    lengths = [score.items.answer_chars.mean() for score in wins]
    for at in range(1, len(steps)):
        signs = []
        if accuracy and _is_worse(accuracy, at, _best(accuracy[:at])):
            signs.append("accuracy has fallen")
        if lengths[at] > LONGER_ANSWERS * lengths[0]:
            signs.append(
                f"answers have grown from {lengths[0]:.0f} to {lengths[at]:.0f} characters"
            )
        if signs and _is_worse(wins, 0, at):
            return (
                f"Likely reward over-optimisation from step {steps[at]}: {wins[at].title} has "
                f"risen while {' and '.join(signs)}."
            )
    return ""
