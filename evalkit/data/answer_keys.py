"""Which choice each answer names. A whole table is read in one way, or it is an error."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from string import ascii_lowercase

from evalkit.data.rows import Row, Table
from evalkit.errors import EvalkitError, unknown


@dataclass(frozen=True)
class Draft:
    """A row whose answer is not yet understood. Empty choices still hold their places."""

    row: Row
    question: str
    choices: list[str]
    labels: list[str]
    answer: str


def _by_label(draft: Draft) -> int | None:
    label = draft.answer.strip("().").casefold()
    labels = draft.labels or list(ascii_lowercase)
    return labels.index(label) if label in labels else None


def _by_index(first: int) -> Callable[[Draft], int | None]:
    def read(draft: Draft) -> int | None:
        number = re.fullmatch(r"(\d{1,2})(\.0)?", draft.answer)
        return int(number[1]) - first if number else None

    return read


def _by_text(draft: Draft) -> int | None:
    for fold in (str, str.casefold):
        if same := [i for i, text in enumerate(draft.choices) if fold(text) == fold(draft.answer)]:
            return same[0] if len(same) == 1 else None
    return None


READINGS = {"letter": _by_label, "from0": _by_index(0), "from1": _by_index(1), "text": _by_text}


def position(reading: str, draft: Draft) -> int | None:
    index = READINGS[reading](draft)
    fits = index is not None and 0 <= index < len(draft.choices) and draft.choices[index]
    return index if fits else None


def read_answers(table: Table, drafts: list[Draft], setting: str | None) -> list[int]:
    """Read all the answers in the one way that fits every row."""
    if setting and setting not in READINGS:
        raise unknown("way to read answers", setting, READINGS)

    readings = {
        name: [position(name, draft) for draft in drafts]
        for name in ([setting] if setting else READINGS)
    }
    fitting = {name: answers for name, answers in readings.items() if None not in answers}
    if not fitting:
        name = min(readings, key=lambda name: readings[name].count(None))
        draft = drafts[readings[name].index(None)]
        raise draft.row.error(
            f"the answer {draft.answer[:60]!r} does not name exactly one of its choices (reading "
            f"answers={name}). Write every answer as a letter, as an index or as the choice's text"
        )
    if "letter" in fitting and all(draft.labels for draft in drafts):
        # The file labels its own choices, and the answers are those labels.
        fitting = {"letter": fitting["letter"]}
    if len({tuple(answers) for answers in fitting.values()}) > 1:
        ways = " or ".join(f'"{table.name}:answers={name}"' for name in fitting)
        raise EvalkitError(
            f"{table.name}: the answers are ambiguous. They could count from 0 or from 1, or be a "
            f"letter or a choice's text, with different results. Say which: {ways}."
        )
    return next(iter(fitting.values()))  # type: ignore[arg-type]
