"""The one interface behind which every kind of reward model stands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from evalkit.backends.model import Model
from evalkit.backends.protocol import Mend
from evalkit.conversation import Prompt, checked_all
from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.identity.fingerprint import combined, of_model
from evalkit.identity.models import Identified, ModelInfo
from evalkit.stats.intervals import Values

Flags = NDArray[np.bool_]


class Pair(NamedTuple):
    prompt: Prompt
    a: str
    b: str
    name: str


class Response(NamedTuple):
    prompt: Prompt
    text: str
    name: str


@dataclass(frozen=True)
class Rewards:
    scores: Values
    truncated: Flags
    attributes: pd.DataFrame | None = None


@dataclass(frozen=True)
class Judgement:
    """`lead` is positive where a wins and zero for a tie, also where `probability` rounds."""

    probability: Values
    lead: Values
    truncated: Flags
    # For kinds that score one answer: the rewards of all the a's, then of all the b's.
    rewards: Rewards | None = None


class RewardModel(Identified):
    kind: ClassVar[str]
    # Whether a score means the same on every prompt.
    is_absolute: ClassVar[bool] = False
    # How it uses its models.
    use: ClassVar[Mend | None] = None
    attribute_names: Sequence[str] = ()

    def __init__(self, models: Sequence[Model], settings: object, truncate: bool) -> None:
        self._models = models
        self._settings = settings
        self._truncate = truncate

    @property
    def info(self) -> ModelInfo:
        """Its digest covers all that changes a judgement, apart from precision."""
        infos = [model.info for model in self._models]
        former = [info.v1_digest or info.digest for info in infos]
        return replace(
            infos[0],
            digest=combined(list(map(of_model, infos)), self.kind, self._settings),
            v1_digest=digest(self.kind, self._settings, former),
        )

    @property
    def is_steady(self) -> bool:
        return bool(self._models) and all(model.is_steady for model in self._models)

    @property
    def was_mended(self) -> bool:
        return any(model.was_mended(self.use, self._truncate) for model in self._models)

    def prefer(self, prompts: Sequence[Prompt], a: Sequence[str], b: Sequence[str]) -> list[float]:
        """The probability that each answer in `a` beats its partner in `b`."""
        names = _row_names(prompts, a, b)
        pairs = list(map(Pair, checked_all(prompts), a, b, names, strict=True))
        return self.judge(pairs).probability.tolist() if pairs else []

    def score(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> list[float]:
        """One number an answer. Unless the model is absolute, compare only within a prompt."""
        rows = _responses(prompts, responses)
        return self.rewards(rows).scores.tolist() if rows else []

    def attributes(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> pd.DataFrame:
        """One column an attribute, for absolute and hybrid models."""
        if not self.attribute_names:
            raise EvalkitError(f"A {self.kind} reward model has no attributes.")
        return self.rewards(_responses(prompts, responses)).attributes

    def rewards(self, responses: Sequence[Response], fresh: bool = False) -> Rewards:
        raise EvalkitError(f"A {self.kind} model scores no answer alone. Use .prefer().")

    def judge(self, pairs: Sequence[Pair], fresh: bool = False) -> Judgement:
        """`fresh` recomputes what the cache holds."""
        responses = [Response(pair.prompt, pair.a, pair.name) for pair in pairs]
        responses += [Response(pair.prompt, pair.b, pair.name) for pair in pairs]
        rewards = self.rewards(responses, fresh)
        self._check_varies(rewards.scores, {response.text for response in responses})
        a, b = rewards.scores.reshape(2, -1)
        truncated = np.logical_or(*rewards.truncated.reshape(2, -1))
        return Judgement(expit(a - b), a - b, truncated, rewards)

    def _check_varies(self, outputs: Values, texts: set[str]) -> None:
        """A broken model ties everything, and a tie looks like a fair 50%."""
        if self._models and len(texts) >= 4 and np.ptp(outputs) == 0:
            raise EvalkitError(
                f"The reward model {self.info.name} gives {len(texts)} different answers one "
                "constant output. Check its weights and its kind."
            )


def _responses(prompts: Sequence[Prompt], texts: Sequence[str]) -> list[Response]:
    names = _row_names(prompts, texts)
    return list(map(Response, checked_all(prompts), texts, names, strict=True))


def _row_names(prompts: Sequence[Prompt], *columns: Sequence[str]) -> list[str]:
    """For errors. Each column must have a text for each prompt."""
    prompts = checked_all(prompts)
    for column in columns:
        texts = not isinstance(column, str) and all(isinstance(text, str) for text in column)
        if not texts or len(column) != len(prompts):
            raise EvalkitError(f"Pass a list with one text for each of the {len(prompts)} prompts.")
    return [f"Row {number + 1}" for number in range(len(prompts))]
