"""Servers that can give the log-probability of any tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from evalkit.backends.chat import NEXT, ChatTemplate
from evalkit.backends.protocol import is_log_probability
from evalkit.backends.served.failures import ServerError, unless_missing
from evalkit.backends.served.server import Server
from evalkit.backends.tokens import Encoder
from evalkit.backends.transformers.hub import tokenizer_file
from evalkit.conversation import Message
from evalkit.errors import EvalkitError, first_line

# Gets a text, and whether to add special tokens.
Tokenize = Callable[[str, bool], list[int]]
_PROBE = "Question: 12 naïve cafés,\n  and 日本?"


class ScoringServer(Server, ABC):
    is_known = True

    @abstractmethod
    def tokenize(self, text: str, special: bool) -> list[int]: ...

    @abstractmethod
    def log_probs(
        self, context: list[int], answers: list[list[int]], lane: int
    ) -> list[list[float]]:
        """One for each token of each answer. The context should be computed once."""

    @property
    def start_token(self) -> int | None:
        """What stands for an empty context."""
        return None


def checked(values: Iterable[object], answer: Sequence[int]) -> list[float]:
    """Servers ignore fields that they do not know, and still reply with status 200."""
    given = list(values)
    numbers = [float(value) for value in given if is_log_probability(value)]
    if not len(numbers) == len(given) == len(answer):
        raise ServerError(
            f"The server gave {given!r:.60} for {len(answer)} tokens, where each needs one finite "
            "log-probability."
        )
    return numbers


class _ServedTemplate(ChatTemplate):
    def __init__(self, server: Server) -> None:
        self._server = server

    def render(self, turns: list[Message], ask: bool = False, thinking: bool = False) -> str:
        # A server takes an assistant's last turn for the start of the answer, not a finished one.
        is_finished = not ask and turns[-1]["role"] == "assistant"
        following = [{"role": "user", "content": NEXT}] if is_finished else []
        if (text := self._server.render([*turns, *following])) is None:
            raise EvalkitError("The server does not show its chat template. Run it without --chat.")
        return text.rpartition(NEXT)[0] if is_finished else text


class ServedEncoder(Encoder):
    """The same rules as in process, on the server's tokens."""

    def __init__(self, server: ScoringServer, tokenizer: object) -> None:
        self._server = server
        tokenize = server.tokenize if tokenizer is None else _own(tokenizer, server)
        # Questions often end alike.
        self._tokenize = lru_cache(maxsize=4096)(tokenize)
        super().__init__(self._tokenize("a", True), server.start_token, None, server.window)

    @cached_property
    def chat(self) -> ChatTemplate | None:
        return _ServedTemplate(self._server) if self._server.has_chat_template else None

    def _encode(self, texts: Sequence[str]) -> Iterator[list[int]]:
        return (self._tokenize(text, False) if text else [] for text in texts)


def _own(tokenizer: Any, server: ScoringServer) -> Tokenize:
    """One on this side saves requests, and serves where the server's is not exposed."""
    if isinstance(tokenizer, str | Path):
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_file(str(tokenizer_file(str(tokenizer))))
        except Exception as error:
            raise EvalkitError(
                f"Cannot load the tokenizer {tokenizer}: {first_line(error)}."
            ) from error
        tokenizer.no_truncation()
        tokenizer.no_padding()

    def tokenize(text: str, special: bool) -> list[int]:
        encoded = tokenizer.encode(text, add_special_tokens=special)
        return list(getattr(encoded, "ids", encoded))

    if unless_missing(lambda: server.tokenize(_PROBE, True)) not in (None, tokenize(_PROBE, True)):
        raise EvalkitError(f"The tokenizer is not that of {server.name}. Leave it out.")
    return tokenize
