"""What a backend is asked, and what it gives back."""

import json
import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeGuard, cast

import xxhash

from evalkit.backends.replies import read_reply
from evalkit.conversation import Prompt, checked
from evalkit.digest import digest, draw
from evalkit.errors import EvalkitError, RequestError
from evalkit.identity.models import Identified, ModelInfo

MAX_NEW_TOKENS = 512
MAX_REQUEST_CHARACTERS = 10_000_000
# As many as any server takes.
_SEEDS = 2**31
type Value = float | str | list[float]


class Answer[V: Value](NamedTuple):
    value: V
    truncated: bool = False
    hit_limit: bool = False
    # What came before a generated answer.
    thinking: str = ""
    # Whether a scored continuation is the one that greedy decoding writes, where that is known.
    is_greedy: bool | None = None


# `{position of the request: its answer}`, as answers become ready.
type Answers[V: Value] = Generator[dict[int, Answer[V]]]


# What format version 1's engine did otherwise for a model: the join before a scored answer or a
# judge's letter, where generation starts and stops, and the window that it was cut to.
type Mend = Literal["answer", "letter", "generation", "window"]


class Facts(NamedTuple):
    """What callers need to know of a model, cached so that asking loads no weights."""

    has_chat_template: bool
    labels: list[str]
    window: int | None = None
    mends: Sequence[Mend] = ()
    # A hash of what its chat template writes.
    template: str = ""
    # A server's numbers for a fixed text.
    canary: Sequence[float] = ()


@dataclass(frozen=True, slots=True)
class Request[V: Value](ABC):
    # The method of a user's own object that does this job, for messages.
    job: ClassVar[str]

    prompt: Prompt
    truncate: bool = field(default=False, kw_only=True)
    # Equal for equal requests, in any process.
    key: bytes = field(init=False, repr=False, compare=False)
    size: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "prompt", checked(self.prompt))
        text = json.dumps([self.job, self.texts, self.options, *self.particulars])
        object.__setattr__(self, "key", xxhash.xxh3_128_digest(text.encode()))
        object.__setattr__(self, "size", len(text))

    @property
    @abstractmethod
    def texts(self) -> tuple[Prompt, ...]:
        """What the model reads."""

    @property
    @abstractmethod
    def options(self) -> tuple[object, ...]:
        """How it is to be answered. One batch has one set of options."""

    @property
    def particulars(self) -> tuple[object, ...]:
        """What else decides the answer and can differ within a batch, such as a seed."""
        return ()

    @classmethod
    @abstractmethod
    def send(cls, batch: Sequence[Self], backend: DirectBackend) -> Answers[V]:
        """Hand a batch to the method that answers this type."""


@dataclass(frozen=True, slots=True)
class Loglikelihood(Request[float]):
    """The summed log-probability of `continuation` after `prompt`."""

    job = "loglikelihood"

    continuation: str
    bos: bool = field(default=True, kw_only=True)

    @property
    def texts(self) -> tuple[Prompt, str]:
        if not isinstance(self.continuation, str):
            raise EvalkitError(f"A continuation is text, not {self.continuation!r}.")
        return self.prompt, self.continuation

    @property
    def options(self) -> tuple[object, ...]:
        return self.truncate, self.bos

    @classmethod
    def send(cls, batch: Sequence[Self], backend: DirectBackend) -> Answers[float]:
        return backend.loglikelihood(batch)


