"""The calls that make scores. Inside a pytest run, each result is collected."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import SupportsFloat, cast

from evalkit.api.answering import evaluate_answers
from evalkit.api.collecting import collected
from evalkit.api.context import current
from evalkit.api.lm_eval import evaluate_lm_eval
from evalkit.backends.opening import ModelSource, open_model
from evalkit.backends.protocol import MAX_NEW_TOKENS, Value
from evalkit.data.benchmarks import BenchmarkSource, read_benchmark
from evalkit.data.preferences import PreferenceSource, read_preferences
from evalkit.data.problem import REASONING, Problem
from evalkit.data.problems import is_generated
from evalkit.errors import EvalkitError
from evalkit.garbage import few_full_collections
from evalkit.prompts import PROMPTS, Renderer, open_prompt
from evalkit.results.metric import VALUE, Bounds, Metric
from evalkit.results.result import Result
from evalkit.results.score import Score
from evalkit.rewards.loading import RewardSource, open_reward_model
from evalkit.settings import PathLike
from evalkit.tasks.answers import AnswerResult
from evalkit.tasks.choices import ChoiceResult, MultipleChoice
from evalkit.tasks.duel import Duel, DuelResult
from evalkit.tasks.lm_eval import is_lm_eval
from evalkit.tasks.lm_eval.result import LmEvalResult
from evalkit.tasks.preferences import Agreement, PreferenceResult
from evalkit.tasks.recorded import PER, Recorded
from evalkit.tasks.sides import (
    Decoding,
    PromptSource,
    SideSource,
    names_a_model,
    open_side,
    read_prompts,
)
from evalkit.tasks.task import OwnTask, Task, TaskResult

# In the items' order, or by id.
type Numbers = Iterable[SupportsFloat] | Mapping[str, SupportsFloat]


@few_full_collections()
def evaluate(
    model: ModelSource,
    benchmark: BenchmarkSource | Sequence[Problem],
    prompt: PathLike | Renderer = "type0",
    *,
    shots: int | None = None,
    chat: bool | None = None,
    system: str | None = None,
    rotate: bool = False,
    limit: int | None = None,
    truncate: bool | None = None,
    data_dir: PathLike | None = None,
) -> ChoiceResult | AnswerResult | LmEvalResult:
    """Score `model` on a benchmark: a name, a file, a Hub id or a list of items.

    With `rotate`, each item is scored with its options in every cyclic order, and averaged. A
    benchmark whose answers are generated has its own prompt, and so has `lm_eval:TASK`.
    """
    if isinstance(benchmark, Task):
        raise EvalkitError("A task of your own runs with evalkit.run_task(model, task).")
    settings = current().settings.given(data_dir=data_dir, limit=limit, truncate=truncate)
    name = prompt.name if isinstance(prompt, Renderer) else prompt
    if is_lm_eval(benchmark):
        if rotate or not (isinstance(prompt, Renderer) or prompt in (*PROMPTS, REASONING.name)):
            raise EvalkitError("lm-eval's tasks have their own prompts and their own order.")
        given = {"shots": shots, "chat": chat, "system": system}
        own_settings = {key: value for key, value in given.items() if value is not None}
        return evaluate_lm_eval(model, benchmark, replace(settings, **own_settings))  # type: ignore[arg-type]
    if is_generated(benchmark) or name == REASONING.name:
        if rotate:
            raise EvalkitError("rotate= is for choices that are scored by their likelihood.")
        if isinstance(prompt, Renderer):
            own = open_prompt(prompt, settings, shots, chat, system)
            # A renderer cannot tell no shots and no chat from none asked for.
            shots, chat, system = own.shots or shots, own.chat or chat, own.system
        is_for_choices = isinstance(prompt, Renderer) or prompt in (*PROMPTS, REASONING.name)
        return evaluate_answers(
            model,
            benchmark,
            None if is_generated(benchmark) else REASONING.grader,
            None if is_for_choices else name,
            shots=shots,
            chat=chat,
            system=system,
            limit=limit,
            truncate=truncate,
            data_dir=data_dir,
        )
    items = read_benchmark(cast(BenchmarkSource, benchmark), settings).sample(settings.limit)
    renderer = open_prompt(prompt, settings, shots, chat, system)
    task = MultipleChoice(open_model(model, settings), items, renderer, rotate, settings)
    return collected(task, ChoiceResult, settings.early_stop)


def evaluate_reward(
    reward_model: RewardSource,
    data: PreferenceSource,
    *,
    limit: int | None = None,
    data_dir: PathLike | None = None,
) -> PreferenceResult:
    """Score a reward model on `rewardbench`, `rewardbench2`, a file or a Hub id."""
    settings = current().settings.given(data_dir=data_dir, limit=limit)
    preferences = read_preferences(data, settings)
    task = Agreement(open_reward_model(reward_model, settings), preferences, settings.limit)
    return collected(task, PreferenceResult, settings.early_stop)


def head_to_head(
    model_or_answers: SideSource,
    reference: SideSource,
    reward_model: RewardSource,
    *,
    prompts: PromptSource | None = None,
    max_new_tokens: int = MAX_NEW_TOKENS,
    temperature: float = 0.0,
    seed: int = 0,
    system: str | None = None,
    limit: int | None = None,
    truncate: bool | None = None,
    data_dir: PathLike | None = None,
) -> DuelResult:
    """Judge a model's answers, or a file of answers, against reference answers.

    `reference` can be another model. Then `prompts`, a file or a list, says what to ask.
    """
    run = current().settings
    settings = run.given(data_dir=data_dir, limit=limit, truncate=truncate)
    settings = settings if system is None else replace(settings, system=system)
    decoding = Decoding(max_new_tokens, float(temperature), seed)
    if prompts is None and settings.duel_prompts and names_a_model(reference, settings):
        prompts = settings.duel_prompts
    everything = read_prompts(reference, prompts, settings)
    items = everything.sample(settings.limit)
    own = open_side(model_or_answers, everything, decoding, settings)
    other = open_side(everything if prompts is None else reference, everything, decoding, settings)
    task = Duel(items, own, other, open_reward_model(reward_model, run), prompts is None)
    return collected(task, DuelResult, settings.early_stop)


def run_task[ItemT, V: Value](
    model: ModelSource,
    task: Task[ItemT, V],
    *,
    limit: int | None = None,
    truncate: bool | None = None,
) -> TaskResult:
    """Score `model` on a task of your own."""
    if not isinstance(task, Task):
        raise EvalkitError("run_task() takes a model and an instance of an evalkit.Task subclass.")
    settings = current().settings.given(limit=limit, truncate=truncate)
    own = OwnTask(open_model(model, settings), task, settings)
    return collected(own, TaskResult, settings.early_stop)


def record(
    name: str,
    values: Numbers,
    ids: Iterable[object] | None = None,
    categories: Iterable[object] | None = None,
    clusters: Iterable[object] | None = None,
    higher_is_better: bool = True,
    bounds: Bounds = (0, 1),
    *,
    unit: str = "",
    per: Numbers | None = None,
    texts: Iterable[str] | None = None,
    version: str | None = None,
) -> Score:
    """A score from your own per-item numbers: their mean, or their sum over the sum of `per`.

    `ids` match items between runs. Items in one cluster are not independent evidence.
    """
    metric = Metric(VALUE, higher_is_better, bounds, unit, per=None if per is None else PER)
    columns = {"ids": ids, "categories": categories, "clusters": clusters, "texts": texts, PER: per}
    given = {column: cells for column, cells in columns.items() if cells is not None}
    task = Recorded(name, metric, values, given, version, current().settings.limit)
    return collected(task, Result, early_stop=False).score(VALUE)
