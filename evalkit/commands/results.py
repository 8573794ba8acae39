"""`promote`, `floors`, `compare` and `track`. None needs torch to read results."""

import os
import subprocess
import sys
import tempfile
from argparse import ArgumentTypeError, Namespace
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalkit.errors import ChildError, EvalkitError
from evalkit.text import printable

if TYPE_CHECKING:
    from evalkit.reports.summary import Summary
    from evalkit.runs.run import Run


def register(commands: Any) -> None:
    promote = commands.add_parser("promote", help="make a passing run the baseline")
    promote.add_argument("results", type=Path, help="a results.json, or its report folder")
    promote.add_argument("--to", type=_file, required=True, metavar="BASELINE")
    promote.set_defaults(run=_promote)

    floors = commands.add_parser("floors", help="propose floors and ceilings from a run")
    floors.add_argument("results", type=Path, help="a results.json, or its report folder")
    floors.add_argument("--to", type=Path, metavar="THRESHOLDS", help="add them to this file")
    floors.set_defaults(run=_floors)

    compare = commands.add_parser("compare", help="show runs side by side, against the first")
    compare.add_argument("baseline", type=Path, help="results, a baseline or lm-eval's logs")
    compare.add_argument("runs", nargs="+", type=Path, help="the runs to hold against it")
    compare.add_argument("--report", type=Path, help="write report.md and report.html here")
    compare.set_defaults(run=_compare)

    track = commands.add_parser(
        "track",
        help="follow scores along a training run",
        usage="%(prog)s PATH... [--report DIR] [-- PYTEST_ARGUMENTS]",
        description="Arguments after -- go to pytest. The default is: evals/",
    )
    track.add_argument("paths", nargs="+", type=Path, help="checkpoints, results, or their folder")
    track.add_argument("--report", type=Path, help="keep each step's results and the curves here")
    track.set_defaults(run=_track)


def _file(text: str) -> Path:
    if text.endswith(("/", os.sep)):
        raise ArgumentTypeError(f"{text} is a folder. Name a file, such as {text}prod.json")
    return Path(text)


def _promote(arguments: Namespace) -> None:
    from evalkit.runs.promotion import promote

    run, changes = promote(arguments.results, arguments.to)
    name = run.model.name if run.model else arguments.results
    results = "1 result" if len(run.results) == 1 else f"{len(run.results)} results"
    print(printable(f"Promoted {name} to {arguments.to}, with {results}."))
    for change in changes:
        print(printable(change))


def _floors(arguments: Namespace) -> None:
    from evalkit.runs.files import load_results
    from evalkit.runs.floors import add_to_file, added_to, propose

    proposal = propose(load_results(arguments.results))
    print(added_to("", proposal), end="")
    for reason in proposal.left_out:
        print(f"# {printable(reason)}.")
    if not proposal.limits:
        raise EvalkitError(
            "There is no floor to propose. A --baseline can still gate these scores."
        )
    if arguments.to:
        add_to_file(arguments.to, proposal)
        print(f"# Added to {arguments.to}.")


def _compare(arguments: Namespace) -> None:
    from evalkit.reports.publish import write_comparison_report

    paths = [arguments.baseline, *arguments.runs]
    runs, notes = {}, []
    for name, path in zip(_run_names(paths), paths, strict=True):
        runs[name], remarks = _run_or_logs(path)
        notes += [f"{name}: {remark}" for remark in remarks]
    summary = _comparison(runs, notes)
    _print(summary)
    if arguments.report:
        write_comparison_report(summary, arguments.report)


def _comparison(runs: dict[str, Run], notes: list[str]) -> Summary:
    """A run with no scores, as a diverged one has, is noted while two others can be compared."""
    from evalkit.reports.comparing import side_by_side

    scored = {name: run for name, run in runs.items() if run.results}
    can_do_without = next(iter(runs)) in scored and len(scored) > 1
    summary = side_by_side(scored if can_do_without else runs)
    if unscored := [name for name in runs if name not in scored]:
        headline = f"{summary.headline}; no scores from {', '.join(unscored)}"
        summary = replace(summary, status="failed", headline=headline)
    gaps = [" ".join([f"{name} has no scores.", *runs[name].reasons[:1]]) for name in unscored]
    return replace(summary, notes=[*gaps, *notes, *summary.notes])