@dataclass(frozen=True, slots=True)
class Generate(Request[str]):
    """An answer to `prompt`, through the chat template if there is one. Greedy by default."""

    job = "generate"

    max_new_tokens: int = MAX_NEW_TOKENS
    temperature: float = 0.0
    seed: int = 0
    top_p: float = field(default=1.0, kw_only=True)
    stop: str | Sequence[str] = field(default=(), kw_only=True)
    # If not, the prompt is continued as it is.
    chat: bool = field(default=True, kw_only=True)
    thinking: bool = field(default=False, kw_only=True)
    # Whether a chat's answer keeps the white space around it.
    verbatim: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.max_new_tokens, Integral) or self.max_new_tokens < 1:
            raise EvalkitError("max_new_tokens must be a whole number, at least 1.")
        if not isinstance(self.temperature, Real) or not 0 <= self.temperature < math.inf:
            raise EvalkitError("temperature must be a number, at least 0.")
        if not isinstance(self.top_p, Real) or not 0 < self.top_p <= 1:
            raise EvalkitError("top_p must be above 0, and at most 1.")
        stops = [self.stop] if isinstance(self.stop, str) else list(self.stop or ())
        if not all(isinstance(stop, str) and stop for stop in stops):
            raise EvalkitError("stop is a text, or a list of texts, and none can be empty.")
        if self.thinking and not self.chat:
            raise EvalkitError("Thinking is switched on by the chat template, so it needs chat.")
        object.__setattr__(self, "stop", tuple(sorted(set(stops))))
        Request.__post_init__(self)

    @property
    def texts(self) -> tuple[Prompt]:
        return (self.prompt,)

    @property
    def options(self) -> tuple[object, ...]:
        sampling = float(self.temperature), float(self.top_p) if self.temperature else 1.0
        form = bool(self.chat), bool(self.thinking), *(["verbatim"] if self.verbatim else [])
        return self.truncate, int(self.max_new_tokens), *sampling, self.stop, *form

    @property
    def particulars(self) -> tuple[object, ...]:
        return (int(self.seed),) if self.temperature else ()

    @property
    def prompt_seed(self) -> int:
        """Under one seed, the luck of one prompt is independent of another's."""
        return int(draw(int(self.seed), self.prompt) * _SEEDS)

    @property
    def is_trimmed(self) -> bool:
        return self.chat and not self.verbatim

    def answered(self, written: str, hit_limit: bool = False) -> Answer[str]:
        """From the raw text of a model that may have ignored the stops."""
        reply = read_reply(written, self.stop, self.is_trimmed)
        return Answer(reply.answer, False, hit_limit and not reply.is_stopped, reply.thinking)

    @classmethod
    def send(cls, batch: Sequence[Self], backend: DirectBackend) -> Answers[str]:
        return backend.generate(batch)


@dataclass(frozen=True, slots=True)
class Classify(Request[list[float]]):
    """The outputs of a reward head on `response` to `prompt`."""

    job = "classify"

    response: str

    @property
    def texts(self) -> tuple[Prompt, str]:
        return self.prompt, self.response

    @property
    def options(self) -> tuple[object, ...]:
        return (self.truncate,)

    @classmethod
    def send(cls, batch: Sequence[Self], backend: DirectBackend) -> Answers[list[float]]:
        return backend.classify(batch)


@dataclass(frozen=True, slots=True)
class Windowed[V: Value](Request[V]):
    """On every token of a text, in windows; or on all that a conversation's assistant says."""

    window: int

    @property
    def texts(self) -> tuple[Prompt]:
        return (self.prompt,)

    @property
    def options(self) -> tuple[object, ...]:
        return self.truncate, self.window


@dataclass(frozen=True, slots=True)
class Passage(Windowed[list[float]]):
    """The summed log-probability of the tokens, and their number."""

    job = "passage"

    @classmethod
    def send(cls, batch: Sequence[Self], backend: DirectBackend) -> Answers[list[float]]:
        return backend.passage(batch)


@dataclass(frozen=True, slots=True)
class Sketch(Windowed[str]):
    """Enough of the distribution at each token to take a KL from it."""

    job = "sketch"

    @classmethod
    def send(cls, batch: Sequence[Self], backend: DirectBackend) -> Answers[str]:
        return backend.sketch(batch)


@dataclass(frozen=True, slots=True)
class Diverge(Windowed[str]):
    """The KL from another model's `sketch` of the same text, with its details, as JSON."""

    job = "diverge"

    sketch: str = field(repr=False)

    @property
    def particulars(self) -> tuple[object, ...]:
        return (digest(self.sketch),)

    @classmethod
    def send(cls, batch: Sequence[Self], backend: DirectBackend) -> Answers[str]:
        return backend.sketch(batch)


type RequestType = type[Request[Any]]


