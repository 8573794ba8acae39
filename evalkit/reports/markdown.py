"""A summary as Markdown, fit for a pull request."""

import re
from collections.abc import Iterator
from pathlib import Path

from evalkit.errors import EvalkitError
from evalkit.reports.summary import Summary, summarise
from evalkit.reports.tables import Table
from evalkit.runs.run import Run

# Markup, HTML, maths, emoji, mentions, issue links and bare addresses all start with one of these.
_ACTIVE = re.compile(
    r"[\\`*<>&|~$@#]|\]\(|\]:|://|www\.|:\w+:|(?<![^\W_])_|_(?![^\W_])|^\d*[-+.)]\s|^[-= ]+$"
)


def as_markdown(summary: Summary) -> str:
    blocks = [f"## evalkit: {_text(summary.headline)}"]
    for reason, *details in summary.failures:
        blocks += [f"**Did not pass:** {_text(reason)}", _list(details)]
    blocks += ["---" if summary.failures else "", _list(summary.facts)]
    blocks += ["\n".join(_table(table)) for table in summary.tables]
    blocks.append(_list(summary.notes))
    return "\n\n".join(filter(None, blocks)) + "\n"


def append_to_step_summary(run: Run, path: Path) -> None:
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" + as_markdown(summarise(run)))
    except OSError as error:
        raise EvalkitError(f"Cannot append to GITHUB_STEP_SUMMARY: {error}.") from error


def _text(text: str) -> str:
    """In a code span if need be: GitHub finds mentions and links even behind backslashes."""
    if not _ACTIVE.search(text):
        return text
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}"


def _list(lines: list[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _table(table: Table) -> Iterator[str]:
    yield f"### {table.title}\n"
    header, *rows = (
        [_text(cell).replace("|", "\\|") for cell in row] for row in [table.columns, *table.rows]
    )
    for row in [header, ["---"] * len(header), *rows]:
        yield f"| {' | '.join(row)} |"
