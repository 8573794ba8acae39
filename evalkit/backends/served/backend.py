"""A server behind the backend interface."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from statistics import fmean

from evalkit.backends.chat import PROBE, template_digest
from evalkit.backends.protocol import (
    Answer,
    Answers,
    Classify,
    DirectBackend,
    Facts,
    Generate,
    Loglikelihood,
    Passage,
    Request,
    RequestType,
    Value,
)
from evalkit.backends.served.address import Address
from evalkit.backends.served.client import Client
from evalkit.backends.served.detection import detect
from evalkit.backends.served.dispatch import Job, dispatch
from evalkit.backends.served.failures import Passing, ServerError, retrying, unless_missing
from evalkit.backends.served.scoring import ScoringServer, ServedEncoder
from evalkit.backends.served.vllm import Vllm
from evalkit.backends.served.writing import write
from evalkit.backends.tokens import total_of
from evalkit.backends.transformers.spec import HeadKind
from evalkit.conversation import messages
from evalkit.digest import digest
from evalkit.errors import EvalkitError, ModelChanged, RequestError
from evalkit.identity.models import ModelInfo

# Raise this when a change to what is sent, or to how a reply is read, alters any answer.
SERVED_VERSION = 1
# In flight at once. Log-probabilities take far more of a server's memory than generation does.
_TOKENS_GENERATING, _TOKENS_SCORING = 500_000, 32_000
_CHARACTERS_PER_TOKEN = 3
# That every hosted API accepts as a limit.
_FEWEST_TOKENS = 16
_CANARY = "Evalkit weighs", " each word of this odd line to know the model again"
# In nats a token. Sixteen-bit batches differ by less, and most other weights by more.
_OTHER_WEIGHTS = 0.1


class ServedBackend(DirectBackend):
    def __init__(self, address: Address, head: HeadKind, tokenizer: object = None) -> None:
        self._address = address
        self._head = head
        self._client = Client(address)
        self._answered_as: str | None = None
        tokenizer = tokenizer or address.settings.get("tokenizer")
        self._ask(partial(self._connect, tokenizer))

    def _connect(self, tokenizer: object) -> None:
        self.server = server = detect(self._client)
        self._signature = server.signature()
        self._revision = server.digest() or self._address.settings.get("revision")
        self._encoder, labels = None, []
        if self._head == "classifier":
            labels = [f"LABEL_{n}" for n in range(len(self._checked_head()))]
        elif isinstance(server, ScoringServer):
            self._encoder = unless_missing(partial(ServedEncoder, server, tokenizer))
        rendered = server.render(PROBE) if server.has_chat_template else None
        self._facts = Facts(
            server.has_chat_template,
            labels,
            server.window,
            template=template_digest(rendered) if rendered else "",
            canary=self._canary(),
        )
        place = self._address.base
        if server.is_known:
            # It describes its weights, so it is known again on another port.
            place = re.sub(r":\d+(?=/)", "", place)
        elif self._revision:
            # An alias can move to other weights, which only the name in a reply shows.
            self._answered_as = server.write(Generate("Hi", _FEWEST_TOKENS), ()).model
        weights = place, server.name, self._signature, self._revision, self._answered_as
        self._info = ModelInfo(
            self._address.shown,
            server.digest() or digest(*weights),
            server.precision,
            server.engine,
            served_name=server.name,
            is_pinned=bool(self._revision),
        )

    @property
    def info(self) -> ModelInfo:
        return self._info

    @property
    def facts(self) -> Facts:
        return self._facts

    @property
    def is_steady(self) -> bool:
        return True

    @property
    def jobs(self) -> set[RequestType]:
        if self._head == "classifier":
            return {Classify}
        return {Generate, Loglikelihood, Passage} if self._encoder else {Generate}

    @cached_property
    def identity(self) -> str:
        """A hash of all that it says of itself."""
        info = self._info
        engine = info.precision, self._facts.template, self._facts.window
        return digest(SERVED_VERSION, self._address.base, self._head, info.digest, engine)

    @property
    def cache_key(self) -> str | None:
        return self.identity if self._revision else None

    def why_not(self, job: RequestType) -> str:
        if job is not Loglikelihood:
            return super().why_not(job)
        is_hidden = isinstance(self.server, ScoringServer)
        mend = ", or expose its /tokenize, or add #tokenizer=FOLDER to its URL" if is_hidden else ""
        return (
            f"{self._info.name} is {self.server.engine}, which cannot score given answers here. "
            "For multiple choice, have it write them, with --prompts reasoning "
            f'(prompt="reasoning"){mend}.'
        )

    def check_unchanged(self) -> None:
        self._ask(partial(self._check, thoroughly=True))

    def check_revision(self, known: Facts) -> None:
        """`known` is what an earlier run found under the same revision."""
        if _differ(known.canary, self._facts.canary):
            raise EvalkitError(
                f"{self._info.name} has other weights than it had under the revision "
                f"{self._revision}. Name another revision."
            )

    def generate(self, batch: Sequence[Generate]) -> Answers[str]:
        def work(group: list[int], lane: int) -> list[Answer[str]]:
            request = batch[group[0]]
            if request.chat and not self._facts.has_chat_template:
                answer, name = write(self.server, replace(request, chat=False, thinking=False))
                answer = answer._replace(value=request.answered(answer.value).value)
            else:
                answer, name = write(self.server, request)
            self._answered_as = self._answered_as or name
            if name and name != self._answered_as:
                raise self._changed(f"from {self._answered_as} to {name}")
            return [answer]

        groups = [[at] for group in _by_prompt(batch) for at in group]
        return self._run(batch, groups, work, _TOKENS_GENERATING, batch[0].max_new_tokens)

    def loglikelihood(self, batch: Sequence[Loglikelihood]) -> Answers[float]:
        def work(group: list[int], lane: int) -> list[Answer[float]]:
            scored = self._scored([batch[at] for at in group], lane)
            return [Answer(sum(values), truncated) for values, truncated in scored]

        return self._run(batch, _by_prompt(batch), work, _TOKENS_SCORING)

    def passage(self, batch: Sequence[Passage]) -> Answers[list[float]]:
        def work(group: list[int], lane: int) -> list[Answer[list[float]]]:
            assert self._encoder and isinstance(self.server, ScoringServer)
            windows = self._encoder.windows(0, batch[group[0]])
            scored = (
                self.server.log_probs(own.context.tolist(), [own.answer.tolist()], lane)
                for own in windows
            )
            return [total_of(windows, [sum(values) for (values,) in scored])]

        return self._run(batch, [[at] for at in range(len(batch))], work, _TOKENS_SCORING)

    def classify(self, batch: Sequence[Classify]) -> Answers[list[float]]:
        def work(group: list[int], lane: int) -> list[Answer[list[float]]]:
            return [Answer(self._classified(batch[at])) for at in group]

        return self._run(batch, _by_prompt(batch), work, _TOKENS_GENERATING)

    def _run[V: Value](
        self,
        batch: Sequence[Request[V]],
        groups: list[list[int]],
        work: Callable[[list[int], int], list[Answer[V]]],
        tokens: int,
        room: int = 0,
    ) -> Answers[V]:
        def run(group: list[int], lane: int) -> dict[int, Answer[V]]:
            try:
                with self._understood():
                    return dict(zip(group, work(group, lane), strict=True))
            except RequestError as error:
                raise RequestError(group[error.index], error.problem) from None
            except Passing:
                raise
            except ServerError as error:
                raise RequestError(group[0], f"got no answer. {error}") from None

        jobs = [
            Job(
                partial(run, group),
                room + sum(batch[at].size for at in group) // _CHARACTERS_PER_TOKEN,
            )
            for group in groups
        ]
        lanes = int(self._address.number("concurrency") or self.server.concurrency)
        left, outages = len(jobs), self._client.outages
        with closing(dispatch(jobs, max(lanes, 1), tokens)) as finished:
            for group in finished:
                left -= len(group)
                is_suspect, outages = self._client.outages > outages, self._client.outages
                # What a server answered before it went away is kept.
                with suppress(Passing), self._understood():
                    self._check(thoroughly=is_suspect or not left)
                yield {at: answer for done in group for at, answer in done.items()}

    def _scored(self, requests: list[Loglikelihood], lane: int) -> list[tuple[list[float], bool]]:
        assert self._encoder and isinstance(self.server, ScoringServer)
        pairs = [request.texts for request in requests]
        encoded = self._encoder.continuations(pairs, requests[0].truncate, requests[0].bos)
        # Truncation can leave the choices of a question different contexts.
        by_context = defaultdict(list)
        for at, tokens in enumerate(encoded):
            if len(tokens.answer):
                by_context[tuple(tokens.context.tolist())].append(at)
        values: dict[int, list[float]] = {}
        for context, own in by_context.items():
            answers = [encoded[at].answer.tolist() for at in own]
            values |= zip(own, self.server.log_probs(list(context), answers, lane), strict=True)
        return [(values.get(at, []), tokens.truncated) for at, tokens in enumerate(encoded)]

    def _classified(self, request: Classify, activated: bool = False) -> list[float]:
        assert isinstance(self.server, Vllm)
        turns = [*messages(request.prompt), {"role": "assistant", "content": request.response}]
        return self.server.classify(turns, activated)

    def _checked_head(self) -> list[float]:
        probe = Classify(*_CANARY)
        is_vllm = isinstance(self.server, Vllm)
        raw = unless_missing(partial(self._classified, probe)) if is_vllm else None
        if not raw:
            raise EvalkitError(
                f"{self._address.shown} serves no reward head, which only vLLM's /classify is read "
                'for. To have a chat model judge, pass --reward-kind pairwise (kind="pairwise").'
            )
        if max(abs(a - b) for a, b in zip(raw, self._classified(probe, True), strict=True)) < 1e-3:
            raise EvalkitError(
                f"{self._address.shown} ignores use_activation, so its rewards may have been "
                "through a sigmoid. Update vLLM."
            )
        return raw

    def _canary(self) -> list[float]:
        """Numbers that show other weights behind the same name."""
        if self._head == "classifier":
            return self._classified(Classify(*_CANARY))
        return self._scored([Loglikelihood(*_CANARY)], lane=0)[0][0] if self._encoder else []

    def _check(self, thoroughly: bool) -> None:
        if self.server.signature() != self._signature:
            raise self._changed("by its own account")
        if thoroughly and _differ(self._canary(), self._facts.canary):
            raise self._changed("to weights that score a fixed text otherwise")

    def _changed(self, how: str) -> ModelChanged:
        return ModelChanged(f"The model at {self._address.shown} changed during the run, {how}.")

    def _ask[T](self, work: Callable[[], T]) -> T:
        return retrying(self._understood()(work))

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise Passing(
                f"{self._address.shown} gave a reply that lacks what was asked for "
                f"({type(error).__name__}: {str(error)[:60]})."
            ) from None


def _by_prompt[V: Value](batch: Sequence[Request[V]]) -> list[list[int]]:
    """In the order of their text, so that a shared prefix stays in the server's cache."""
    groups = defaultdict(list)
    for at, request in enumerate(batch):
        groups[json.dumps(request.prompt)].append(at)
    return [groups[prompt] for prompt in sorted(groups)]


def _differ(one: Sequence[float], other: Sequence[float]) -> bool:
    if len(one) != len(other):
        return True
    return bool(one) and fmean(abs(a - b) for a, b in zip(one, other, strict=True)) > _OTHER_WEIGHTS
