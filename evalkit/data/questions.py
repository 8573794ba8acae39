"""Users' own questions, in the layouts people use. Where a table is ambiguous, it says so."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evalkit.data.answer_keys import READINGS, Draft, position, read_answers
from evalkit.data.cell_lists import list_from_text
from evalkit.data.headerless import QuestionLayout
from evalkit.data.items import Item
from evalkit.data.options import choice_columns, distractor_columns, without_own_labels
from evalkit.data.rows import Row, Table
from evalkit.data.source import Source
from evalkit.data.unread import check_all_read, is_prose, is_within, texts_in

_FIELDS = {
    "question": ("question", "questiontext", "stem", "prompt", "problem", "query", "instruction"),
    "choices": ("choices", "options", "endings", "answers", "mc1targets", "targetscores"),
    "answer": (
        *("answer", "answerkey", "correctanswer", "correctoption", "correct", "answerindex"),
        *("gold", "label", "target", "output", "cop"),
    ),
    "passage": ("passage", "narrative", "context", "premise", "article", "story", "paragraph"),
}


def question_table(source: Source, public: Sequence[str]) -> Table:
    return source.table(_FIELDS, options=["answers"], public=public, layout=QuestionLayout)


def read_questions(table: Table, answers: str | None) -> tuple[list[Item], list[str]]:
    """The items, and notes on what they leave out. `answers` says how those are written."""
    table.require("question")
    used = {column for field in _FIELDS for column in table.columns(field)}
    columns = choice_columns(table, used)
    wrong = [] if columns or table["choices"] else distractor_columns(table)
    if wrong or table["answer"] in columns:
        wrong = wrong or [column for column in columns if column != table["answer"]]
        items = [_with_distractors(table, row, wrong) for row in table.rows]
    elif not columns and table["choices"] and not table["answer"]:
        items = [_with_marked_choices(table, row) for row in table.rows]
    else:
        drafts = without_own_labels([_draft(table, row, columns) for row in table.rows])
        positions = read_answers(table, drafts, answers)
        table.check_rivals("answer", lambda column: _names_others(drafts, column, positions))
        items = [_item(table, draft, at) for draft, at in zip(drafts, positions, strict=True)]
    items = [_with_passage(table, *both) for both in zip(table.rows, items, strict=True)]
    contents = [item.content for item in items]
    return items, check_all_read(table, {*used, *columns, *wrong}, contents, "passage")


def _names_others(drafts: list[Draft], column: str, positions: list[int]) -> bool:
    """Whether it holds answers, and no one way of reading them agrees with these."""
    cells = [draft.row.cells.get(column) for draft in drafts]
    given = [
        (replace(draft, answer=text), at)
        for draft, cell, at in zip(drafts, cells, positions, strict=True)
        if isinstance(cell, str | int | float) and (text := draft.row.as_text(cell))
    ]
    agreements = []
    for reading in READINGS:
        read = [(position(reading, draft), at) for draft, at in given]
        pairs = [(own, at) for own, at in read if own is not None]
        # A column that mostly names no choice holds something other than answers.
        if pairs and 2 * len(pairs) >= len(given):
            agreements.append(all(own == at for own, at in pairs))
    return bool(agreements) and not any(agreements)


def _item(table: Table, draft: Draft, answer: int) -> Item:
    choices = [choice for choice in draft.choices if choice]
    place = sum(map(bool, draft.choices[:answer]))
    return Item(draft.question, choices, place, **table.labels(draft.row))


def _with_passage(table: Table, row: Row, item: Item) -> Item:
    passage = table.text(row, "passage")
    is_in_the_question = is_prose(passage) and is_within(passage, item.question)
    return item.in_cluster_of(passage) if is_in_the_question else item.with_passage(passage)


def _with_distractors(table: Table, row: Row, columns: list[str]) -> Item:
    """Such a file has no order of its own, and the right answer must not always come first."""
    cells = [row.get(column) for column in columns]
    if len(cells) == 1 and isinstance(cells[0], str) and cells[0].lstrip().startswith("["):
        cells = [list_from_text(row, cells[0].strip())]
    wrong = [row.as_text(own) for c in cells for own in (c if isinstance(c, list) else [c])]
    choices = [_answer(table, row), *filter(None, wrong)]
    return Item(table.text(row, "question"), choices, 0, **table.labels(row)).shuffled()


def _with_marked_choices(table: Table, row: Row) -> Item:
    """As TruthfulQA and BIG-bench mark them: 1 for the right choice, which is often the first."""
    cell = row.get(table["choices"])
    match list_from_text(row, cell.strip()) if isinstance(cell, str) else cell:
        case {"choices": texts, "labels": marks}:
            pairs = list(zip(texts, marks, strict=False))
        case dict(marked):
            pairs = [(text, mark) for text, mark in marked.items() if mark is not None]
        case _:
            pairs = []
    marks = [str(mark).lower().removesuffix(".0") for _, mark in pairs]
    if not marks or not set(marks) <= {"0", "1", "true", "false"}:
        table.require("answer")
    right = [at for at, mark in enumerate(marks) if mark in ("1", "true")]
    if len(right) != 1:
        raise row.error(f"{len(right)} choices are marked as right, where one is needed")
    choices = [row.as_text(text) for text, _ in pairs]
    return Item(table.text(row, "question"), choices, right[0], **table.labels(row)).shuffled()


def _answer(table: Table, row: Row) -> str:
    answer = row.get(table.require("answer"))
    if isinstance(answer, list) and len(answer) != 1:
        raise row.error(f"{len(answer)} answers are given, where one is needed")
    return row.as_text(answer[0] if isinstance(answer, list) else answer)


def _draft(table: Table, row: Row, columns: list[str]) -> Draft:
    question = cell = table.cell(row, "question")
    choices: Any
    if isinstance(cell, dict):
        question, choices = cell.get("stem"), cell.get("choices")
        for key in cell.keys() - {"stem", "choices"}:
            if any(map(is_prose, texts_in(cell[key]))):
                raise row.error(f"the question's {key} would not be shown. Put it in the stem")
    else:
        choices = [row.get(column) for column in columns] or row.get(table.require("choices"))
    if isinstance(choices, str):
        choices = list_from_text(row, choices.strip())
    labels: list[Any] = []
    if isinstance(choices, dict) and "text" in choices:
        parallel: Any = choices
        choices, labels = parallel["text"], parallel.get("label", [])
    elif isinstance(choices, dict):
        choices, labels = list(choices.values()), list(choices)
    if not isinstance(choices, list):
        raise row.error("the choices are missing, or are not a list")
    if choices and all(isinstance(choice, dict) and "text" in choice for choice in choices):
        choices, labels = [c["text"] for c in choices], [c.get("label") for c in choices]
    marks = [row.as_text(label).casefold() for label in labels]
    return Draft(
        row,
        row.as_text(question),
        [row.as_text(choice) for choice in choices],
        marks if any(marks) else [],
        _answer(table, row),
    )
