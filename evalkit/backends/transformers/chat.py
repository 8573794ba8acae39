"""A tokenizer's chat template, and the tokens that end a turn in it."""

import re
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from evalkit.backends.chat import PROBE, ChatTemplate
from evalkit.conversation import Message

_TEMPLATE_DATE = date(2025, 1, 1)


class TokenizerTemplate(ChatTemplate):
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Some templates print today's date, which would change the scores every night.
        today = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
        self._template = re.sub(
            today,
            lambda call: repr(_TEMPLATE_DATE.strftime(call[2])),
            tokenizer.get_chat_template(),
        )
        # Some multimodal templates take a turn's content only as a list of parts.
        self._wants_parts = False
        if not self._shows_the_question():
            self._wants_parts = True
            self._wants_parts = self._shows_the_question()

    def _shows_the_question(self) -> bool:
        with suppress(TemplateError, TypeError):
            return PROBE[0]["content"] in self.render(PROBE, ask=True)
        return False

    def render(self, turns: list[Message], ask: bool = False, thinking: bool = False) -> str:
        # DeepSeek's and Granite's templates have another name for the switch.
        switches = {"enable_thinking": thinking} | ({"thinking": True} if thinking else {})
        return self._tokenizer.apply_chat_template(
            list(map(_in_parts, turns)) if self._wants_parts else turns,
            tokenize=False,
            chat_template=self._template,
            add_generation_prompt=ask,
            **switches,
        )

    @cached_property
    def stop_tokens(self) -> set[int]:
        """Those that end an assistant's turn, whatever the checkpoint calls its EOS."""
        added = self._tokenizer.get_added_vocab()
        starts = (self._tokenizer.tokenize(ending.strip()) for ending in self.frame.endings)
        # SentencePiece can put a lone word mark first.
        firsts = (next((t for t in tokens if t != "▁"), "") for tokens in starts)
        return {added[token] for token in firsts if token in added}

    @cached_property
    def stop_text(self) -> str:
        """For a template that ends a turn in plain text."""
        endings = [ending for ending in self.frame.endings if ending.strip()]
        if self.stop_tokens or not endings:
            return ""
        first_line = endings[0].strip().partition("\n")[0]
        return f"\n{first_line}" if endings[0].lstrip(" ").startswith("\n") else first_line


def _in_parts(turn: Message) -> dict[str, object]:
    return {"role": turn["role"], "content": [{"type": "text", "text": turn["content"]}]}
