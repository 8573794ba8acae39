"""Prompts and their right answers, by name, file or Hub id."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import cast

from evalkit.conversation import Prompt, messages
from evalkit.data.benchmarks import BenchmarkSource, benchmark_from
from evalkit.data.cell_lists import with_lists
from evalkit.data.dataset import Dataset, Record
from evalkit.data.exchanges import PROMPT_FIELDS, read_prompt
from evalkit.data.files import typed
from evalkit.data.hub import convert, read_hub
from evalkit.data.items import Item
from evalkit.data.options import has_choices
from evalkit.data.problem import Gold, Problem, Style
from evalkit.data.public import PUBLIC
from evalkit.data.public_problems import (
    PUBLIC_PROBLEMS,
    STARTER_SUMS,
    PublicProblems,
    worked_examples,
)
from evalkit.data.responses import ABOUT_A_RESPONSE
from evalkit.data.rows import Row, Table, column_key
from evalkit.data.source import Source
from evalkit.data.turns import split_last_turn
from evalkit.data.unread import check_all_read
from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.settings import Settings

type Problems = Dataset[Problem]
type ProblemSource = BenchmarkSource | Sequence[Problem] | Sequence[str]
GENERATED = ("starter_sums", *PUBLIC_PROBLEMS)
_FIELDS = {
    **PROMPT_FIELDS,
    "prompt": (*PROMPT_FIELDS["prompt"], "problem", "query"),
    "input": (*PROMPT_FIELDS["input"], "passage"),
    # Never `response`, which a file of a model's own answers has.
    "answer": (
        *("answer", "answers", "gold", "target", "expected", "expectedanswer", "expectedoutput"),
        *("finalanswer", "correctanswer", "groundtruth", "reference", "referenceanswer", "ideal"),
        *("label", "output"),
    ),
}


def is_generated(spec: object) -> bool:
    """As against multiple choice."""
    if isinstance(spec, Sequence) and not isinstance(spec, str):
        return bool(spec) and isinstance(spec[0], Problem)
    source = Source.parse(spec, Settings()) if isinstance(spec, str) else None
    return bool(source and (source.target in GENERATED or "grader" in source.options))


def read_problems(
    spec: ProblemSource,
    settings: Settings,
    categories: Iterable[str] | str = (),
    options: Mapping[str, str] = {},
    *,
    grader: str | None = None,
    shown: Collection[str] = (),
    graded: Collection[str] | None = (),
) -> Problems:
    """`shown` are the columns that a template reads, and `graded` those that the grader does.

    None there means that it can read any. `grader` is its name.
    """
    if given := Dataset.given(spec, Problem):
        return given
    if questions := Dataset.given(spec, Item):
        return _reasoned(questions)
    if isinstance(spec, list | tuple) and all(isinstance(own, str | list) for own in spec):
        spec = [{"prompt": prompt} for prompt in spec]
    source = Source.parse(spec, settings, categories, options)
    grader = grader or source.options.get("grader")
    if public := PUBLIC_PROBLEMS.get(source.target):
        return _public(source, public)
    written: list[str] = []
    if source.target not in (*PUBLIC, "starter"):
        table = source.table(_FIELDS, options=["grader", "cells", "answers"], public=GENERATED)
        # A file of questions can have no header.
        is_unnamed = grader == "letter" and not (table["prompt"] or shown)
        if not (is_unnamed or (grader in ("letter", None) and has_choices(table))):
            return _own(source, table, shown, graded)
        written = [column for column in table.present if column in ABOUT_A_RESPONSE]
    options = {name: value for name, value in source.options.items() if name != "grader"}
    if not written:
        return _reasoned(benchmark_from(replace(source, options=options)))
    options["ignore"] = "+".join(filter(None, [options.get("ignore"), *written]))
    questions = benchmark_from(replace(source, options=options))
    # Repeats have been told apart by a number.
    firsts = _without_samples([replace(own, id=re.sub(r"#\d+$", "", own.id)) for own in questions])
    kept = {own.origin for own in firsts}
    return _reasoned(questions.filter(lambda own: own.origin in kept))


def _reasoned(questions: Dataset[Item]) -> Problems:
    problems = cast(Problems, questions).holding(list(map(Problem.of, questions)))
    problems.examples = partial(worked_examples, "choices")
    return problems


def _public(source: Source, public: PublicProblems) -> Problems:
    source.check_options(["split"])

    def load(split: str) -> list[Problem]:
        rows = read_hub(public.hub_id, public.config, split, source.settings.data_dir)
        return convert(rows, public.problem)

    problems = source.dataset(load(source.options.get("split", public.scored)))
    problems.examples = (
        cache(partial(load, public.examples))
        if public.examples
        else partial(worked_examples, "maths")
    )
    return problems.select(source.categories)


def _own(
    source: Source, table: Table, shown: Collection[str], graded: Collection[str] | None
) -> Problems:
    shown = [column for column in table.present if column in map(column_key, shown)]
    if not shown:
        table.require("prompt")
    if table["answer"] in shown:
        raise EvalkitError(f"The prompt shows {table['answer']}, which is the right answer.")
    if table["input"] in shown and table["prompt"]:
        # The template puts it in its place.
        table.forget("input")
    table.check_rivals("answer", partial(_is_another_answer, table))
    is_starter = source.target == "starter_sums"
    style = STARTER_SUMS if is_starter else Style(source.options.get("grader"))
    rows = with_lists(source, table, table.columns("answer"), every_row=False)
    problems = [_problem(table, row, shown, style) for row in rows]
    used = {column for field in _FIELDS for column in table.columns(field)}
    used.update(shown, ABOUT_A_RESPONSE, _FIELDS["answer"], map(column_key, graded or ()))
    contents = [(problem.prompt, problem.answer) for problem in problems]
    notes = check_all_read(table, used, contents, "input", is_for_a_grader=graded is None)
    if set(table.present) & set(ABOUT_A_RESPONSE):
        problems = [replace(own, is_logged=True) for own in _without_samples(problems)]
    return source.dataset(problems, (*PUBLIC, *GENERATED), notes).select(source.categories)


def _without_samples[R: Record](items: Sequence[R]) -> list[R]:
    """A file of a model's answers repeats an item for each sample."""
    firsts: dict[str, R] = {}
    for item in items:
        firsts.setdefault(digest(item.id, item.content, item.gold), item)
    return list(firsts.values())


