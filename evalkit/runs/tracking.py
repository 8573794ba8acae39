"""Scores along a training run: the best checkpoint, and where things go wrong."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evalkit.backends.transformers.checkpoint import holds_model
from evalkit.errors import EvalkitError
from evalkit.gates.comparison import compare_gains
from evalkit.gates.criteria import Criteria
from evalkit.gates.gains import Gains
from evalkit.gates.pairing import paired
from evalkit.results.metric import Metric
from evalkit.results.pool import PooledScore, pool
from evalkit.results.score import Score
from evalkit.results.setup import MODEL
from evalkit.runs.folder import RESULTS_FILE, final_step, steps_reported
from evalkit.runs.run import Run
from evalkit.stats.intervals import renumbered
from evalkit.tasks.kinds import ACC

# Shared among the comparisons along one curve.
ALPHA = 0.05
LONGER_ANSWERS = 1.2
# In a trainer's output, where EvalCallback writes.
CALLBACK_FOLDER = "evalkit"
_NAMED_STEP = re.compile(r"(?:step|checkpoint|ckpt|epoch|iter(?:ation)?)s?[-_=]?(\d+)", re.I)
# Not the number in w4, int8, Q4_0, 4bit or 7B.
_BARE_STEP = re.compile(r"(?<![^\W_])(?<!\d[_.])(\d+)(?![^\W_]|[-_]?bits?\b|\.\d)")


@dataclass(frozen=True)
class Curve:
    title: str
    scores: list[Score]
    # Positions along the run.
    best: int
    tied: list[int]
    degrades_at: int | None

    @property
    def metric(self) -> Metric:
        return self.scores[0].metric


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
        inner = _steps_in(path) or _steps_in(path / CALLBACK_FOLDER)
        if not inner and not path.is_file() and not _is_step(path):
            raise EvalkitError(f"{path} holds no checkpoints or results named by their step.")
        for entry in inner or [path]:
            if found.setdefault(step := _step_of(entry), entry) != entry:
                raise EvalkitError(f"{entry} and {found[step]} are the same step.")
    return sorted(found.items())


def folder_of_steps(path: Path) -> Path | None:
    """Itself, or a callback's inside it. None where it is one run's report, or has no steps."""
    if (path / RESULTS_FILE).exists():
        return None
    return next((own for own in (path, path / CALLBACK_FOLDER) if steps_reported(own)), None)


def live_name(output_dir: Path | str, step: int) -> str:
    """Of a model that a callback scores."""
    return f"{output_dir} at step {step}"


def unsaved_best(tracked: Track, paths: Mapping[int, Path]) -> list[str]:
    """A warning, if the best step is a callback's and no checkpoint has its weights."""
    lead, names = tracked.curves[0], dict(zip(tracked.steps, tracked.names, strict=True))
    best = tracked.steps[lead.best]
    if not names[best].endswith(live_name("", best)):
        return []
    if not best:
        return ["Step 0 is the model before training."]
    saved = {
        step: weights
        for step, name in names.items()
        if (weights := _saved_weights(step, name, paths[step]))
    }
    if best in saved:
        return []
    warning = f"No checkpoint of step {best} was found: it was never saved, or is gone."
    if not saved:
        return [warning]
    scores = dict(zip(tracked.steps, lead.scores, strict=True))
    second = max(saved, key=lambda step: lead.metric.sign * float(scores[step]))
    return [f"{warning} The best scored step that has one is {second} ({saved[second]})."]


def _saved_weights(step: int, name: str, path: Path) -> Path | None:
    folder = (path.parent if path.is_file() else path).absolute().parent
    # The name's path is relative to where the training ran, and the folder may have moved since.
    output_dir = Path(name.removesuffix(live_name("", step)))
    if folder.name == CALLBACK_FOLDER and _holds_weights(folder.parent):
        output_dir = folder.parent
    places = [output_dir / f"checkpoint-{step}"]
    if step == final_step(folder):
        places.append(output_dir)
    return next(filter(holds_model, places), None)


def _holds_weights(output_dir: Path) -> bool:
    return any(map(holds_model, [output_dir, *output_dir.glob("checkpoint-*")]))


def _steps_in(folder: Path) -> list[Path]:
    return [own for own in sorted(folder.glob("*")) if _is_step(own) and re.search(r"\d", own.name)]


def _step_of(path: Path) -> int:
    name = path.parent.name if path.name == RESULTS_FILE else path.name
    if not (numbers := _NAMED_STEP.findall(name) or _BARE_STEP.findall(name)):
        raise EvalkitError(
            f"{path} has no step in its name, as checkpoint-500 does. For runs that are no steps "
            "of one training, use `evalkit compare`."
        )
    return int(numbers[-1])


