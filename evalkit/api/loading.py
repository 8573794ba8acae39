"""Models, reward models, data and prompts."""

from collections.abc import Iterable, Sequence

from evalkit.api.context import current
from evalkit.backends.model import Model
from evalkit.backends.opening import Device, Dtype, Loading, ModelSource, Tokenizer, open_model
from evalkit.data.benchmarks import Benchmark, BenchmarkSource, read_benchmark
from evalkit.data.dataset import Dataset
from evalkit.data.preferences import Preference, PreferenceSource, read_preferences
from evalkit.data.problems import Problems, ProblemSource, read_problems
from evalkit.prompts import Renderer, open_prompt
from evalkit.rewards.base import RewardModel
from evalkit.rewards.heads import Weights
from evalkit.rewards.loading import Reading, RewardSource, open_reward_model
from evalkit.settings import PathLike


def load_model(
    source: ModelSource,
    device: str | int | Device | None = None,
    dtype: str | Dtype | None = None,
    cache: bool = True,
    *,
    tokenizer: Tokenizer | PathLike | None = None,
    trust_remote_code: bool = False,
    replicas: int = 0,
    name: str | None = None,
    version: str | None = None,
    revision: str | None = None,
) -> Model:
    """Load a Hub id, a checkpoint or adapter folder or a server's URL, or wrap a model in memory.

    That can be any object with `loglikelihood(pairs)` or `generate(prompts, **settings)`.
    """
    how = Loading(device, dtype, tokenizer, trust_remote_code, replicas, name, version, revision)
    return open_model(source, current().settings.given(cache=cache), how)


def load_reward_model(
    source: RewardSource,
    kind: str | None = None,
    device: str | int | Device | None = None,
    dtype: str | Dtype | None = None,
    cache: bool = True,
    *,
    reference: ModelSource | None = None,
    template: PathLike | None = None,
    attributes: Sequence[str] | None = None,
    weights: Weights | None = None,
    truncate: bool | None = None,
    tokenizer: Tokenizer | None = None,
    trust_remote_code: bool = False,
    replicas: int = 0,
    name: str | None = None,
    version: str | None = None,
    revision: str | None = None,
) -> RewardModel:
    """Load a Hub id, a folder, an adapter, a model in memory or a Python function.

    With no `kind`, the other arguments and the model's head decide it. `version` stands in for a
    function's fingerprint.
    """
    return open_reward_model(
        source,
        current().settings.given(truncate=truncate, cache=cache),
        Reading(kind, reference, template, attributes, weights),
        Loading(device, dtype, tokenizer, trust_remote_code, replicas, name, version, revision),
    )


def load_benchmark(
    name_or_file: BenchmarkSource,
    data_dir: PathLike | None = None,
    *,
    categories: Iterable[str] | str = (),
    name: str | None = None,
    **settings: str,
) -> Benchmark:
    """`settings` name columns (`question="Frage"`) or settle ambiguities (`answers="from1"`)."""
    run = current().settings.given(data_dir=data_dir)
    return read_benchmark(name_or_file, run, categories, settings).named(name)


def load_problems(
    name_or_file: ProblemSource,
    data_dir: PathLike | None = None,
    *,
    categories: Iterable[str] | str = (),
    name: str | None = None,
    **settings: str,
) -> Problems:
    """The items that `evaluate_answers` reads, to look at, filter or rename."""
    run = current().settings.given(data_dir=data_dir)
    return read_problems(name_or_file, run, categories, settings, graded=None).named(name)


def load_preferences(
    name_or_file: PreferenceSource,
    data_dir: PathLike | None = None,
    *,
    categories: Iterable[str] | str = (),
    name: str | None = None,
    **settings: str,
) -> Dataset[Preference]:
    run = current().settings.given(data_dir=data_dir)
    return read_preferences(name_or_file, run, categories, settings).named(name)


def load_prompt(
    prompt: PathLike | Renderer,
    shots: int | None = None,
    chat: bool | None = None,
    system: str | None = None,
) -> Renderer:
    """A built-in prompt by name, a Jinja file, or a template's own text."""
    return open_prompt(prompt, current().settings, shots, chat, system)
