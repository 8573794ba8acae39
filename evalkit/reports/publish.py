"""The files of a report folder."""

from pathlib import Path

from evalkit.reports.changes import summarise_track
from evalkit.reports.html import run_page, track_page
from evalkit.reports.markdown import as_markdown
from evalkit.reports.summary import summarise
from evalkit.runs.files import RESULTS_FILE, save_results
from evalkit.runs.run import Run
from evalkit.runs.tracking import Track
from evalkit.writing import write_atomically


def write_report(run: Run, folder: Path) -> None:
    save_results(run, folder / RESULTS_FILE)
    write_atomically(folder / "report.md", as_markdown(summarise(run)))
    write_atomically(folder / "report.html", run_page(run))


def write_track_report(track: Track, folder: Path) -> None:
    write_atomically(folder / "report.md", as_markdown(summarise_track(track)))
    write_atomically(folder / "report.html", track_page(track))
