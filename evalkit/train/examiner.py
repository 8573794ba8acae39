"""One training run's evaluations: each step's scores, their gates, and its report."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from evalkit.api.context import Context, using
from evalkit.api.measuring import evaluate
from evalkit.backends.model import Model
from evalkit.backends.opening import unwrapped
from evalkit.backends.transformers.backend import PausedBackend
from evalkit.errors import EvalkitError
from evalkit.gates.criteria import Criteria
from evalkit.gates.keeper import Keeper
from evalkit.gates.thresholds import Thresholds
from evalkit.reports.publish import write_report
from evalkit.results.pool import pools_by_metric
from evalkit.results.result import Result
from evalkit.results.score import Score
from evalkit.runs.assembly import new_run
from evalkit.runs.decisions import Ending, conclude
from evalkit.runs.files import load_results, results_text
from evalkit.runs.folder import (
    FINAL_STEP_FILE,
    RESULTS_FILE,
    set_aside,
    step_folder,
    steps_reported,
)
from evalkit.runs.run import Run
from evalkit.runs.tracking import live_name
from evalkit.settings import PathLike, Settings
from evalkit.writing import write_atomically

type Eval = PathLike | Callable[[Model], object]
type Logs = Mapping[str, float]
# As a baseline: the model before its first step.
START = "start"
# MLflow takes no other characters in a name.
_UNLOGGABLE = re.compile(r"[^\w./-]+")


@dataclass
class Examiner:
    evals: Sequence[Eval]
    prompt: PathLike
    settings: Settings
    thresholds: Thresholds
    given_baseline: Run | PathLike | None
    baseline_name: str
    _baseline: Run | None = field(default=None, init=False)

    def begin(self, folder: Path, output_dir: Path, evaluations: int) -> None:
        self._folder, self._output_dir, self._evaluations = folder, output_dir, evaluations
        self._baseline = self.given_baseline if isinstance(self.given_baseline, Run) else None

    def go_on_from(self, step: int, history: Sequence[Logs]) -> int:
        """`step` is above 0 where a run is resumed. Gives the failures in a row that lead to it."""
        if step and self.given_baseline == START:
            self._baseline = self._own_start(step, history)
        (self._folder / FINAL_STEP_FILE).unlink(missing_ok=True)
        # An earlier attempt's later steps are not on this run's curve.
        for reported in steps_reported(self._folder):
            if reported > step or not step:
                set_aside(step_folder(self._folder, reported))
        latest = filter(None, reversed(steps_reported(self._folder)))
        statuses = (load_results(step_folder(self._folder, own)).status for own in latest)
        return len(list(takewhile(lambda status: status == "failed", statuses)))

    def _own_start(self, step: int, history: Sequence[Logs]) -> Run:
        """The checkpoint's log tells its step 0 from that of a later attempt in the same folder."""
        if 0 in steps_reported(self._folder):
            start = load_results(step_folder(self._folder, 0))
            if any(_records(logs, start) for logs in history if logs.get("step") == 0):
                return start
        raise EvalkitError(
            f"This run resumes at step {step}, and {self._folder} has no scores from its start: "
            "they were never made, or another attempt has replaced them. Give EvalCallback "
            "another baseline=, or None."
        )

    def note_fault(self, step: int, reason: str) -> None:
        """So that the step does not vanish from the curves."""
        run = new_run([], [], None, None, "")
        run.status, run.reasons = "failed", [reason]
        write_atomically(step_folder(self._folder, step) / RESULTS_FILE, results_text(run))

    def note_end(self, step: int) -> None:
        """The weights that training left need not be those of its highest step."""
        write_atomically(self._folder / FINAL_STEP_FILE, f"{step}\n")

    def examine(self, built: object, tokenizer: object, step: int) -> Run:
        name = live_name(self._output_dir, step)
        model = Model(PausedBackend(unwrapped(built), tokenizer, name), self.settings.uncaptured)
        aliases = str(self._output_dir), str(self._output_dir / f"checkpoint-{step}")
        results, scores = self._measure(model)
        gated = _with_pools(scores)
        baseline = self._baseline
        # Each look is another chance of a false alarm, so they share the suite's.
        keeper = Keeper(
            replace(self.thresholds, aliases=aliases),
            baseline.as_baseline if baseline else None,
            gates=len(gated) * self._evaluations,
        )
        verdicts = [keeper.gate(score, Criteria()) for score in gated]
        verdicts += [verdict for result in results for verdict in keeper.unasked(result, scores)]
        run = new_run(results, verdicts, model.info, baseline, self.baseline_name)
        faults = self.thresholds.strays(run.results)
        if faults and not step:
            raise EvalkitError(faults[0])
        run.status = conclude(run, Ending(measuring=True)).status
        write_report(run, step_folder(self._folder, step))
        if not step and self.given_baseline == START:
            self._baseline = run
        return run

    def _measure(self, model: Model) -> tuple[list[Result], list[Score]]:
        """Every result, and the scores to gate."""
        results: list[Result] = []
        scores: list[Score] = []
        with using(Context(self.settings, results.append)):
            for own in self.evals:
                count = len(results)
                returned = own(model) if callable(own) else evaluate(model, own, self.prompt)
                # A generator computes its scores only as it is read.
                values = list(_flattened(returned))
                if len(results) == count:
                    raise EvalkitError(f"{own!r} computed no score. See evalkit.record.")
                scores += _chosen(values, results[count:], repr(own))
        return results, scores


def _flattened(returned: object) -> Iterator[object]:
    if isinstance(returned, Mapping):
        returned = list(returned.values())
    if isinstance(returned, list | tuple | set | Iterator):
        for value in returned:
            yield from _flattened(value)
    elif returned is not None:
        yield returned


def _chosen(returned: Sequence[object], computed: Sequence[Result], name: str) -> list[Score]:
    """The scores that a function returned, and the first of each of its other results."""
    scores = []
    for value in returned:
        if not isinstance(value, Score | Result):
            raise EvalkitError(
                f"{name} returned a {type(value).__name__}, which cannot be gated. Return scores "
                "as they are, such as result.acc_norm, or a result, or nothing."
            )
        score = value.scores[0] if isinstance(value, Result) else value
        if not all(part.result in computed for part in score.parts):
            raise EvalkitError(
                f"{name} returned {score.title}, which is no score of a result that it has just "
                "computed."
            )
        scores.append(score)
    named = [part.result for score in scores for part in score.parts]
    return scores + [result.scores[0] for result in computed if result not in named]


def _with_pools(scores: Sequence[Score]) -> list[Score]:
    """And one pool for each metric that several of them have."""
    parts = _once_each(part for score in scores for part in score.parts)
    return _once_each([*scores, *(own for own in pools_by_metric(parts) if len(own.parts) > 1)])


def _once_each(scores: Iterable[Score]) -> list[Score]:
    # Scores are equal when their values are, so they cannot be the keys.
    distinct: dict[object, Score] = {}
    for score in scores:
        distinct.setdefault(frozenset((own.result.id, own.metric) for own in score.parts), score)
    return list(distinct.values())


def as_logs(run: Run) -> dict[str, float]:
    return {
        f"eval_{_UNLOGGABLE.sub('_', score.title.replace(' ', '/'))}": float(score)
        for result in run.results
        for score in result.scores
        if score.metric.name not in result.setup.kind.hidden
        or any(verdict.by == "gate" and verdict.is_on(score) for verdict in run.verdicts)
    }


def _records(logs: Logs, run: Run) -> bool:
    return all(
        math.isclose(logs.get(name, math.nan), value, rel_tol=1e-4)
        for name, value in as_logs(run).items()
    )
