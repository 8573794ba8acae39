"""Scores of what a model writes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import cast

from evalkit.api.collecting import collected
from evalkit.api.context import current
from evalkit.backends.opening import ModelSource, open_model
from evalkit.backends.protocol import Generate
from evalkit.data.problems import Problems, ProblemSource, read_problems
from evalkit.data.responses import ResponseSource, read_responses
from evalkit.data.source import Source
from evalkit.errors import EvalkitError
from evalkit.garbage import few_full_collections
from evalkit.graders.base import Grader
from evalkit.graders.json_values import SchemaSource
from evalkit.graders.loading import GraderSource, Grading, default_grader, open_grader
from evalkit.prompts.wording import RowTemplate, Wording
from evalkit.settings import PathLike, Settings
from evalkit.tasks.answers import Answering, AnswerResult
from evalkit.tasks.sides import is_model
from evalkit.tasks.writers import Generating, Replaying, Writer

SAMPLING_TEMPERATURE = 0.7
# Thinking takes several times the tokens of an answer.
_ROOM_TO_THINK = 8


@few_full_collections()
def evaluate_answers(
    model: ModelSource | ResponseSource,
    data: ProblemSource,
    grader: GraderSource | None = None,
    prompt: PathLike | None = None,
    *,
    system: str | None = None,
    shots: int | None = None,
    chat: bool | None = None,
    thinking: bool | None = None,
    samples: int | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    seed: int = 0,
    stop: str | Sequence[str] = (),
    max_new_tokens: int | None = None,
    rubric: str | None = None,
    schema: SchemaSource | None = None,
    version: str | None = None,
    limit: int | None = None,
    truncate: bool | None = None,
    data_dir: PathLike | None = None,
) -> AnswerResult:
    """Have `model` answer a benchmark, a file or rows of prompts, and grade what it writes.

    In place of a model: a file of saved answers, or a list with an entry for each item.
    """
    writing = {
        "system": system,
        "shots": shots,
        "chat": chat,
        "thinking": thinking,
        "samples": samples,
        "temperature": temperature,
        "top_p": top_p,
        "max_new_tokens": max_new_tokens,
    }
    given = {name: value for name, value in writing.items() if value is not None}
    run = current().settings.given(data_dir=data_dir, limit=limit, truncate=truncate)
    settings = replace(run, **given)  # type: ignore[arg-type]
    template = RowTemplate.open(prompt, settings.project) if prompt else None
    everything, marker = _read(data, grader, Grading(rubric, schema, version), template, settings)
    problems = everything.sample(settings.limit)
    wording = Wording(template, chat=True, shots=0, system=None)
    writer: Writer
    if is_model(model, settings):
        writer = _generating(model, problems, template, settings, seed, stop)
    else:
        asked = [wording.prompt(problem, []) for problem in everything]
        saved = read_responses(cast(ResponseSource, model), everything, asked, settings)
        if _is_one_source(model, data, settings):
            problems = problems.holding([replace(own, is_logged=True) for own in problems])
        writer = Replaying(saved, problems, Generate("", stop=stop).stop, thinking)
        meaningful = ["thinking", "samples"] if samples == writer.samples else ["thinking"]
        if unused := [name for name in given if name not in meaningful]:
            raise EvalkitError(f"{unused[0]}= cannot change answers that are saved already.")
    shown = [replace(problem, prompt=wording.question(problem)) for problem in problems]
    task = Answering(writer, problems.holding(shown), marker)
    return collected(task, AnswerResult, settings.early_stop)


def _is_one_source(answers: object, data: object, settings: Settings) -> bool:
    if isinstance(answers, str | os.PathLike) and isinstance(data, str | os.PathLike):
        one, other = (Source.parse(spec, settings).path for spec in (answers, data))
        return bool(one and other and one.samefile(other))
    return answers is data


def _read(
    data: ProblemSource,
    source: GraderSource | None,
    how: Grading,
    template: RowTemplate | None,
    settings: Settings,
) -> tuple[Problems, Grader]:
    """The grader says which columns are its own, or else the data says which grader."""
    grader = None if source is None else open_grader(source, how, settings)
    problems = read_problems(
        data,
        settings,
        grader=grader.name if grader else None,
        shown=template.variables if template else (),
        graded=grader.columns if grader else ("schema",),
    )
    grader = grader or open_grader(default_grader(problems, problems.name), how, settings)
    graded = [replace(own, style=replace(own.style, grader=grader.name)) for own in problems]
    if template:
        template.check_tells_apart(graded)
    return problems.holding(graded), grader


def _generating(
    source: ModelSource,
    problems: Problems,
    template: RowTemplate | None,
    settings: Settings,
    seed: int,
    stop: str | Sequence[str],
) -> Writer:
    samples, temperature = settings.samples, settings.temperature
    if not isinstance(samples, Integral) or samples < 1 or (settings.shots or 0) < 0:
        raise EvalkitError("samples must be a whole number from 1 up, and shots from 0 up.")
    if temperature is None:
        temperature = SAMPLING_TEMPERATURE if samples > 1 else 0.0
    if not temperature and (samples > 1 or settings.top_p < 1):
        raise EvalkitError("At temperature 0 there is one answer. samples and top_p need more.")
    model, style = open_model(source, settings), problems[0].style
    chat = model.uses_chat(settings.chat)
    room = style.max_new_tokens * (_ROOM_TO_THINK if settings.thinking else 1)
    request = Generate(
        "",
        room if settings.max_new_tokens is None else settings.max_new_tokens,
        temperature,
        seed,
        top_p=settings.top_p,
        stop=stop,
        chat=chat,
        thinking=settings.thinking,
        truncate=settings.truncate,
    )
    wording = Wording(template, chat, style.shots_for(chat, settings.shots), settings.system)
    return Generating(model, problems, wording, request, samples)
