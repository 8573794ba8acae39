"""The two sides of a duel: a model that writes its answers, or answers that are written already."""

import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeGuard, cast

from evalkit.backends.model import Model
from evalkit.backends.opening import ModelSource, acts_as_a_model, open_model
from evalkit.backends.protocol import Answer, Generate
from evalkit.backends.served.address import is_url
from evalkit.backends.transformers.checkpoint import BASE, holds_model
from evalkit.backends.transformers.hub import is_hub_model
from evalkit.conversation import Prompt, with_system
from evalkit.data.dataset import Dataset
from evalkit.data.exchanges import Exchange, ExchangeSource, read_exchanges
from evalkit.data.source import Source
from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.identity.models import Identified, ModelInfo
from evalkit.settings import Settings

type SideSource = ModelSource | ExchangeSource | Sequence[str]
type PromptSource = ExchangeSource | Sequence[Prompt]


class Decoding(NamedTuple):
    max_new_tokens: int
    temperature: float
    seed: int


class Side(Identified):
    # None where nothing is generated.
    decoding: Decoding | None = None
    # The system prompt and thinking, if either is set.
    form: Sequence[object] = ()
    was_mended = False

    @abstractmethod
    def answers(self, items: Sequence[Exchange]) -> list[Answer[str]]: ...


class _Writer(Side):
    def __init__(self, model: Model, decoding: Decoding, settings: Settings) -> None:
        self._model = model
        self.decoding: Decoding = decoding
        self._settings = settings
        if settings.system or settings.thinking:
            self.form = settings.system, settings.thinking
        self.was_mended = model.was_mended("generation", settings.truncate)

    @property
    def info(self) -> ModelInfo:
        return self._model.info

    @property
    def is_steady(self) -> bool:
        return self._model.is_steady

    def answers(self, items: Sequence[Exchange]) -> list[Answer[str]]:
        settings, chat = self._settings, self._model.facts.has_chat_template
        requests = [
            Generate(
                with_system(item.prompt, settings.system, chat),
                *self.decoding,
                thinking=settings.thinking,
                truncate=settings.truncate,
            )
            for item in items
        ]
        return self._model.ask(requests, "generating", [item.name for item in items])


class _Written(Side):
    def __init__(self, given: Dataset[Exchange], items: Dataset[Exchange]) -> None:
        self._texts = _matched(given, items)
        self._info = ModelInfo(given.name, digest(self._texts))

    @property
    def info(self) -> ModelInfo:
        return self._info

    @property
    def is_steady(self) -> bool:
        return True

    def answers(self, items: Sequence[Exchange]) -> list[Answer[str]]:
        return [Answer(self._texts[item.id]) for item in items]


def read_prompts(
    reference: SideSource, prompts: PromptSource | None, settings: Settings
) -> Dataset[Exchange]:
    """What to ask: `prompts` if they are given, and else the references' own."""
    if prompts is None:
        # A name could be a Hub data set's, so only an object or a URL is known to be a model.
        is_name = isinstance(reference, str | os.PathLike) and not is_url(reference)
        if not is_name and is_model(reference, settings):
            raise EvalkitError("To compare two models, say what to ask them: prompts=FILE.")
        return read_exchanges(cast(ExchangeSource, reference), settings)
    if isinstance(prompts, list | tuple) and not any(isinstance(p, dict) for p in prompts):
        prompts = [{"prompt": prompt} for prompt in prompts]
    return read_exchanges(cast(ExchangeSource, prompts), settings, answered=False)


def open_side(
    side: SideSource, items: Dataset[Exchange], decoding: Decoding, settings: Settings
) -> Side:
    if is_model(side, settings):
        return _Writer(open_model(side, settings), decoding, settings)
    if isinstance(side, list | tuple) and side and all(isinstance(text, str) for text in side):
        if len(side) != len(items):
            raise EvalkitError(f"There are {len(side)} answers for {len(items)} prompts.")
        side = [Exchange(item.prompt, str(text)) for item, text in zip(items, side, strict=True)]
    return _Written(read_exchanges(cast(ExchangeSource, side), settings, questions=items), items)


def names_a_model(reference: SideSource, settings: Settings) -> bool:
    """A Hub id is a data set's, if there is one."""
    name = os.fspath(reference) if isinstance(reference, str | os.PathLike) else ""
    if not name or not is_model(reference, settings):
        return False
    if is_url(name) or holds_model(Path(name.partition(BASE)[0]).expanduser()):
        return True
    try:
        read_exchanges(name, settings)
    except EvalkitError:
        return is_hub_model(name.partition(BASE)[0])
    return False


def is_model(side: object, settings: Settings) -> TypeGuard[ModelSource]:
    if isinstance(side, str | os.PathLike):
        return is_url(side) or Source.parse(side, settings).path is None
    return acts_as_a_model(side)


def _matched(given: Dataset[Exchange], items: Dataset[Exchange]) -> dict[str, str]:
    """Answers by prompt, never by row number. A row left out would flatter one side."""
    waiting = defaultdict(list)
    for exchange in given:
        waiting[digest(exchange.content)].append(exchange)
    texts = {}
    for item in items:
        if not (same_prompt := waiting[digest(item.content)]):
            raise EvalkitError(f"{item.name} has no answer with the same prompt in {given.name}.")
        texts[item.id] = same_prompt.pop(0).answer
    if strays := [exchange for rest in waiting.values() for exchange in rest]:
        raise EvalkitError(f"{strays[0].name} answers a prompt that is not in {items.name}.")
    return texts
