"""A model as tasks and users see it: a list of requests in, a list of answers out."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from evalkit.backends.protocol import (
    MAX_NEW_TOKENS,
    MAX_REQUEST_CHARACTERS,
    Answer,
    Backend,
    Generate,
    Loglikelihood,
    Mend,
    Request,
    RequestType,
    Value,
    as_samples,
    renumbered,
)
from evalkit.conversation import Prompt, checked_all, with_system
from evalkit.errors import EvalkitError, RequestError
from evalkit.identity.models import Identified, ModelInfo
from evalkit.progress import progress
from evalkit.settings import Uncaptured


class Model(Identified):
    def __init__(self, backend: Backend, uncaptured: Uncaptured) -> None:
        self.backend = backend
        self._uncaptured = uncaptured
        # A checkpoint that the cache has not seen load is loaded now, so faults show at once.
        self.facts = backend.facts

    @property
    def info(self) -> ModelInfo:
        return replace(self.backend.info, template=self.facts.template)

    @property
    def is_steady(self) -> bool:
        return self.backend.is_steady

    def was_mended(self, use: Mend | None, truncate: bool) -> bool:
        """Whether a result of format version 1 was scored otherwise, in this use."""
        return use in self.facts.mends or (truncate and "window" in self.facts.mends)

    def check_can(self, job: RequestType, label: str) -> None:
        if job not in self.backend.jobs:
            raise EvalkitError(f"Cannot run {label}: {self.backend.why_not(job)}")

    def uses_chat(self, asked: bool | None) -> bool:
        """Unless the caller says, whenever it has a template."""
        if asked and not self.facts.has_chat_template:
            raise EvalkitError(f"{self.info.name} has no chat template. Run it without --chat.")
        return self.facts.has_chat_template if asked is None else asked

    def loglikelihood(
        self, pairs: Sequence[tuple[Prompt, str]], *, truncate: bool = False
    ) -> list[float]:
        """The summed log-probability of each continuation, given its context."""
        pairs = list(pairs)
        if any(isinstance(p, str) or len(p) != 2 or not isinstance(p[1], str) for p in pairs):
            raise EvalkitError("Pass a list of (context, continuation) pairs.")
        requests = [Loglikelihood(*pair, truncate=truncate) for pair in pairs]
        return [answer.value for answer in self.ask(requests, "scoring")]

    def generate(
        self,
        prompts: Sequence[Prompt],
        *,
        max_new_tokens: int = MAX_NEW_TOKENS,
        temperature: float = 0.0,
        seed: int = 0,
        top_p: float = 1.0,
        stop: str | Sequence[str] = (),
        system: str | None = None,
        chat: bool = True,
        thinking: bool = False,
        truncate: bool = False,
    ) -> list[str]:
        """One answer a prompt, through the chat template if there is one. Greedy by default.

        With `chat=False` each text is continued as it is. A repeated prompt is sampled anew.
        """
        form = partial(Generate, top_p=top_p, stop=stop, chat=chat, thinking=thinking)
        as_turns = chat and self.facts.has_chat_template
        asked = (with_system(prompt, system, as_turns) for prompt in checked_all(prompts))
        requests = [
            form(own, max_new_tokens, temperature, seed, truncate=truncate) for own in asked
        ]
        return [answer.value for answer in self.ask(as_samples(requests), "generating")]

    def ask[V: Value](
        self,
        requests: Sequence[Request[V]],
        label: str,
        names: Sequence[str] | None = None,
        *,
        fresh: bool = False,
    ) -> list[Answer[V]]:
        """One answer a request. `label` is for progress, `names` for errors; `fresh` recomputes."""
        for job in {type(request) for request in requests}:
            self.check_can(job, label)
        backend = self.backend.uncached if fresh else self.backend
        # Equal requests are computed once, so equal choices tie exactly.
        distinct = list({request.key: at for at, request in enumerate(requests)}.values())
        work = renumbered(backend.answer([requests[at] for at in distinct]), distinct)
        answers: dict[bytes, Answer[V]] = {}
        try:
            _check_sizes(requests)
            with closing(work), progress(label, len(distinct), self._uncaptured) as advance:
                for done in work:
                    answers |= {requests[at].key: answer for at, answer in done.items()}
                    advance(len(done))
        except RequestError as error:
            name = names[error.index] if names else f"Request {error.index + 1}"
            raise EvalkitError(f"{name} {error.problem}") from None
        return [answers[request.key] for request in requests]


def _check_sizes[V: Value](requests: Sequence[Request[V]]) -> None:
    for at, request in enumerate(requests):
        if request.size > MAX_REQUEST_CHARACTERS:
            raise RequestError(at, f"is over {MAX_REQUEST_CHARACTERS:,} characters.")
