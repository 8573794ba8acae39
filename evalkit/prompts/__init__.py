"""Items to text. Each prompt is one Jinja template in this folder, or a user's own."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import NamedTuple

from jinja2 import FileSystemLoader, StrictUndefined, Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalkit.conversation import Prompt, with_system
from evalkit.data.items import Item
from evalkit.data.problem import REASONING
from evalkit.digest import digest
from evalkit.errors import EvalkitError, first_line, unknown
from evalkit.identity.files import file_name
from evalkit.settings import PathLike, Settings

PROMPTS = ("type0", "type2", "type5", "type0_letter", "cloze")
TEMPLATE_SUFFIXES = (".jinja", ".j2", ".txt")
_CONTINUATIONS = {"letter_text": "{letter}. {text}", "letter": "{letter}", "text": "{text}"}
SANDBOX = ImmutableSandboxedEnvironment(
    loader=FileSystemLoader(Path(__file__).parent), undefined=StrictUndefined, trim_blocks=True
)


class Rendered(NamedTuple):
    context: Prompt
    continuations: list[str]


@dataclass(frozen=True)
class Renderer:
    name: str
    template: Template
    shots: int = 0
    chat: bool = False
    file: Path | None = None
    system: str | None = None

    @property
    def label(self) -> str:
        return prompt_label(self.name, self.shots, self.chat, self.system)

    def __repr__(self) -> str:
        return f"<prompt {self.label}>"

    def __call__(self, item: Item, examples: Sequence[Item] = ()) -> Rendered:
        """The text that the model is given for `item`, after the first fitting `examples`."""
        return next(self.render_all([item], examples))

    def render_all(self, items: Sequence[Item], examples: Sequence[Item]) -> Iterator[Rendered]:
        by_category = defaultdict(list)
        for example in examples:
            by_category[example.category].append(example)
        solved: dict[int, tuple[str, str]] = {}
        for item in items:
            shots = self._shots(item, by_category[item.category], examples)
            for shot in shots:
                if id(shot) not in solved:
                    text, continuations = self._fill(shot)
                    solved[id(shot)] = text, continuations[shot.answer]
            text, continuations = self._fill(item)
            context = self._join([solved[id(shot)] for shot in shots], text)
            yield Rendered(with_system(context, self.system, self.chat), continuations)

    def _fill(self, item: Item) -> tuple[str, list[str]]:
        lettered = list(zip(LETTERS, item.choices, strict=False))
        variables = {
            "question": item.question,
            "choices": item.choices,
            "letters": LETTERS[: len(lettered)],
            "options": "\n".join(f"{letter}. {text}" for letter, text in lettered),
            "category": item.category,
        }
        try:
            module = self.template.make_module(variables)
        except Exception as error:
            raise EvalkitError(
                f"The prompt {self.name} failed: {first_line(error)}. A template can use "
                f"{', '.join(variables)}."
            ) from error
        text, score = str(module), getattr(module, "score", "letter_text")
        if score not in _CONTINUATIONS:
            raise unknown(f"score in the prompt {self.name}", str(score), _CONTINUATIONS)
        pattern = ("" if text[-1:].isspace() else " ") + _CONTINUATIONS[score]
        return text, [pattern.format(letter=letter, text=choice) for letter, choice in lettered]

    def _shots(self, item: Item, near: Sequence[Item], examples: Sequence[Item]) -> list[Item]:
        """The same examples for a whole category, so that they are computed once."""
        others = (example for example in examples if example.category != item.category)
        fitting = (
            example
            for example in chain(near, others)
            if example.question != item.question
            and not (item.cluster and example.cluster == item.cluster)
        )
        shots = list(islice(fitting, self.shots))
        if len(shots) < self.shots:
            raise EvalkitError(f"{item.name} has {len(shots)} possible examples. Use fewer shots.")
        return shots

    def _join(self, solved: list[tuple[str, str]], text: str) -> Prompt:
        if not self.chat:
            return "".join(f"{question}{answer}\n\n" for question, answer in solved) + text
        turns = [*chain.from_iterable((q, answer.lstrip()) for q, answer in solved), text]
        roles = ("user", "assistant")
        return [{"role": roles[n % 2], "content": turn} for n, turn in enumerate(turns)]


def prompt_label(
    name: str, shots: int, chat: bool, system: str | None, thinking: bool = False
) -> str:
    """What results and floors call a prompt in this form."""
    variants = {f"{shots}shot": shots, "chat": chat, "system": system, "thinking": thinking}
    return "+".join([name, *filter(variants.get, variants)])


def name_or_text(prompt: object) -> str:
    if not isinstance(prompt, str | os.PathLike):
        raise EvalkitError(
            "A prompt is a name, a Jinja file or a Jinja template's text, not "
            f"{type(prompt).__name__}."
        )
    return os.fspath(prompt)


def open_prompt(
    prompt: PathLike | Renderer,
    settings: Settings,
    shots: int | None = None,
    chat: bool | None = None,
    system: str | None = None,
) -> Renderer:
    """A built-in prompt by name, a Jinja file, or a template's own text."""
    if not isinstance(prompt, Renderer):
        prompt = _renderer(name_or_text(prompt), settings.project)
        prompt = replace(
            prompt, shots=settings.shots or 0, chat=bool(settings.chat), system=settings.system
        )
        _check_shows_the_item(prompt)
    if shots is not None and shots < 0:
        raise EvalkitError("shots cannot be negative.")
    return replace(
        prompt,
        shots=prompt.shots if shots is None else shots,
        chat=prompt.chat if chat is None else chat,
        system=prompt.system if system is None else system,
    )


def _renderer(prompt: str, project: Path) -> Renderer:
    if prompt in PROMPTS:
        return Renderer(prompt, SANDBOX.get_template(f"{prompt}.jinja"))
    if prompt == REASONING.name:
        # Only its name and settings are used, since the answer is generated.
        return Renderer(prompt, SANDBOX.get_template("type0_letter.jinja"))
    if "{{" in prompt:
        return Renderer(f"template-{digest(prompt)[:6]}", compile_template(prompt))
    if (path := Path(prompt)).is_file():
        name = file_name(path, project, TEMPLATE_SUFFIXES, taken=[*PROMPTS, REASONING.name])
        return Renderer(name, compile_template(path), file=path.resolve())
    raise unknown("prompt", prompt, [*PROMPTS, REASONING.name], ", or a Jinja file")


def read_template(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise EvalkitError(f"Cannot read the template {file}: {error}") from error


def compile_template(source: str | Path) -> Template:
    try:
        return SANDBOX.from_string(source if isinstance(source, str) else read_template(source))
    except TemplateError as error:
        where = f" line {error.lineno}" if hasattr(error, "lineno") else ""
        raise EvalkitError(f"Cannot read the template {source}{where}: {error}") from error


def _check_shows_the_item(renderer: Renderer) -> None:
    """A template that leaves something out still gives a score, near chance."""
    item = Item("Which?", ["one", "two", "three", "four"], 0)
    text, continuations = renderer._fill(item)
    if renderer._fill(replace(item, question="What else?"))[0] == text:
        raise EvalkitError(f"The prompt {renderer.name} never shows {{{{ question }}}}.")
    reordered = replace(item, choices=item.choices[::-1])
    if continuations[0].strip() != "one" and renderer._fill(reordered)[0] == text:
        raise EvalkitError(
            f"The prompt {renderer.name} scores letters but never shows {{{{ options }}}}. Add "
            'them, or score the choices alone with {% set score = "text" %}.'
        )
