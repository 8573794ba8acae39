"""Answers that a model has written already, matched to the problems that they answer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalkit.conversation import Prompt, messages, plain_text
from evalkit.data.cell_lists import with_lists
from evalkit.data.dataset import Dataset
from evalkit.data.exchanges import PROMPT_FIELDS, read_prompt
from evalkit.data.problem import Problem
from evalkit.data.rows import Row, Table
from evalkit.data.source import DataSource, Source
from evalkit.data.turns import split_last_turn, text_or_turns
from evalkit.data.unread import is_within
from evalkit.errors import EvalkitError
from evalkit.settings import Settings

_RESPONSES = (
    *("response", "responses", "completion", "completions", "prediction", "predictions"),
    *("generation", "generations", "modelanswer", "modeloutput", "modelresponse"),
)
_ENDINGS = ("finishreason", "stopreason", "donereason")
_CUT = ("length", "max_tokens", "max_output_tokens")
ABOUT_A_RESPONSE = (*_RESPONSES, *_ENDINGS)
_FIELDS = {
    **PROMPT_FIELDS,
    "prompt": (*PROMPT_FIELDS["prompt"], "problem", "query"),
    "response": _RESPONSES,
    # A response can have these names, and so can the right answer.
    "answer": ("output", "answer"),
}
# A file, rows, `{id or prompt: answer}`, or a list in the items' order.
type ResponseSource = (
    DataSource | Mapping[str, str | Sequence[str]] | Sequence[str] | Sequence[Sequence[str]]
)


class Response(NamedTuple):
    text: str
    hit_limit: bool = False


class Saved(NamedTuple):
    name: str
    # The samples of each problem, by its id.
    responses: dict[str, list[Response]]


def read_responses(
    spec: ResponseSource, problems: Dataset[Problem], asked: Sequence[Prompt], settings: Settings
) -> Saved:
    """`asked` are the problems' prompts with any instruction, which a file can hold instead."""
    spec = spec.tolist() if hasattr(spec, "tolist") else spec
    if isinstance(spec, list | tuple) and not any(isinstance(own, Mapping) for own in spec):
        return _in_order(spec, problems)
    if isinstance(spec, Mapping):
        key = "id" if {problem.id for problem in problems} & set(map(str, spec)) else "prompt"
        spec = [{key: name, "response": own} for name, own in spec.items()]
    source = Source.parse(spec, settings)
    table = source.table(_FIELDS, options=["cells"])
    column = table["response"] or table["answer"] or table.require("response")
    table.check_rivals(
        "response", lambda rival: any(row.get(rival) != row.get(column) for row in table.rows)
    )
    rows = with_lists(source, table, [column])
    owned = _rows_by_problem(table, rows, problems, asked)
    responses = {
        id: [response for row in own for response in _samples(row, column)]
        for id, own in owned.items()
    }
    if not table["response"]:
        _check_is_not_the_key(table, column, problems, responses)
    return Saved(source.target if source.records is None else "saved answers", responses)


def _in_order(answers: Sequence[object], problems: Dataset[Problem]) -> Saved:
    if len(answers) != len(problems):
        raise EvalkitError(
            f"There are {len(answers):,} answers for the {len(problems):,} items of "
            f"{problems.name}. A list needs one for each, whatever the limit."
        )
    rows = (Row(f"Answer {number}", {"response": own}) for number, own in enumerate(answers, 1))
    by_id = {own.id: _samples(row, "response") for own, row in zip(problems, rows, strict=True)}
    return Saved("saved answers", by_id)


def _samples(row: Row, column: str) -> list[Response]:
    cell = row.get(column)
    is_several = isinstance(cell, list | tuple) and not any(isinstance(own, dict) for own in cell)
    cells = list(cell) if is_several else [cell]
    reason = next(filter(None, map(row.get, _ENDINGS)), None)
    reasons = reason if isinstance(reason, list) else [reason] * len(cells)
    if len(reasons) != len(cells):
        raise row.error(f"there are {len(cells)} answers and {len(reasons)} finish reasons")
    return [
        Response(_text(row, own), str(why).lower() in _CUT)
        for own, why in zip(cells, reasons, strict=True)
    ]


def _text(row: Row, cell: object) -> str:
    if isinstance(cell, str):
        # Checked, and kept with its white space.
        row.as_text(cell)
        return str(cell)
    if not (response := text_or_turns(row, cell)):
        raise row.error("the answer is missing. One that is empty is written as empty text")
    return response if isinstance(response, str) else split_last_turn(row, response)[1]


def _rows_by_problem(
    table: Table, rows: Sequence[Row], problems: Dataset[Problem], asked: Sequence[Prompt]
) -> dict[str, list[Row]]:
    """By id where the ids are the problems', and else by prompt. Never by row number."""
    by_id = {problem.id: problem for problem in problems}
    owned: dict[str, list[Row]] = defaultdict(list)
    ids = [table.labels(row)["id"] for row in rows]
    if not table["prompt"] or all(id in by_id for id in ids):
        if not table["id"]:
            table.require("prompt")
        for row, id in zip(rows, ids, strict=True):
            if table["prompt"] and not _is_asked(by_id[id], read_prompt(table, row)):
                raise row.error(f"item {id} of {problems.name} has another prompt")
            owned[id].append(row)
        return owned
    by_prompt = defaultdict(list)
    for row in rows:
        by_prompt[_key(read_prompt(table, row))].append(row)
    twins: dict[str, list[Problem]] = defaultdict(list)
    for problem, prompt in zip(problems, asked, strict=True):
        # A file of questions has their options in other columns.
        stem = [str(problem.columns["question"])] if problem.choices else []
        keys = list(map(_key, [problem.prompt, prompt, *stem]))
        same = twins[next(filter(by_prompt.__contains__, keys), keys[0])]
        if same and same[0].choices != problem.choices:
            raise EvalkitError(f"{same[0].name} and {problem.name} ask the same. Give each an id.")
        same.append(problem)
    return {
        problem.id: by_prompt[key][turn :: len(same)]
        for key, same in twins.items()
        for turn, problem in enumerate(same)
    }


def _key(prompt: Prompt) -> str:
    """Without a system turn, which is a setting of the run that wrote the answers."""
    return " ".join(plain_text([t for t in messages(prompt) if t["role"] != "system"]).split())


def _is_asked(problem: Problem, prompt: Prompt) -> bool:
    return is_within(_key(problem.prompt), _key(prompt)) or is_within(_key(prompt), problem.text)


def _check_is_not_the_key(
    table: Table, column: str, problems: Dataset[Problem], responses: dict[str, list[Response]]
) -> None:
    """Grading the right answers against themselves would give full marks."""
    given = [
        (response.text.strip(), problem)
        for problem in problems
        for response in responses.get(problem.id, [])
    ]
    if given and all(
        text == problem.answer or text.endswith(f"#### {problem.answer}") for text, problem in given
    ):
        raise EvalkitError(
            f"{table.name}: the column {column} holds the right answers themselves. Name the "
            f'column of the model\'s, as in "{table.name}:response=COLUMN".'
        )
