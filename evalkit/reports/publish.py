"""The files of a report folder."""

from pathlib import Path

from evalkit.errors import EvalkitError
from evalkit.reports.curves import summarise_track
from evalkit.reports.html import run_page, summary_page, track_page
from evalkit.reports.markdown import as_markdown
from evalkit.reports.summary import Summary, summarise
from evalkit.runs.files import results_text
from evalkit.runs.folder import (
    HTML_FILE,
    MARKDOWN_FILE,
    PREVIOUS,
    RESULTS_FILE,
    check_ours,
    own_files,
    set_aside,
)
from evalkit.runs.run import Run
from evalkit.runs.tracking import Track
from evalkit.writing import write_together


def write_report(run: Run, folder: Path) -> None:
    set_aside(folder)
    texts = {MARKDOWN_FILE: as_markdown(summarise(run)), HTML_FILE: run_page(run)}
    # Empty results would take the place of the previous ones at the next run.
    if run.results or not (folder / f"{PREVIOUS}{RESULTS_FILE}").exists():
        texts = {RESULTS_FILE: results_text(run)} | texts
    write_together(folder, texts)


def write_track_report(track: Track, folder: Path) -> None:
    _write_pages(summarise_track(track), track_page(track), folder)


def write_comparison_report(summary: Summary, folder: Path) -> None:
    _write_pages(summary, summary_page(summary), folder)


def _write_pages(summary: Summary, page: str, folder: Path) -> None:
    """An earlier table or page of curves is renamed, as a run's report is."""
    if any((folder / f"{prefix}{RESULTS_FILE}").exists() for prefix in ("", PREVIOUS)):
        raise EvalkitError(f"{folder} holds a run's own report. Choose another folder.")
    texts = {MARKDOWN_FILE: as_markdown(summary), HTML_FILE: page}
    check_ours(own_files(folder))
    for name in texts:
        if (folder / name).exists():
            (folder / name).replace(folder / f"{PREVIOUS}{name}")
    write_together(folder, texts)
