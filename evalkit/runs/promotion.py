"""Making a run the baseline that later runs must match."""

from pathlib import Path

from evalkit.errors import EvalkitError
from evalkit.gates.comparison import difference
from evalkit.runs.files import baseline_digest, load_results, save_baseline
from evalkit.runs.run import Run


def promote(results: Path, to: Path) -> Run:
    run = load_results(results)
    if to.is_dir():
        raise EvalkitError(f"{to} is a folder. Name the baseline file, such as {to}/prod.json.")
    current = load_results(to) if to.exists() else None
    if current and current.created:
        raise EvalkitError(f"{to} holds a run's results, which a baseline would overwrite.")
    if reason := _refusal(run) or (current and _mismatch(run, current, to)):
        raise EvalkitError(f"Not promoted: the run {reason}.")
    save_baseline(run, to)
    return run


def _refusal(run: Run) -> str | None:
    if run.status == "interrupted":
        return "was interrupted. Run it again; the cache keeps what was scored"
    if run.status == "failed" or any(verdict.blocks for verdict in run.verdicts):
        return "failed"
    estimates = [verdict.estimate for verdict in run.verdicts]
    if any(result.partial for result in run.results) or any(e.partial for e in estimates):
        return "stopped early. Run it again without --early-stop"
    if not any(verdict.status == "passed" for verdict in run.verdicts):
        return "passed no gate. Give a score a floor, an assertion or a baseline"
    return None


def _mismatch(run: Run, current: Run, path: Path) -> str | None:
    for old in current.results:
        alike = [
            result
            for result in run.results
            if result.setup.title == old.setup.title and not difference(result.setup, old.setup)
        ]
        for metric in old.row_metrics:
            if not any(metric in result.metrics for result in alike):
                return f"lacks {old.setup.title} {metric}, which {path} has. Run all the evals"
    if not run.baseline or run.baseline["digest"] != baseline_digest(current):
        return f"was not compared with {path} as it is now. Run it with --baseline {path}"
    return None
