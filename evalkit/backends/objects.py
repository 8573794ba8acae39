"""A user's own object as a model. It is never cached, and nothing that it returns is trusted."""

import inspect
from annotationlib import Format
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, runtime_checkable

from evalkit.backends.protocol import (
    Answer,
    Answers,
    DirectBackend,
    Facts,
    Generate,
    Loglikelihood,
    RequestType,
    is_log_probability,
)
from evalkit.backends.replies import as_thinking
from evalkit.conversation import Prompt
from evalkit.errors import EvalkitError, RequestError
from evalkit.identity.fingerprint import fingerprint, name_of, unverified
from evalkit.identity.models import ModelInfo

# Enough calls to show progress, each large enough to batch well.
_CALLS = 20
_SMALLEST_CALL = 64


@runtime_checkable
class Scores(Protocol):
    def loglikelihood(self, pairs: list[tuple[Prompt, str]], /) -> Sequence[float]: ...


@runtime_checkable
class Generates(Protocol):
    def generate(
        self, prompts: list[Prompt], /, *, max_new_tokens: int, temperature: float, seed: int
    ) -> Sequence[str]: ...


class ObjectBackend(DirectBackend):
    def __init__(self, own: Scores | Generates, name: str | None, version: str | None) -> None:
        if isinstance(own, type):
            raise EvalkitError(f"Pass an object of the class, as in {own.__name__}().")
        self._own = own
        self._name = name or name_of(own)
        self._version = version

    @property
    def info(self) -> ModelInfo:
        own = self._own
        methods: list[object] = [own.loglikelihood] if isinstance(own, Scores) else []
        if isinstance(own, Generates):
            methods.append(own.generate)
        return ModelInfo(self._name, fingerprint(*methods, version=self._version))

    @property
    def is_steady(self) -> bool:
        return not unverified(self.info.digest)

    @property
    def facts(self) -> Facts:
        # Conversations reach it as they are.
        return Facts(has_chat_template=True, labels=[])

    @property
    def jobs(self) -> set[RequestType]:
        jobs: set[RequestType] = {Loglikelihood} if isinstance(self._own, Scores) else set()
        return jobs | {Generate} if isinstance(self._own, Generates) else jobs

    def loglikelihood(self, batch: Sequence[Loglikelihood]) -> Answers[float]:
        assert isinstance(self._own, Scores)
        for returned in self._calls(self._own.loglikelihood, [request.texts for request in batch]):
            yield {at: Answer(self._log_probability(at, value)) for at, value in returned.items()}

    def generate(self, batch: Sequence[Generate]) -> Answers[str]:
        assert isinstance(self._own, Generates)
        first = batch[0]
        settings = {"max_new_tokens": first.max_new_tokens, "temperature": first.temperature}
        # Only where they are asked for, so that a simple object need not take them.
        plain = Generate("")
        for name in ("top_p", "chat", "thinking"):
            if getattr(first, name) != getattr(plain, name):
                settings[name] = getattr(first, name)
        stops = {"stop": list(first.stop)} if first.stop else {}
        raw = as_thinking if first.thinking else str
        by_seed = defaultdict(list)
        for at, request in enumerate(batch):
            by_seed[request.seed].append(at)
        for seed, own in by_seed.items():
            prompts = [batch[at].prompt for at in own]
            for returned in self._calls(
                self._own.generate, prompts, **settings, **stops, seed=seed
            ):
                yield {
                    own[at]: first.answered(raw(self._text(own[at], value)))
                    for at, value in returned.items()
                }

    def _calls[T](
        self, method: Callable[..., object], inputs: list[T], **settings: object
    ) -> Iterator[dict[int, object]]:
        called = f"{self._name}.{name_of(method).rpartition('.')[2]}"
        try:
            inspect.signature(method, annotation_format=Format.STRING).bind(inputs, **settings)
        except TypeError as error:
            wanted = "prompts, **settings" if settings else "pairs"
            raise EvalkitError(f"{called} must take ({wanted}): {error}.") from None
        size = max(len(inputs) // _CALLS, _SMALLEST_CALL)
        for start in range(0, len(inputs), size):
            asked = inputs[start : start + size]
            passed = list(asked)
            returned = method(passed, **settings)
            if passed != asked and sorted(map(id, passed)) == sorted(map(id, asked)):
                raise EvalkitError(f"{called} reordered its input. Answers must keep its order.")
            values = returned.tolist() if hasattr(returned, "tolist") else returned
            if not isinstance(values, list | tuple):
                raise EvalkitError(f"{called} must return a list, not a {type(values).__name__}.")
            if len(values) != len(asked):
                raise EvalkitError(f"{called} gave {len(values)} answers for {len(asked)} inputs.")
            yield dict(enumerate(values, start))

    def _log_probability(self, at: int, value: object) -> float:
        number = value.item() if hasattr(value, "item") else value
        if is_log_probability(number):
            return float(number)
        raise RequestError(
            at,
            f"got {value!r:.60} from {self._name}.loglikelihood. A log-probability is a finite "
            "number, at most 0; a loss needs its sign changed.",
        )

    def _text(self, at: int, value: object) -> str:
        if isinstance(value, str):
            return value
        raise RequestError(at, f"got {value!r:.60} from {self._name}.generate, which is not text.")
