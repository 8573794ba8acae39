"""Prompts with one response each: reference answers, a model's answers, or rated answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from evalkit.conversation import Message, Prompt, messages, plain_text
from evalkit.data.dataset import Dataset, Record
from evalkit.data.rows import Row, Table, column_key
from evalkit.data.source import DataSource, Source
from evalkit.data.turns import split_last_turn, text_or_turns
from evalkit.data.unread import check_all_read, is_prose, is_within
from evalkit.errors import EvalkitError
from evalkit.settings import Settings

PROMPT_FIELDS = {
    "prompt": (
        *("prompt", "instruction", "question", "input"),
        *("messages", "conversation", "conversations", "turns"),
    ),
    "input": ("input", "context"),
    "system": ("system", "systemprompt"),
}
_ANSWER = (
    *("answer", "reference", "referenceanswer", "response", "output", "completion"),
    *("prediction", "generation", "modelanswer", "modeloutput", "modelresponse"),
)
_FIRST_TURN = "only the first turn of each question is used"


@dataclass(frozen=True)
class Exchange(Record):
    prompt: Prompt
    answer: str
    ratings: Mapping[str, float] = field(default_factory=dict)

    @property
    def content(self) -> object:
        return messages(self.prompt)

    @property
    def gold(self) -> object:
        return self.answer

    @property
    def text(self) -> str:
        return plain_text(self.prompt)


type ExchangeSource = DataSource | Mapping[str, str] | Sequence[Exchange]


def read_exchanges(
    spec: ExchangeSource,
    settings: Settings,
    rated: Sequence[str] = (),
    answered: bool = True,
    questions: Dataset[Exchange] | None = None,
) -> Dataset[Exchange]:
    """A file, a Hub id, or a `{prompt: answer}` mapping. `rated` are columns of numbers.

    `questions` give the prompts, by id, for answers that come without them.
    """
    if isinstance(spec, Mapping):
        spec = [Exchange(prompt, answer) for prompt, answer in spec.items()]
    if given := Dataset.given(spec, Exchange):
        return given
    source = Source.parse(spec, settings)
    fields = {**PROMPT_FIELDS, "answer": _ANSWER, **{name: (column_key(name),) for name in rated}}
    table = source.table(fields, options=["questions"], public=["starter_answers"])
    if not table["prompt"] and "choices" in table.present:
        if "questions" in source.options:
            questions = read_exchanges(source.options["questions"], settings, answered=False)
        return _answers_by_id(source, table, questions)
    table.require("prompt")
    if answered:
        table.check_rivals(
            "answer",
            lambda column: any(r.get(column) != r.get(table["answer"]) for r in table.rows),
        )
    exchanges = [_exchange(table, row, rated, answered) for row in table.rows]
    used = {column for name in fields for column in table.columns(name)}
    # Naming one column as the answer says that no other answer is part of the prompt.
    used.update(_ANSWER)
    notes = check_all_read(table, used, [(own.prompt, own.answer) for own in exchanges], "input")
    if table["prompt"] == "turns" and any(len(_questions_in(row)) > 1 for row in table.rows):
        notes.append(_FIRST_TURN)
    return source.dataset(exchanges, notes=notes).select(source.categories)


def read_prompt(table: Table, row: Row, earlier: Sequence[Message] = ()) -> Prompt:
    """Text or a conversation. `earlier` are the turns that came with the response, if any."""
    questions = _questions_in(row) if table["prompt"] == "turns" else []
    prompt = questions[0] if questions else text_or_turns(row, table.cell(row, "prompt"))
    if earlier:
        prompt = _whole_conversation(table, row, prompt, list(earlier))
    # An Alpaca-style `input` follows its instruction.
    extra = table.text(row, "input")
    if extra and not (is_prose(extra) and is_within(extra, plain_text(prompt))):
        if isinstance(prompt, str):
            prompt = f"{prompt}\n\n{extra}".strip()
        elif not is_within(extra, plain_text(prompt)):
            raise row.error(
                f"{table['input']} cannot join a conversation. {table.to_ignore('input')}"
            )
    if not prompt:
        raise row.error("the prompt is empty")
    system = table.text(row, "system")
    if system and not any(turn["role"] == "system" for turn in messages(prompt)):
        return [{"role": "system", "content": system}, *messages(prompt)]
    return prompt


def read_response(row: Row, column: str) -> tuple[list[Message], str]:
    """Any turns that come before the response, and its text."""
    # An empty response is one. A missing response would lose every comparison unnoticed.
    if row.get(column) is None:
        raise row.error(f"{column} is missing")
    response = text_or_turns(row, row.get(column))
    return ([], response) if isinstance(response, str) else split_last_turn(row, response)


def _whole_conversation(table: Table, row: Row, prompt: Prompt, earlier: list[Message]) -> Prompt:
    """TRL stores either the whole conversation on each side, or only what follows the prompt."""
    if not prompt or all(is_within(t["content"], plain_text(earlier)) for t in messages(prompt)):
        return earlier
    if earlier[0]["role"] == "assistant":
        return [*messages(prompt), *earlier]
    raise row.error(
        f"{table['prompt']} is not in the conversation that the response ends. "
        + table.to_ignore("prompt")
    )


def _exchange(table: Table, row: Row, rated: Sequence[str], answered: bool) -> Exchange:
    earlier: list[Message] = []
    answer = ""
    if answered and table["prompt"] == "turns" and _questions_in(row):
        raise EvalkitError(
            f"{table.name} holds questions. Name the file of answers, as "
            f'"ANSWERS.jsonl:questions={table.name}".'
        )
    if answered and table["answer"]:
        earlier, answer = read_response(row, table.require("answer"))
    prompt = read_prompt(table, row, earlier)
    ends_in_answer = not isinstance(prompt, str) and prompt[-1]["role"] == "assistant"
    if answered and not table["answer"] and isinstance(prompt, str):
        table.require("answer")
    if ends_in_answer or (answered and not table["answer"]):
        prompt, last = split_last_turn(row, prompt)
        if answered and table["answer"] and last != answer:
            raise row.error(f"both {table['prompt']} and {table['answer']} hold an answer")
        answer = last if answered else ""
    if not prompt:
        raise row.error("the prompt is empty")
    ratings = {name: _number(row, table[name]) for name in rated if table[name]}
    return Exchange(prompt, answer, ratings, **table.labels(row))


def _questions_in(row: Row) -> list[str]:
    return _bare_turns(row, row.get("turns"))


def _bare_turns(row: Row, turns: object) -> list[str]:
    """One speaker's turns, as MT-Bench and Arena-Hard list them. Empty for anything else."""
    if not isinstance(turns, list) or any(isinstance(t, dict) and "role" in t for t in turns[1:]):
        return []
    return [row.as_text(turn.get("content") if isinstance(turn, dict) else turn) for turn in turns]


def _answers_by_id(
    source: Source, table: Table, questions: Dataset[Exchange] | None
) -> Dataset[Exchange]:
    """MT-Bench's and Arena-Hard's answers. Later turns follow each model's own first answer."""
    if questions is None:
        raise EvalkitError(
            f'{table.name} has answers and no prompts. Add them with "{table.name}:questions=FILE".'
        )
    by_id = {question.id: question for question in questions}
    exchanges = []
    notes: list[str] = []
    for row in table.rows:
        id = row.text(table.require("id"))
        match row.get("choices"):
            case [{"turns": turns}] if answers := _bare_turns(row, turns):
                notes = [_FIRST_TURN] if len(answers) > 1 else notes
            case _:
                raise row.error('expected one answer, as "choices": [{"turns": [...]}]')
        if not (question := by_id.get(id)):
            raise row.error(f"the question {id} is not in {questions.name}")
        exchanges.append(replace(question, answer=answers[0], origin=row.origin))
    return source.dataset(exchanges, notes=notes).select(source.categories)


def _number(row: Row, column: str | None) -> float:
    text = row.text(column)
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise row.error(f"the {column} rating {text!r} is not a number")
