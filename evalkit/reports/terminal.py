"""A summary as terminal text."""

import io
import shutil

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from evalkit.reports.summary import Summary
from evalkit.reports.tables import Table

_STYLES = {
    "passed": "green",
    "failed": "red",
    "inconclusive": "red",
    "interrupted": "red",
    "ungated": "yellow",
    "measured": "yellow",
}
# Later failures get one line each.
_EXPLAINED = 3


def as_text(summary: Summary, colour: bool) -> str:
    tables = list(map(_table, summary.tables))
    buffer = io.StringIO()
    # Everything is wrapped in Text, so that "[red]" in a user's data is never markup.
    console = Console(file=buffer, force_terminal=colour, width=10_000, highlight=False)
    for number, (reason, *details) in enumerate(summary.failures):
        console.print(Text(reason, "red"))
        for line in details if number < _EXPLAINED else ():
            console.print(Text(f"  {line}"))
    if summary.failures:
        console.print()
    for fact in summary.facts:
        console.print(Text(fact))
    # A narrow terminal must not crop a score.
    widths = [console.measure(table).maximum for table in tables]
    console.width = max(shutil.get_terminal_size().columns, *widths, 0)
    for source, table in zip(summary.tables, tables, strict=True):
        console.print(Text(f"\n{source.title}", "bold"), table, sep="\n", soft_wrap=False)
    console.print()
    for note in summary.notes:
        console.print(Text(note), soft_wrap=True)
    console.print(Text(summary.headline, f"bold {_STYLES[summary.status]}"), soft_wrap=True)
    return buffer.getvalue()


def _table(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in table.columns:
        drawn.add_column(Text(column), no_wrap=True)
    for *cells, last in table.rows:
        drawn.add_row(*map(Text, cells), Text(last, _STYLES.get(last, "")))
    return drawn
