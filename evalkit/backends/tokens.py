"""Text to tokens, with the hazards of special tokens, joins and windows in one place."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from evalkit.backends.chat import ChatTemplate
from evalkit.backends.protocol import Answer, Windowed
from evalkit.conversation import Message, Prompt, as_text
from evalkit.errors import EvalkitError, RequestError, beyond_window

type Ids = NDArray[np.int32]

_ENDING_CHARACTERS = 32


def ids_of(tokens: Sequence[int] = ()) -> Ids:
    return np.array(tokens, dtype=np.int32)


@dataclass(frozen=True, slots=True)
class Tokens:
    """One request. The choices of a question hold the same `context` array."""

    context: Ids
    answer: Ids = field(default_factory=ids_of)
    segments: Ids | None = None
    truncated: bool = False

    @property
    def inputs(self) -> Ids:
        """What a causal model reads: the answer's last token is scored but never fed."""
        return np.concatenate([self.context, self.answer[:-1]])


def total_of(windows: Sequence[Tokens], log_probs: Sequence[float]) -> Answer[list[float]]:
    """The answer to a `Passage`."""
    tokens = sum(len(window.answer) for window in windows)
    return Answer(
        [math.fsum(log_probs), float(tokens)], any(window.truncated for window in windows)
    )


class Encoder(ABC):
    """`dressed` are the tokens of "a" with the tokenizer's own special tokens."""

    def __init__(
        self,
        dressed: list[int],
        bos: int | None,
        eos: int | None,
        window: int | None,
        seq2seq: bool = False,
    ) -> None:
        self.window = window
        self.seq2seq = seq2seq
        self._bos, self._eos = bos, eos
        (bare,) = self._encode(["a"])
        start = next((i for i in range(len(dressed)) if dressed[i : i + len(bare)] == bare), 0)
        self._lead = dressed[:start]
        self._trail = dressed[start + len(bare) :]

    @property
    @abstractmethod
    def chat(self) -> ChatTemplate | None: ...

    @abstractmethod
    def _encode(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """With no special tokens added."""

    def continuations(
        self, pairs: Sequence[tuple[Prompt, str]], truncate: bool = False, bos: bool = True
    ) -> list[Tokens]:
        """Tokens for scoring each continuation after its context."""
        texts = list(self._split(pairs))
        distinct = list(dict.fromkeys(context for context, _ in texts))
        bare = dict(zip(distinct, map(ids_of, self._encode(distinct)), strict=True))
        dressed = {text: self._dress(ids, bos, self.seq2seq) for text, ids in bare.items()}
        endings = self._endings(bare)
        wholes = self._encode([endings[context][0] + answer for context, answer in texts])
        requests = []
        for index, ((context, continuation), whole) in enumerate(zip(texts, wholes, strict=True)):
            _, head = endings[context]
            answer = whole[len(head) :] if whole[: len(head)] == head else self._alone(continuation)
            if not answer and pairs[index][1].strip():
                raise RequestError(index, "has an answer that the tokenizer turns into no tokens.")
            request = Tokens(dressed[context], ids_of(answer))
            requests.append(self._fit(index, request, truncate))
        return requests

    def windows(self, index: int, request: Windowed[Any]) -> list[Tokens]:
        """Each token is scored once. As in lm-eval, a last window is filled up with context."""
        body, size = request.prompt, request.window
        if self.seq2seq:
            raise EvalkitError("An encoder-decoder model does not predict a text from its start.")
        if not isinstance(body, str):
            try:
                return self._turns(body, request.truncate)
            except RequestError as error:
                raise RequestError(index, error.problem) from None
        if self.window and size > self.window:
            raise EvalkitError(
                f"The model's window is {self.window:,} tokens. Pass at most that as window=."
            )
        (words,) = self._encode([body])
        start = self._dress(ids_of())[-1:]
        if not len(start):
            raise RequestError(index, "cannot be started, since the tokenizer has no BOS or EOS.")
        tokens = np.concatenate([start, ids_of(words)])
        windows = []
        for first in range(1, len(tokens), size):
            stop = min(first + size, len(tokens))
            windows.append(Tokens(tokens[max(stop - size - 1, 0) : first], tokens[first:stop]))
        return windows

    def _turns(self, turns: list[Message], truncate: bool) -> list[Tokens]:
        """Each of the assistant's, with the token that ends it: a model can lose just that."""
        said = [
            (turns[:at], f" {turn['content']}")
            for at, turn in enumerate(turns)
            if turn["role"] == "assistant"
        ]
        endings = self.chat.frame.endings if self.chat else []
        (end,) = self._encode([next(filter(None, map(str.strip, endings)), "")])
        ended = (
            replace(own, answer=np.append(own.answer, ids_of(end[:1])))
            for own in self.continuations(said, truncate)
        )
        return [self._fit(0, own, truncate) for own in ended if len(own.answer)]

    def _split(self, pairs: Sequence[tuple[Prompt, str]]) -> Iterator[tuple[str, str]]:
        """Move the boundary to where tokenizers put it: white space starts the next word."""
        previous: Prompt | None = None
        for index, (prompt, continuation) in enumerate(pairs):
            if prompt != previous:
                previous = prompt
                if self.chat and not isinstance(prompt, str):
                    text = rendered(index, self.chat.up_to_answer, prompt)
                    # The newline that ends an assistant header belongs to the header.
                    context = text.rstrip(" ")
                else:
                    text = as_text(prompt)
                    context = text.rstrip()
            # After a conversation, the template says whether a space comes.
            if not isinstance(prompt, str):
                continuation = continuation.removeprefix(" ")
            yield context, text[len(context) :] + continuation if continuation else ""

    def _endings(self, contexts: dict[str, Ids]) -> dict[str, tuple[str, list[int]]]:
        """The text that an answer is tokenised after, and that text's own tokens.

        A context's last words do as well as all of it, if they end in the same token. That saves
        tokenising a long prompt again for each choice.
        """
        if self.seq2seq:
            return {context: ("", []) for context in contexts}
        texts = [text[max(text.rfind(" ", 0, -_ENDING_CHARACTERS), 0) :] for text in contexts]
        endings = zip(contexts.items(), texts, self._encode(texts), strict=True)
        return {
            context: (text, own) if own[-1:] == ids[-1:].tolist() else (context, ids.tolist())
            for (context, ids), text, own in endings
        }

    def _dress(self, ids: Ids, bos: bool = True, eos: bool = False) -> Ids:
        """Add the tokenizer's own special tokens, once."""
        starts_with_lead = ids[: len(self._lead)].tolist() == self._lead
        if bos and not starts_with_lead:
            ids = np.concatenate([ids_of(self._lead), ids])
        elif not bos and len(ids) and ids[0] == self._bos:
            ids = ids[1:]
        if eos:
            ids = np.concatenate([ids, ids_of(self._trail)])
        if len(ids):
            return ids
        starts = (self._bos, self._eos)
        return ids_of([token for token in starts if token is not None][:1])

    def _alone(self, continuation: str) -> list[int]:
        """Tokens for an answer whose start would merge with the context's end.

        Every choice then follows the same context tokens, and all its text is scored. The
        newline keeps SentencePiece from adding a space that the text does not have.
        """
        newline, joined, alone = self._encode(["\n", f"\n{continuation}", continuation])
        return joined[len(newline) :] if joined[: len(newline)] == newline else alone

    def _fit(self, index: int, request: Tokens, truncate: bool, room: int = 0) -> Tokens:
        """Cut the start of the context, after any BOS."""
        context, answer = request.context, request.answer
        if not len(context):
            raise RequestError(index, "has an empty context, and the tokenizer has no BOS or EOS.")
        fed = len(context) + room + (0 if self.seq2seq else max(len(answer) - 1, 0))
        excess = self._excess(index, fed, truncate, room)
        if not excess:
            return request
        lead = min(len(self._lead), len(context) - 1)
        if excess < len(context) - lead:
            shortened = np.delete(context, slice(lead, lead + excess))
            return replace(request, context=shortened, truncated=True)
        if not len(answer):
            raise RequestError(index, f"has no room for {room} new tokens. Ask for fewer.")
        raise RequestError(
            index,
            f"has an answer of {len(answer):,} tokens, which cannot be scored whole in the "
            f"model's window of {self.window:,}. Only a context is ever cut.",
        )

    def _excess(self, index: int, length: int, truncate: bool, room: int = 0) -> int:
        if self.window is None or length <= self.window:
            return 0
        if not truncate:
            raise beyond_window(index, length, self.window, room)
        return length - self.window


def rendered(index: int, render: Callable[[list[Message]], str], turns: list[Message]) -> str:
    try:
        return render(turns)
    except TemplateError as error:
        raise RequestError(index, f"is refused by the chat template: {error}") from error
