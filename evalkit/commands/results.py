"""`promote`, `floors`, `compare` and `track`. None needs torch to read results."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from argparse import ArgumentTypeError, Namespace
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

    compare = commands.add_parser("compare", help="show two results side by side")
    compare.add_argument(
        "a", type=Path, metavar="A", help="the earlier results, baseline or lm-eval logs"
    )
    compare.add_argument("b", type=Path, metavar="B", help="the later results")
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
    print(printable(f"Promoted {name} to {arguments.to}, with {len(run.results)} results."))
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
    from evalkit.reports.changes import side_by_side

    _print(side_by_side(_run_or_logs(arguments.a), _run_or_logs(arguments.b)))


def _run_or_logs(path: Path) -> Run:
    from evalkit.runs.files import load_results
    from evalkit.runs.run import Run
    from evalkit.tasks.lm_eval.logs import logs_in, read_logs

    logs = [] if (path / "results.json").exists() else logs_in(path)
    return Run("measured", results=read_logs(logs)) if logs else load_results(path)


def _track(arguments: Namespace) -> None:
    from evalkit.reports.changes import summarise_track
    from evalkit.reports.publish import write_track_report
    from evalkit.runs.tracking import in_step_order, track

    with tempfile.TemporaryDirectory(prefix="evalkit-track-") as scratch:
        folder = arguments.report or Path(scratch)
        runs = [
            (step, _run_of(path, folder / f"step-{step}", arguments.pytest_args))
            for step, path in in_step_order(arguments.paths)
        ]
    tracked = track(runs)
    _print(summarise_track(tracked))
    if arguments.report:
        write_track_report(tracked, arguments.report)


def _run_of(path: Path, report: Path, pytest_args: list[str]) -> Run:
    """Read results, or make them by running the evals on a checkpoint."""
    from evalkit.backends.transformers.checkpoint import holds_model
    from evalkit.runs.files import load_results
    from evalkit.runs.folder import RESULTS_FILE, set_aside

    if not holds_model(path):
        return load_results(path)
    print(printable(f"Scoring {path}"), file=sys.stderr, flush=True)
    results = report / RESULTS_FILE
    set_aside(report)
    own = [f"--evalkit-model={path}", f"--evalkit-report={report}", "--evalkit-measure"]
    command = [sys.executable, "-m", "pytest", *(pytest_args or ["evals"]), *own]
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    # A failed gate is a point on the curve like any other.
    if (
        process.returncode not in (0, 1)
        or not results.exists()
        or not (run := load_results(results)).results
    ):
        raise ChildError(f"The evals gave no scores for {path}.", process.stdout)
    return run


def _print(summary: Summary) -> None:
    from evalkit.reports.terminal import as_text

    print(as_text(summary, colour=sys.stdout.isatty()), end="")
