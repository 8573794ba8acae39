"""A chat template, and what it writes around an assistant's words. Nothing of that is guessed."""

import re
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from jinja2 import TemplateError

from evalkit.backends.replies import THINKING_MARKS, opened_thinking
from evalkit.conversation import Message
from evalkit.digest import digest
from evalkit.errors import EvalkitError

# No template writes these, and none trims or escapes them.
_QUESTION, _ANSWER, NEXT = "EvalkitQuestion", "EvalkitAnswer", "EvalkitNext"
# By what they make of this, two engines' templates are compared.
PROBE = [{"role": "user", "content": _QUESTION}]


def template_digest(rendered: str) -> str:
    """Without the first special tokens, since engines add BOS at different stages."""
    return digest(re.sub(r"^(<[^<>]*>|\[\w+\])+", "", rendered))[:12]


class Frame(NamedTuple):
    """The text between one turn's words and the next's."""

    # After the question, when an answer is asked for.
    header: str
    before_answer: str
    # After the answer: as the last turn, and before another.
    endings: list[str]


class ChatTemplate(ABC):
    @abstractmethod
    def render(self, turns: list[Message], ask: bool = False, thinking: bool = False) -> str: ...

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
                    longer = self.render([*start, answer, {"role": "user", "content": NEXT}])
                    endings += re.findall(f"{_ANSWER}(.*?){NEXT}", longer, re.DOTALL)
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