def as_samples[V: Value](requests: Sequence[Request[V]]) -> list[Request[V]]:
    """A sampled request that is repeated means several samples, so each needs its own seed."""
    seen: Counter[bytes] = Counter()
    seeded = []
    for request in requests:
        repeats = seen[request.key]
        seen[request.key] += 1
        if repeats and isinstance(request, Generate) and request.temperature:
            seed = int(draw(int(request.seed), repeats) * _SEEDS)
            request = cast(Request[V], replace(request, seed=seed))
        seeded.append(request)
    return seeded


class Backend(Identified):
    @property
    @abstractmethod
    def facts(self) -> Facts: ...

    @property
    @abstractmethod
    def jobs(self) -> set[RequestType]:
        """The types of request that it can answer."""

    @property
    def cache_key(self) -> str | None:
        """A hash of all that decides its answers, or None if they can change unseen."""
        return None

    @property
    def uncached(self) -> Backend:
        return self

    def why_not(self, job: RequestType) -> str:
        """Of a type of request that is not among its `jobs`."""
        if issubclass(job, Windowed):
            other = ", or gate its perplexity" if Passage in self.jobs else ""
            return f"{self.info.name} hides its tokens' distributions. Load it in process{other}."
        return f"{self.info.name} has no {job.job}() method."

    def release(self) -> None:
        """Free what memory it can. It loads again when it is next asked."""
        return

    def check_unchanged(self) -> None:
        """Raise if what it answered earlier may no longer hold."""
        return

    @abstractmethod
    def answer[V: Value](self, requests: Sequence[Request[V]]) -> Answers[V]:
        """A request that cannot be answered raises `RequestError`."""


class DirectBackend(Backend):
    """Computes its own answers, with a method for each of its `jobs`."""

    def loglikelihood(self, batch: Sequence[Loglikelihood]) -> Answers[float]:
        raise NotImplementedError

    def generate(self, batch: Sequence[Generate]) -> Answers[str]:
        raise NotImplementedError

    def classify(self, batch: Sequence[Classify]) -> Answers[list[float]]:
        raise NotImplementedError

    def passage(self, batch: Sequence[Passage]) -> Answers[list[float]]:
        raise NotImplementedError

    def sketch(self, batch: Sequence[Sketch | Diverge]) -> Answers[str]:
        raise NotImplementedError

    def answer[V: Value](self, requests: Sequence[Request[V]]) -> Answers[V]:
        batches = defaultdict(list)
        for position, request in enumerate(requests):
            batches[type(request), request.options].append(position)
        for (kind, _), positions in batches.items():
            work = kind.send([requests[position] for position in positions], self)
            yield from renumbered(_finite(work), positions)


def renumbered[V: Value](work: Answers[V], positions: Sequence[int]) -> Answers[V]:
    """Answers and errors for some of a list of requests, under their positions in all of it."""
    try:
        with closing(work):
            for done in work:
                yield {positions[index]: answer for index, answer in done.items()}
    except RequestError as error:
        raise RequestError(positions[error.index], error.problem) from None


def _finite[V: Value](work: Answers[V]) -> Answers[V]:
    with closing(work):
        for done in work:
            for index, (value, *_) in done.items():
                if not _is_finite(value):
                    raise RequestError(
                        index, "scored NaN or infinity. Check the weights, or use --dtype float32."
                    )
            yield done


def is_log_probability(value: object) -> TypeGuard[float]:
    """A certain token can round to a little above zero."""
    return isinstance(value, Real) and -math.inf < float(value) <= 1e-3


def _is_finite(value: object) -> bool:
    if isinstance(value, list):
        return all(map(math.isfinite, value))
    return not isinstance(value, float) or math.isfinite(value)


class Wrapper(Backend):
    """Gives the answers that `inner` would, by another road."""

    def __init__(self, inner: Backend) -> None:
        self.inner = inner

    @property
    def info(self) -> ModelInfo:
        return self.inner.info

    @property
    def is_steady(self) -> bool:
        return self.inner.is_steady

    @property
    def jobs(self) -> set[RequestType]:
        return self.inner.jobs

    @property
    def cache_key(self) -> str | None:
        return self.inner.cache_key

    def why_not(self, job: RequestType) -> str:
        return self.inner.why_not(job)

    def release(self) -> None:
        self.inner.release()