def _is_another_answer(table: Table, column: str) -> bool:
    return any(str(row.get(column)) != str(row.get(table["answer"])) for row in table.rows)


def _problem(table: Table, row: Row, shown: Sequence[str], style: Style) -> Problem:
    its_own = (*ABOUT_A_RESPONSE, *table.columns("prompt"), *table.columns("answer"))
    columns = {
        column: typed(row.get(column))
        for column in table.present
        if column in shown or (column not in its_own and row.is_readable(column))
    }
    answer = _gold(table, row)
    if table["prompt"]:
        prompt = _as_written(table, row, read_prompt(table, row))
    else:
        prompt = "\n\n".join(str(columns[column]) for column in shown)
    if messages(prompt)[-1]["role"] == "assistant":
        prompt, last = split_last_turn(row, prompt)
        if not prompt or answer not in (None, last):
            raise row.error("the conversation ends in an answer that is not the row's own")
        answer = last
    return Problem(prompt, answer, columns, style=style, **table.labels(row))


def _as_written(table: Table, row: Row, prompt: Prompt) -> Prompt:
    """Text of several lines can be code to continue, whose outer white space matters."""
    cell = table.cell(row, "prompt")
    is_whole_cell = isinstance(cell, str) and cell.strip() == prompt
    return cell if is_whole_cell and re.search(r"\n.*\n", cell, re.DOTALL) else prompt


def _gold(table: Table, row: Row) -> Gold:
    cell = table.cell(row, "answer")
    if isinstance(cell, list | dict):
        return json.loads(json.dumps(typed(cell), default=str))
    # A gap in a DataFrame's column turns 4 into 4.0.
    return row.as_text(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) or None
