"""A chat template, and what it writes around an assistant's words. Nothing of that is guessed."""

import re
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError

from evalkit.backends.replies import THINKING_MARKS, opened_thinking
from evalkit.conversation import Message
from evalkit.errors import EvalkitError

_TEMPLATE_DATE = date(2025, 1, 1)
# No template writes these, and none trims or escapes them.
_QUESTION, _ANSWER, _NEXT = "EvalkitQuestion", "EvalkitAnswer", "EvalkitNext"


class Frame(NamedTuple):
    """The text between one turn's words and the next's."""

    # After the question, when an answer is asked for.
    header: str
    before_answer: str
    # After the answer: as the last turn, and before another.
    endings: list[str]


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Some templates print today's date, which would change the scores every night.
        today = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
        self._template = re.sub(
            today,
            lambda call: repr(_TEMPLATE_DATE.strftime(call[2])),
            tokenizer.get_chat_template(),
        )

    def render(self, turns: list[Message], ask: bool = False, thinking: bool = False) -> str:
        # DeepSeek's and Granite's templates have another name for the switch.
        switches = {"enable_thinking": thinking} | ({"thinking": True} if thinking else {})
        return self._tokenizer.apply_chat_template(
            turns,
            tokenize=False,
            chat_template=self._template,
            add_generation_prompt=ask,
            **switches,
        )

    def up_to_answer(self, turns: list[Message]) -> str:
        """All that comes before the assistant's first word."""
        return self._thinking_closed(self.render(turns, ask=True) + self.join)

    def to_generate_from(self, turns: list[Message], thinking: bool = False) -> str:
        """White space is left to the model, whose first token may begin with it."""
        if thinking:
            return self.render(turns, ask=True, thinking=True)
        join = self.join.rstrip(" ") if self.join.strip() else ""
        return self._thinking_closed(self.render(turns, ask=True) + join)

    @cached_property
    def join(self) -> str:
        """What a finished turn has between its header and its words, such as a space or a channel.

        It is empty where only the header opens a block for thinking, which finished turns drop.
        """
        header, before_answer, _ = self.frame
        return before_answer.removeprefix(header) if before_answer.startswith(header) else ""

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

    @cached_property
    def frame(self) -> Frame:
        question = {"role": "user", "content": _QUESTION}
        answer = {"role": "assistant", "content": _ANSWER}
        for start in ([question], [{"role": "system", "content": "Help."}, question]):
            with suppress(TemplateError):
                asking, whole = self.render(start, ask=True), self.render([*start, answer])
                if _QUESTION not in asking:
                    break
                turn, has_answer, ending = whole.rpartition(_QUESTION)[2].partition(_ANSWER)
                endings = [ending] if has_answer else []
                with suppress(TemplateError):
                    longer = self.render([*start, answer, {"role": "user", "content": _NEXT}])
                    endings += re.findall(f"{_ANSWER}(.*?){_NEXT}", longer, re.DOTALL)
                return Frame(asking.rpartition(_QUESTION)[2], turn if has_answer else "", endings)
        raise EvalkitError(
            "The chat template refuses a plain question and answer, or leaves their text out. Save "
            "the model with a template that takes text, or with none."
        )

    @property
    def ends_in_white_space(self) -> bool:
        """Of the header alone."""
        return self._thinking_closed(self.frame.header)[-1:].isspace()

    @staticmethod
    def _thinking_closed(text: str) -> str:
        """Templates with no switch for thinking open the block themselves."""
        opening = opened_thinking(text)
        return f"{text}\n{THINKING_MARKS[opening]}\n\n" if opening.endswith("think>") else text
