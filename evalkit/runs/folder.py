"""A report folder holds the last run's files or none, and never loses a file that is not ours."""

from collections.abc import Iterable
from pathlib import Path

from evalkit.errors import EvalkitError

RESULTS, BASELINE = "evalkit-results", "evalkit-baseline"
RESULTS_FILE, MARKDOWN_FILE, HTML_FILE = "results.json", "report.md", "report.html"
PREVIOUS = "previous-"
# Beside a training's steps, once it has ended: the step whose weights it left.
FINAL_STEP_FILE = "final-step.txt"
# What each file says of itself, near its start.
_MARKS = {
    RESULTS_FILE: f'"{RESULTS}"',
    MARKDOWN_FILE: "## evalkit: ",
    HTML_FILE: "<title>evalkit: ",
}
_START = 1024


def own_files(folder: Path) -> list[Path]:
    return [folder / f"{prefix}{name}" for name in _MARKS for prefix in ("", PREVIOUS)]


def check_ours(files: Iterable[Path]) -> None:
    for file in files:
        if file.exists() and not _is_ours(file):
            raise EvalkitError(
                f"{file} is not an evalkit report, and --report would replace it. Move it, or "
                "choose another folder."
            )


def would_replace(folder: Path, baseline: Path) -> bool:
    """Whether a report into the folder would take the baseline's place."""
    file = baseline / RESULTS_FILE if baseline.is_dir() else baseline
    return file.exists() and file.resolve() in [own.resolve() for own in own_files(folder)]


def set_aside(folder: Path) -> None:
    """Rename the last run's files, so that they cannot be taken for those of the run now starting.

    Only results replace the previous results: a run that scored nothing has none.
    """
    check_ours(own_files(folder))
    has_results = (folder / RESULTS_FILE).exists()
    try:
        # The results go last, so that no report is ever left without them.
        for name in (MARKDOWN_FILE, HTML_FILE, RESULTS_FILE):
            if has_results and (folder / name).exists():
                (folder / name).replace(folder / f"{PREVIOUS}{name}")
            (folder / name).unlink(missing_ok=True)
    except NotADirectoryError:
        return
    except OSError as error:
        raise EvalkitError(f"Cannot write in {folder}: {error.strerror}.") from error


def step_folder(folder: Path, step: int) -> Path:
    return folder / f"step-{step}"


def steps_begun(folder: Path) -> list[int]:
    """With those whose results have been set aside."""
    numbers = (own.name.removeprefix("step-") for own in folder.glob("step-*"))
    return sorted({int(number) for number in numbers if number.isdecimal()})


def steps_reported(folder: Path) -> list[int]:
    begun = steps_begun(folder)
    return [step for step in begun if (step_folder(folder, step) / RESULTS_FILE).exists()]


def final_step(folder: Path) -> int | None:
    """None while a training runs, and after one that crashed."""
    file = folder / FINAL_STEP_FILE
    text = file.read_text(errors="replace").strip() if file.is_file() else ""
    return int(text) if text.isdecimal() else None


def _is_ours(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            start = opened.read(_START)
    except OSError:
        return False
    return _MARKS[file.name.removeprefix(PREVIOUS)].encode() in start
