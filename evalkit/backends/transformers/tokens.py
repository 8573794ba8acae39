"""Text to tokens, with the hazards of special tokens, joins and windows in one place."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from evalkit.backends.protocol import Generate
from evalkit.backends.transformers.chat import ChatTemplate
from evalkit.conversation import Message, Prompt, messages, plain_text
from evalkit.errors import RequestError, beyond_window

Ids: TypeAlias = NDArray[np.int32]

_TEXTS_PER_CALL = 512
_ENDING_CHARACTERS = 32


def _ids(tokens: Sequence[int] = ()) -> Ids:
    return np.array(tokens, dtype=np.int32)


@dataclass(frozen=True, slots=True)
class Tokens:
    """One request. The choices of a question hold the same `context` array."""

    context: Ids
    answer: Ids = field(default_factory=_ids)
    segments: Ids | None = None
    truncated: bool = False

    @property
    def inputs(self) -> Ids:
        """What a causal model reads: the answer's last token is scored but never fed."""
        return np.concatenate([self.context, self.answer[:-1]])


class Encoder:
    def __init__(self, tokenizer: Any, window: int | None, seq2seq: bool = False) -> None:
        self.tokenizer = tokenizer
        self.window = window
        self.seq2seq = seq2seq
        bare = tokenizer.encode("a", add_special_tokens=False)
        dressed = tokenizer.encode("a")
        start = next((i for i in range(len(dressed)) if dressed[i : i + len(bare)] == bare), 0)
        self._lead: list[int] = dressed[:start]
        self._trail: list[int] = dressed[start + len(bare) :]

    @cached_property
    def chat(self) -> ChatTemplate | None:
        return ChatTemplate(self.tokenizer) if self.tokenizer.chat_template else None

    def continuations(
        self, pairs: Sequence[tuple[Prompt, str]], truncate: bool = False, bos: bool = True
    ) -> list[Tokens]:
        """Tokens for scoring each continuation after its context."""
        texts = list(self._split(pairs))
        distinct = list(dict.fromkeys(context for context, _ in texts))
        bare = dict(zip(distinct, map(_ids, self._encode(distinct)), strict=True))
        dressed = {text: self._dress(ids, bos, self.seq2seq) for text, ids in bare.items()}
        endings = self._endings(bare)
        wholes = self._encode([endings[context][0] + answer for context, answer in texts])
        requests = []
        for index, ((context, continuation), whole) in enumerate(zip(texts, wholes, strict=True)):
            _, head = endings[context]
            answer = whole[len(head) :] if whole[: len(head)] == head else self._alone(continuation)
            request = Tokens(dressed[context], _ids(answer))
            requests.append(self._fit(index, request, truncate))
        return requests

    def prompts(self, requests: Sequence[Generate]) -> list[Tokens]:
        """Tokens to generate from, leaving room for each answer."""
        texts = [self._to_generate_from(index, request) for index, request in enumerate(requests)]
        distinct = list(dict.fromkeys(texts))
        encoded = (self._dress(_ids(ids), eos=self.seq2seq) for ids in self._encode(distinct))
        contexts = dict(zip(distinct, map(Tokens, encoded), strict=True))
        return [
            self._fit(index, contexts[text], r.truncate, 0 if self.seq2seq else r.max_new_tokens)
            for index, (text, r) in enumerate(zip(texts, requests, strict=True))
        ]

    def exchanges(self, pairs: Sequence[tuple[Prompt, str]], truncate: bool) -> list[Tokens]:
        """Tokens of each prompt with its response, for a reward model to read whole."""
        chat = self.chat
        if not chat and self.tokenizer.sep_token:
            return [self._text_pair(index, *pair, truncate) for index, pair in enumerate(pairs)]
        texts = [
            _rendered(
                index, chat.render, [*messages(prompt), {"role": "assistant", "content": response}]
            )
            if chat
            else f"{plain_text(prompt)}\n\n{response}"
            for index, (prompt, response) in enumerate(pairs)
        ]
        return [
            self._fit(index, Tokens(self._dress(_ids(ids), eos=not chat)), truncate)
            for index, ids in enumerate(self._encode(texts))
        ]

    def _to_generate_from(self, index: int, request: Generate) -> str:
        if not (request.chat and self.chat):
            return _as_text(request.prompt)
        render = partial(self.chat.to_generate_from, thinking=request.thinking)
        return _rendered(index, render, messages(request.prompt))

    def _split(self, pairs: Sequence[tuple[Prompt, str]]) -> Iterator[tuple[str, str]]:
        """Move the boundary to where tokenizers put it: white space starts the next word."""
        previous: Prompt | None = None
        for index, (prompt, continuation) in enumerate(pairs):
            if prompt != previous:
                previous = prompt
                if self.chat and not isinstance(prompt, str):
                    text = _rendered(index, self.chat.up_to_answer, prompt)
                    # The newline that ends an assistant header belongs to the header.
                    context = text.rstrip(" ")
                else:
                    text = _as_text(prompt)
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

    def _encode(self, texts: Sequence[str]) -> Iterator[list[int]]:
        for start in range(0, len(texts), _TEXTS_PER_CALL):
            yield from self.tokenizer(
                texts[start : start + _TEXTS_PER_CALL],
                add_special_tokens=False,
                return_attention_mask=False,
                verbose=False,
            )["input_ids"]

    def _dress(self, ids: Ids, bos: bool = True, eos: bool = False) -> Ids:
        """Add the tokenizer's own special tokens, once."""
        starts_with_lead = ids[: len(self._lead)].tolist() == self._lead
        if bos and not starts_with_lead:
            ids = np.concatenate([_ids(self._lead), ids])
        elif not bos and len(ids) and ids[0] == self.tokenizer.bos_token_id:
            ids = ids[1:]
        if eos:
            ids = np.concatenate([ids, _ids(self._trail)])
        if len(ids):
            return ids
        starts = (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id)
        return _ids([token for token in starts if token is not None][:1])

    def _alone(self, continuation: str) -> list[int]:
        """Tokens for an answer whose start would merge with the context's end.

        Every choice then follows the same context tokens, and all its text is scored. The
        newline keeps SentencePiece from adding a space that the text does not have.
        """
        newline, joined, alone = self._encode(["\n", f"\n{continuation}", continuation])
        return joined[len(newline) :] if joined[: len(newline)] == newline else alone

    def _text_pair(self, index: int, prompt: Prompt, response: str, truncate: bool) -> Tokens:
        # In lists, because a lone empty response would be taken for no second text at all.
        texts = [plain_text(prompt)], [response]
        encoded = self.tokenizer(*texts, verbose=False)
        too_long = self._excess(index, len(encoded["input_ids"][0]), truncate) > 0
        if too_long:
            encoded = self.tokenizer(*texts, truncation=True, max_length=self.window)
        segments = _ids(encoded["token_type_ids"][0]) if "token_type_ids" in encoded else None
        return Tokens(_ids(encoded["input_ids"][0]), segments=segments, truncated=too_long)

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


def _as_text(prompt: Prompt) -> str:
    """For a model with no chat template."""
    return prompt if isinstance(prompt, str) else f"{plain_text(prompt)}\n\n"


def _rendered(index: int, render: Callable[[list[Message]], str], turns: list[Message]) -> str:
    try:
        return render(turns)
    except TemplateError as error:
        raise RequestError(index, f"is refused by the chat template: {error}") from error