def track(runs: Sequence[tuple[int, Run]]) -> Track:
    unscored = [
        f"Step {step} could not be scored. {next(iter(run.reasons), '')}".strip()
        for step, run in runs[1:]
        if not run.results
    ]
    runs = [runs[0], *((step, run) for step, run in runs[1:] if run.results)]
    steps = [step for step, _ in runs]
    series = {
        score.title: [_at_step(step, run, score) for step, run in runs]
        for score in [*_tracked(runs[0][1]), *runs[0][1].pools]
    }
    if not series:
        raise EvalkitError(f"The run at step {steps[0]} has no scores.")
    leading = {title: scores for title, scores in series.items() if _leads(scores[0])}
    benchmarks = {t: scores for t, scores in leading.items() if _is_accuracy(scores[0])}
    judged = {title: scores for title, scores in leading.items() if scores[0].result.setup.judge}
    if len(benchmarks) > 1:
        pooled = [pool(scores) for scores in zip(*benchmarks.values(), strict=True)]
        title = pooled[0].title
        if title in series and series[title][0].n != pooled[0].n:
            # A gate's own pool has that name, and other parts.
            title = "every benchmark, pooled acc"
        benchmarks = {title: pooled}
    accuracy = next(iter(benchmarks.values()), None)
    warnings = [w for wins in judged.values() if (w := _over_optimisation(steps, wins, accuracy))]
    names = [run.model.name if run.model else f"step {step}" for step, run in runs]
    first = benchmarks or judged or _by_preference(leading)
    ordered = first | {title: scores for title, scores in series.items() if title not in first}
    return Track(steps, names, [_curve(*entry) for entry in ordered.items()], unscored + warnings)


def _tracked(run: Run) -> list[Score]:
    """Those that their kind asks for, and those that were gated."""
    return [
        score
        for result in run.results
        for score in result.scores
        if score.metric.name in (result.setup.kind.tracked or [score.metric.name])
        or any(verdict.is_on(score) for verdict in run.verdicts)
    ]


def _leads(score: Score) -> bool:
    kind = score.result.setup.kind
    return kind.subject == MODEL and score.metric == kind.metrics[0] and not score.is_pooled


def _is_accuracy(score: Score) -> bool:
    return score.result.setup.kind.has_prompts and score.metric == ACC


def _by_preference(series: dict[str, list[Score]]) -> dict[str, list[Score]]:
    """A rate of success says more about which checkpoint is best than a cost does."""

    def is_cost(title: str) -> bool:
        metric = series[title][0].metric
        return not (metric.is_fraction and metric.higher_is_better)

    return {title: series[title] for title in sorted(series, key=is_cost)}


def _is_step(folder: Path) -> bool:
    return holds_model(folder) or (folder / RESULTS_FILE).is_file()


def _at_step(step: int, run: Run, score: Score) -> Score:
    try:
        parts = run.as_baseline.counterparts(score)
        paired(score, parts)
    except EvalkitError as error:
        raise EvalkitError(f"The run at step {step} lacks {score.title}. {error}") from error
    return PooledScore(parts, score.title) if score.is_pooled else parts[0]


def _is_worse(scores: list[Score], at: int, than: int) -> bool:
    """By the paired test on the whole score."""
    score, criteria = scores[at], Criteria(alpha=ALPHA / max(len(scores) - 1, 1))
    pairing = paired(score, scores[than].parts)
    rows = np.flatnonzero(pairing.is_paired)
    gains = Gains.over(score.metric, score.sample[rows], pairing.before[rows])
    rule = criteria.rule(score.metric, gains.before, gains.unit)
    return compare_gains(gains, renumbered(score.result.clusters[rows]), rule).status == "failed"


def _best(scores: list[Score]) -> int:
    return max(range(len(scores)), key=lambda at: scores[at].metric.sign * float(scores[at]))


def _curve(title: str, scores: list[Score]) -> Curve:
    best = _best(scores)
    worse = [_is_worse(scores, at, best) for at in range(len(scores))]
    # A dip that the run recovers from is not degradation.
    degrades_at = next((at for at in range(best + 1, len(scores)) if all(worse[at:])), None)
    tied = [at for at in range(len(scores)) if at != best and not worse[at]]
    return Curve(title, scores, best, tied, degrades_at)


def _over_optimisation(steps: list[int], wins: list[Score], accuracy: list[Score] | None) -> str:
    lengths = [score.result.scored.answer_chars.mean() for score in wins]
    values = [float(score) for score in accuracy or ()]
    for at in range(1, len(steps)):
        if not _is_worse(wins, 0, at):
            continue
        signs = []
        if accuracy and _is_worse(accuracy, at, values.index(max(values[:at]))):
            signs.append("accuracy has fallen")
        if lengths[at] > LONGER_ANSWERS * lengths[0]:
            signs.append(
                f"answers have grown from {lengths[0]:.0f} to {lengths[at]:.0f} characters"
            )
        if signs:
            return (
                f"Likely reward over-optimisation from step {steps[at]}: {wins[at].title} has "
                f"risen while {' and '.join(signs)}."
            )
    return ""
