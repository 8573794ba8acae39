"""Generated tokens to text, and when an answer is over."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evalkit.backends.protocol import Answer, Generate
from evalkit.backends.replies import THINKING_MARKS, Reply, opened_thinking, read_reply
from evalkit.backends.tokens import Tokens

# Enough of a prompt's end to hold a mark that opens thinking.
_PROMPT_END = 16


@dataclass(eq=False)
class Draft:
    """An answer being written."""

    index: int
    prompt: Tokens
    seed: int
    tokens: list[int] = field(default_factory=list)

    @property
    def length(self) -> int:
        """With its prompt."""
        return len(self.prompt.context) + len(self.tokens)

    def token_at(self, place: int) -> int:
        context = self.prompt.context
        return int(context[place]) if place < len(context) else self.tokens[place - len(context)]


class Transcriber:
    """For requests with the settings of `request`. `end_text` ends a turn, as `ends` do."""

    def __init__(
        self, tokenizer: Any, request: Generate, ends: set[int], end_text: str, seq2seq: bool
    ) -> None:
        self._tokenizer = tokenizer
        self._request = request
        self._ends = ends
        self.max_new_tokens = request.max_new_tokens
        self._stops = list(filter(None, [*request.stop, end_text]))
        # No token is shorter than a byte, and the first may lose its space in decoding.
        self._tail = max((len(stop.encode()) + 1 for stop in self._stops), default=0)
        added = tokenizer.added_tokens_decoder
        specials = {id for id, token in added.items() if token.special}
        specials.update(tokenizer.all_special_ids)
        marks = " ".join([*THINKING_MARKS, *THINKING_MARKS.values()])
        self._marking = {id for id in specials if id in added and added[id].content in marks}
        self._hidden = specials - self._marking
        # SentencePiece drops the space that begins a text, so a continuation follows this.
        self._anchor = [] if seq2seq else tokenizer.encode("a", add_special_tokens=False)
        self._anchor_length = len(tokenizer.decode(self._anchor))

    def is_over(self, draft: Draft) -> bool:
        return len(draft.tokens) >= self.max_new_tokens or self._has_ended(draft)

    def answer(self, draft: Draft) -> Answer[str]:
        reply = self._reply(draft)
        hit_limit = not self._has_ended(draft)
        return Answer(reply.answer, draft.prompt.truncated, hit_limit, reply.thinking)

    def _has_ended(self, draft: Draft) -> bool:
        if (last := draft.tokens[-1]) in self._ends:
            # gpt-oss closes its thinking with the token that also ends a turn.
            return not (last in self._marking and self._reply(draft).is_thinking)
        if not self._stops:
            return False
        tail = self._text(draft.tokens[-self._tail :])
        return any(stop in tail for stop in self._stops) and self._reply(draft).is_stopped

    def _reply(self, draft: Draft) -> Reply:
        words = draft.tokens[:-1] if draft.tokens[-1] in self._ends else draft.tokens
        opening = opened_thinking(self._text(draft.prompt.context[-_PROMPT_END:].tolist()))
        return read_reply(opening + self._text(words), self._stops, self._request.is_trimmed)

    def _text(self, tokens: Sequence[int]) -> str:
        shown = [token for token in tokens if token not in self._hidden]
        return self._tokenizer.decode(self._anchor + shown)[self._anchor_length :]
