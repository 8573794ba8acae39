"""What a model wrote, parted into its thinking and its answer, and cut at a stop string."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# What opens and closes thinking: for most models, Seed, Mistral, Gemma 4, and gpt-oss with and
# without an analysis.
THINKING_MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
    "<|channel|>final": "<|message|>",
}
# Blank lines, or the one space that joins an answer to its prompt. Indentation stays.
_PADDING = re.compile(r"\s*\n| (?![ \t])")


class Reply(NamedTuple):
    answer: str
    thinking: str = ""
    # Thinking that was never closed leaves no answer.
    is_thinking: bool = False
    is_stopped: bool = False


def read_reply(written: str, stops: Sequence[str] = (), chat: bool = True) -> Reply:
    """Outside a chat, the text continues its prompt, so its white space is kept."""
    reply = read_saved(written, stops, chat)
    return reply._replace(answer=_unpadded(reply.answer).rstrip()) if chat else reply


def read_saved(written: str, stops: Sequence[str], may_be_chat: bool = True) -> Reply:
    """With its white space as it is."""
    reply = _parted(written, may_be_chat)
    if places := [place for stop in stops if (place := reply.answer.find(stop)) >= 0]:
        reply = reply._replace(answer=reply.answer[: min(places)], is_stopped=True)
    return reply


def as_thinking(written: str) -> str:
    """For the raw text of a model that was asked to think, whose template may have opened that."""
    return written if written.lstrip().startswith(tuple(THINKING_MARKS)) else f"<think>{written}"


def opened_thinking(prompt: str) -> str:
    """The mark that a prompt ends in, if it leaves the model thinking."""
    return next(filter(prompt.rstrip().endswith, THINKING_MARKS), "")


def _parted(written: str, chat: bool) -> Reply:
    start = written.lstrip()
    for opening, closing in THINKING_MARKS.items():
        if start.startswith(opening):
            thinking, is_closed, answer = start.removeprefix(opening).partition(closing)
            return Reply(_unpadded(answer), thinking.strip(), is_thinking=not is_closed)
    # A chat template can open the thinking itself, where we do not see it.
    thinking, is_closed, answer = written.partition("</think>")
    if chat and is_closed and "<think>" not in thinking:
        return Reply(_unpadded(answer), thinking.strip())
    return Reply(written)


def _unpadded(text: str) -> str:
    padding = _PADDING.match(text)
    return text[padding.end() :] if padding else text
