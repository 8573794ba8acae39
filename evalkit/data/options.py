"""Finding a question's options: their columns, and any letters that they carry themselves."""

import re
from collections.abc import Collection
from dataclasses import replace
from difflib import get_close_matches
from string import ascii_lowercase

from evalkit.data.answer_keys import Draft
from evalkit.data.rows import Table, column_key
from evalkit.data.unread import is_about_the_item
from evalkit.errors import EvalkitError

_CHOICE_COLUMN = re.compile(r"(?:choice|option|answer|opt|op|ending|sol)s?([a-z]|\d\d?)|([a-z])")
_DISTRACTOR = re.compile(
    r"((incorrect|wrong|false)(answer|option|choice)?|distract[oe]r)s?(\d*|[a-z])"
)
_SEQUENCES = (list(ascii_lowercase), *([str(n + start) for n in range(27)] for start in (0, 1)))
# "A) x", "(A) x", "A. x", "A: x" and "1) x", but not "1.5" or "1:2".
_LABELLED = re.compile(
    r"(?:[(\[\uff08](?P<enclosed>[a-z]|\d\d?)[)\]\uff09][.:]?"
    r"|(?P<letter>[a-z])(?: ?\)|[.:\u3001\uff0e\uff09\uff1a]| - )"
    r"|(?P<number>\d\d?)(?:\)|\. ))\s*(?P<text>\S.*)",
    re.IGNORECASE | re.DOTALL,
)


def has_choices(table: Table) -> bool:
    """Whether a table of prompts is in one of the layouts of multiple choice."""
    named = {"choices", "options", "endings", "mc1targets", "targetscores"}
    is_nested = isinstance(cell := table.rows[0].cells.get("question"), dict) and "choices" in cell
    columns = list(filter(_CHOICE_COLUMN.fullmatch, table.present))
    return (
        is_nested or len(columns) > 1 or bool(named & {*table.present} or distractor_columns(table))
    )


def distractor_columns(table: Table) -> list[str]:
    return [column for column in table.present if _DISTRACTOR.fullmatch(column)]


def choice_columns(table: Table, used: Collection[str | None]) -> list[str]:
    """Empty if the choices are in one column."""
    if len(mapped := table.columns("choices")) != 0:
        return mapped if len(mapped) > 1 else []
    marks = {
        column: found[1] or found[2]
        for column in table.present
        if column not in used and (found := _CHOICE_COLUMN.fullmatch(column))
    }
    columns = sorted(marks, key=lambda column: marks[column].zfill(2))
    found_marks = [marks[column] for column in columns]
    strays = _stray_choices(table, columns, used) if columns else []
    if strays or (columns and found_marks not in [own[: len(columns)] for own in _SEQUENCES]):
        named = ", ".join(column or "(unnamed)" for column in [*columns, *strays])
        raise EvalkitError(
            f"{table.name}: it is unclear which of {named} are the choices. Mend the header, or "
            f'list them with "{table.name}:choices=A+B+C".'
        )
    return columns


def without_own_labels(drafts: list[Draft]) -> list[Draft]:
    """The prompt gives the options their letters, and under rotation gives them others."""
    stripped = list(map(_stripped, drafts))
    is_the_layout = 2 * sum(own is not None for own in stripped) > len(drafts)
    # In a row here and there, "A. thaliana" and "B. subtilis" are names.
    return [
        own if own and (is_the_layout or draft.choices[0][1:2] != ".") else draft
        for draft, own in zip(drafts, stripped, strict=True)
    ]


def _stray_choices(table: Table, columns: list[str], used: Collection[str | None]) -> list[str]:
    """Unread columns that are spelled like a choice, or lie between the question and the answer."""
    places = {column: place for place, column in enumerate(table.present)}
    first, last = min(map(places.__getitem__, columns)), max(map(places.__getitem__, columns))
    answer = places.get(table["answer"] or "", 0)
    return [
        column
        for column, place in places.items()
        if column not in (*columns, *used, table["id"], table["category"])
        and not is_about_the_item(column)
        and (first < place < max(last, answer) or get_close_matches(column, columns, cutoff=0.7))
        and table.has_values(column)
    ]


def _stripped(draft: Draft) -> Draft | None:
    found = {choice: _LABELLED.fullmatch(choice) for choice in draft.choices if choice}
    matches = {choice: match for choice, match in found.items() if match}
    marks = [
        column_key(match["enclosed"] or match["letter"] or match["number"])
        for match in matches.values()
    ]
    letters, _, numbers = (sequence[: len(marks)] for sequence in _SEQUENCES)
    if (
        len(marks) < 2
        or len(matches) < len(found)
        or (letters != sorted(marks) and marks != numbers)
    ):
        return None
    texts = {choice: match["text"] for choice, match in matches.items()}
    is_shuffled = marks not in (letters, numbers) and len(marks) == len(draft.choices)
    return replace(
        draft,
        choices=[texts.get(choice, "") for choice in draft.choices],
        labels=draft.labels or (marks if is_shuffled else []),
        answer=texts.get(draft.answer, draft.answer),
    )
