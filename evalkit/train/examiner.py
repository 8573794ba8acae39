"""One training run's evaluations: each step's scores, their gates, and its report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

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
from evalkit.runs.assembly import new_run
from evalkit.runs.decisions import Ending, conclude
from evalkit.runs.files import load_results, results_text
from evalkit.runs.folder import RESULTS_FILE, set_aside, step_folder, steps_reported
from evalkit.runs.run import Run
from evalkit.settings import PathLike, Settings
from evalkit.writing import write_atomically

Eval: TypeAlias = PathLike | Callable[[Model], object]
# As a baseline: the model before its first step.
START = "start"


@dataclass
class Examiner:
    evals: Sequence[Eval]
    prompt: PathLike
    settings: Settings
    thresholds: Thresholds
    given_baseline: Run | PathLike | None
    baseline_name: str
    _baseline: Run | None = field(default=None, init=False)

    def begin(self, folder: Path, output_dir: Path, step: int, evaluations: int) -> None:
        """`step` is above 0 where a run is resumed."""
        self._folder, self._output_dir, self._evaluations = folder, output_dir, evaluations
        self._baseline = self.given_baseline if isinstance(self.given_baseline, Run) else None
        if step and self.given_baseline == START:
            try:
                self._baseline = load_results(step_folder(folder, 0))
            except EvalkitError as error:
                raise EvalkitError(
                    f"This run resumes at step {step}, and {folder} has no scores from its start. "
                    "Give EvalCallback another baseline=, or None."
                ) from error
        # An earlier attempt's later steps are not on this run's curve.
        for reported in steps_reported(folder):
            if reported > step or not step:
                set_aside(step_folder(folder, reported))

    def note_fault(self, step: int, reason: str) -> None:
        """So that the step does not vanish from the curves."""
        run = new_run([], [], None, None, "")
        run.status, run.reasons = "failed", [reason]
        write_atomically(step_folder(self._folder, step) / RESULTS_FILE, results_text(run))

    def examine(self, built: object, tokenizer: object, step: int) -> Run:
        name = f"{self._output_dir} at step {step}"
        model = Model(PausedBackend(unwrapped(built), tokenizer, name), self.settings.uncaptured)
        aliases = str(self._output_dir), str(self._output_dir / f"checkpoint-{step}")
        results = self._results(model)
        scores = [result.scores[0] for result in results]
        gated = [*scores, *(own for own in pools_by_metric(scores) if len(own.parts) > 1)]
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

    def _results(self, model: Model) -> list[Result]:
        results: list[Result] = []
        with using(Context(self.settings, results.append)):
            for own in self.evals:
                count = len(results)
                if callable(own):
                    own(model)
                else:
                    evaluate(model, own, self.prompt)
                if len(results) == count:
                    raise EvalkitError(f"{own!r} computed no score. See evalkit.record.")
        return results