def _run_names(paths: list[Path]) -> list[str]:
    """The shortest ends of their paths that tell them apart."""
    from evalkit.runs.folder import RESULTS_FILE

    whole = [path.absolute() for path in paths]
    parts = [(path.parent if path.name == RESULTS_FILE else path).parts for path in whole]
    for length in range(1, max(map(len, parts)) + 1):
        names = [str(Path(*own[-length:])) for own in parts]
        if len(set(names)) == len(names):
            return names
    return [f"{own[-1]} ({number})" for number, own in enumerate(parts, 1)]


def _run_or_logs(path: Path) -> tuple[Run, list[str]]:
    """With what a reader should know of where it came from."""
    from evalkit.runs.files import load_results
    from evalkit.runs.folder import PREVIOUS, RESULTS_FILE, final_step, step_folder, steps_reported
    from evalkit.runs.run import Run
    from evalkit.runs.tracking import folder_of_steps
    from evalkit.tasks.lm_eval.logs import logs_in, read_logs

    if folder := folder_of_steps(path):
        if (final := final_step(folder)) is not None:
            return _run_or_logs(step_folder(folder, final))
        last = steps_reported(folder)[-1]
        remark = f"No training is known to have ended there. Its last scored step is shown, {last}."
        return load_results(step_folder(folder, last)), [remark]
    if (path / RESULTS_FILE).exists():
        return load_results(path), []
    report = path.parent if path.name == RESULTS_FILE and not path.exists() else path
    if (report / f"{PREVIOUS}{RESULTS_FILE}").exists():
        reason = f"The last run into {report} did not finish, or scored nothing."
        return Run("failed", reasons=[reason]), []
    logs = logs_in(path)
    return Run("measured", results=read_logs(logs)) if logs else load_results(path), []


def _track(arguments: Namespace) -> None:
    from evalkit.backends.transformers.checkpoint import holds_model
    from evalkit.reports.curves import summarise_track
    from evalkit.reports.publish import write_track_report
    from evalkit.runs.files import load_results
    from evalkit.runs.folder import step_folder
    from evalkit.runs.tracking import in_step_order, track, unsaved_best

    steps = in_step_order(arguments.paths)
    runs = {step: load_results(path) for step, path in steps if not holds_model(path)}
    if arguments.pytest_args and len(runs) == len(steps):
        raise EvalkitError(
            "The arguments after -- are for scoring checkpoints, and there are only results here. "
            "Leave them out to track those results, or name the checkpoints."
        )
    with tempfile.TemporaryDirectory(prefix="evalkit-track-") as scratch:
        folder = arguments.report or Path(scratch)
        if checkpoints := [(step, path) for step, path in steps if step not in runs]:
            _make_way_for_steps(folder, kept=runs)
        for step, path in checkpoints:
            is_first = step == steps[0][0]
            runs[step] = _scored(path, step_folder(folder, step), arguments.pytest_args, is_first)
    tracked = track(sorted(runs.items()))
    tracked = replace(tracked, warnings=[*unsaved_best(tracked, dict(steps)), *tracked.warnings])
    _print(summarise_track(tracked))
    if arguments.report:
        write_track_report(tracked, arguments.report)


def _make_way_for_steps(folder: Path, kept: Collection[int]) -> None:
    """Another run's steps would join this one's curve."""
    from evalkit.runs.files import load_results
    from evalkit.runs.folder import set_aside, step_folder, steps_reported

    earlier = [step_folder(folder, step) for step in steps_reported(folder) if step not in kept]
    if earlier and (model := load_results(earlier[0]).model) and not model.is_pinned:
        raise EvalkitError(f"{folder} holds what an EvalCallback scored. Report to another folder.")
    for report in earlier:
        set_aside(report)


def _scored(checkpoint: Path, report: Path, pytest_args: list[str], is_first: bool) -> Run:
    """A later checkpoint that gives no scores, as a diverged one does, is a gap in the curve."""
    from evalkit.runs.files import load_results
    from evalkit.runs.folder import RESULTS_FILE
    from evalkit.runs.run import Run

    print(printable(f"Scoring {checkpoint}"), file=sys.stderr, flush=True)
    own = [f"--evalkit-model={checkpoint}", f"--evalkit-report={report}", "--evalkit-measure"]
    command = [sys.executable, "-m", "pytest", *(pytest_args or ["evals"]), *own]
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    run = load_results(report) if (report / RESULTS_FILE).exists() else Run("failed")
    # A failed gate is a point on the curve like any other.
    if process.returncode not in (0, 1) or (is_first and not run.results):
        raise ChildError(f"The evals gave no scores for {checkpoint}.", process.stdout)
    return run


def _print(summary: Summary) -> None:
    from evalkit.reports.terminal import as_text

    print(as_text(summary, colour=sys.stdout.isatty()), end="")
