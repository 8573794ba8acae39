"""Problems to the prompts that a model generates from."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Self

from jinja2 import Template, meta

from evalkit.conversation import Prompt, messages, plain_text, with_system
from evalkit.data.problem import REASONING, Problem
from evalkit.data.rows import column_key
from evalkit.digest import digest
from evalkit.errors import EvalkitError, first_line
from evalkit.identity.files import file_name
from evalkit.prompts import (
    SANDBOX,
    TEMPLATE_SUFFIXES,
    compile_template,
    name_or_text,
    read_template,
)
from evalkit.settings import PathLike

# What a result's prompt is called, unless a template names it.
WORDINGS = ("generated", REASONING.name, "saved")
_QUESTION = "Question:"


@dataclass(frozen=True)
class RowTemplate:
    """A user's own text, filled from a row's columns."""

    name: str
    text: str
    file: Path | None = None
    template: Template = field(init=False, compare=False)
    variables: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "template", compile_template(self.text))
        names = meta.find_undeclared_variables(SANDBOX.parse(self.text))
        object.__setattr__(self, "variables", frozenset(names))

    @classmethod
    def open(cls, source: PathLike, project: Path) -> Self:
        """A Jinja file, or a template's own text."""
        text = name_or_text(source)
        if "{{" in text:
            return cls(f"template-{digest(text)[:6]}", text)
        if not os.path.isfile(text):  # noqa: PTH113
            raise EvalkitError(
                f"The prompt {text!r:.80} is no file, and no template such as "
                '"Translate: {{ prompt }}". For an instruction before every prompt, use system=.'
            )
        name = file_name(Path(text), project, TEMPLATE_SUFFIXES, taken=WORDINGS)
        return cls(name, read_template(Path(text)), Path(text).resolve())

    def check_tells_apart(self, problems: Sequence[Problem]) -> None:
        """A template that leaves the question out still gives a score."""
        wording = Wording(self, chat=True, shots=0, system=None)
        asked: dict[str, Problem] = {}
        for problem in problems:
            other = asked.setdefault(plain_text(wording.question(problem)), problem)
            if other.prompt != problem.prompt:
                raise EvalkitError(
                    f"The prompt {self.name} is the same for {other.name} and {problem.name}. "
                    "It must show {{ prompt }}."
                )

    def fill(self, problem: Problem, **own: object) -> str:
        known = {"id": problem.id, "category": problem.category, **problem.columns, **own}
        keys = {name: column_key(name) for name in self.variables}
        if missing := [name for name, key in keys.items() if known.get(key) is None]:
            names = ", ".join(key for key, value in known.items() if value is not None)
            raise EvalkitError(f"{problem.name} has no {min(missing)}. It has {names}.")
        try:
            return self.template.render({name: known[key] for name, key in keys.items()})
        except Exception as error:
            raise EvalkitError(
                f"{problem.name}: {self.name} failed: {first_line(error)}."
            ) from error


@dataclass(frozen=True)
class Wording:
    template: RowTemplate | None
    chat: bool
    shots: int
    system: str | None

    def question(self, problem: Problem) -> Prompt:
        """As the user's template puts it."""
        if not self.template:
            return problem.prompt
        text = messages(problem.prompt)[-1]["content"]
        return _with_last(problem.prompt, self.template.fill(problem, prompt=text))

    def prompt(self, problem: Problem, examples: Sequence[Problem]) -> Prompt:
        """After the first examples, which are the same for every item but themselves."""
        others = (example for example in examples if example.prompt != problem.prompt)
        shots = list(islice(others, self.shots))
        if len(shots) < self.shots:
            raise EvalkitError(
                f"{problem.name} has {len(shots)} possible examples. Use fewer shots."
            )
        solved = [(self._asked(shot, problem), _solution(shot, problem)) for shot in shots]
        asked = self._asked(problem, problem)
        if shots and self.chat:
            turns = [turn for turn in messages(asked) if turn["role"] == "system"]
            for question, answer in solved:
                turns += [*_spoken(question), {"role": "assistant", "content": answer}]
            asked = [*turns, *_spoken(asked)]
        elif shots:
            asked = "".join(_joined(plain_text(q), a) for q, a in solved) + plain_text(asked)
        return with_system(asked, self.system, self.chat)

    def stops(self, problem: Problem) -> list[str]:
        """A base model goes on to ask the next question itself."""
        if self._is_framed(problem):
            return [f"\n{_QUESTION}"]
        if self.chat or not self.template or not self.shots:
            return []
        opening = self.template.text.partition("{")[0].partition("\n")[0].strip()
        return [f"\n{opening}" if opening else "\n\n"]

    def _is_framed(self, problem: Problem) -> bool:
        return not self.chat and not self.template and bool(self.shots or problem.style.shots)

    def _asked(self, problem: Problem, like: Problem) -> Prompt:
        if self._is_framed(like):
            return f"{_QUESTION} {problem.text.strip()}\nAnswer:"
        if self.template or not like.style.instruction:
            return self.question(problem)
        return f"{problem.text}\n\n{like.style.instruction}"


def _with_last(prompt: Prompt, text: str) -> Prompt:
    return text if isinstance(prompt, str) else [*prompt[:-1], prompt[-1] | {"content": text}]


def _spoken(prompt: Prompt) -> list[dict[str, str]]:
    return [turn for turn in messages(prompt) if turn["role"] != "system"]


def _joined(question: str, answer: str) -> str:
    return f"{question}{'' if question[-1:].isspace() else ' '}{answer}\n\n"


def _solution(example: Problem, like: Problem) -> str:
    match example.solution or example.answer:
        case None:
            raise EvalkitError(f"{example.name} has no answer, so it cannot be an example.")
        case str(text):
            return text
        case [str(first), *_] if like.style.grader != "json":
            return first
        case value:
            return json.dumps(value, ensure_ascii=False)
