"""Conversations, in the shapes that files hold them."""

import ast
import json
import re
from contextlib import suppress
from itertools import takewhile

from evalkit.conversation import Message, Prompt, messages
from evalkit.data.rows import Row

# ShareGPT's names for them.
_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}
_KEY = r"""["'](?:{})["']\s*:"""
_HUMAN, _ASSISTANT = "\n\nHuman:", "\n\nAssistant:"


def text_or_turns(row: Row, value: object) -> Prompt:
    if isinstance(value, str) and _looks_like_turns(value):
        value = _parsed(row, value.strip())
    turns = [value] if isinstance(value, dict) else value
    if not isinstance(turns, list):
        return row.as_text(value)
    if not turns or not all(isinstance(turn, dict) for turn in turns):
        raise row.error('expected text, or a list of {"role", "content"} messages')
    return [_message(row, turn) for turn in turns]


def split_last_turn(row: Row, conversation: Prompt) -> tuple[list[Message], str]:
    *before, last = messages(conversation)
    if last["role"] != "assistant":
        raise row.error("the conversation does not end with an assistant turn")
    return before, last["content"].strip()


def is_transcript(value: object) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("Human:")


def split_transcripts(row: Row, one: str, other: str) -> tuple[list[Message], str, str]:
    """The turns that two `Human:` transcripts share, and answers that can quote a marker."""
    one, other = (f"\n\n{text.lstrip()}" for text in (one, other))
    alike = sum(takewhile(bool, map(str.__eq__, one, other, strict=False)))
    shared, marker, rest = one[:alike].rpartition(_ASSISTANT)
    if not marker or _HUMAN in rest:
        raise row.error("the two conversations differ before their last turn")
    _, *parts = re.split(r"\n\n(Human|Assistant):", shared)
    turns = [
        {"role": "user" if speaker == "Human" else "assistant", "content": text.strip()}
        for speaker, text in zip(parts[::2], parts[1::2], strict=True)
    ]
    start = len(shared + marker)
    return turns, one[start:].strip(), other[start:].strip()


def _looks_like_turns(text: str) -> bool:
    """CSV files and spreadsheets hold a conversation as JSON, or as Python or numpy print it."""
    keys = (_KEY.format(names) for names in ("role|from", "content|value"))
    starts = re.match(r"""\s*\[?\s*\{\s*["']""", text)
    has_speaker = starts and re.search(r"""["'](user|assistant|human|gpt)["']""", text)
    return bool(has_speaker) and all(re.search(key, text) for key in keys)


def _parsed(row: Row, text: str) -> object:
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        return ast.literal_eval(re.sub(r"\}\s+\{(?=')", "}, {", text))
    raise row.error(
        "a cell looks like a conversation, and cannot be read as one. Was it cut short?"
    )


def _message(row: Row, turn: dict[str, object]) -> Message:
    role, content = turn.get("role", turn.get("from")), turn.get("content", turn.get("value"))
    if turn.get("tool_calls") or turn.get("function_call"):
        raise row.error(
            "a turn has tool calls, which would not be shown. Write them in its content"
        )
    match content:
        # As Arena-Hard stores an answer, and as chat APIs do.
        case {"answer": str(text)}:
            content = text
        case list():
            texts = [part.get("text") if isinstance(part, dict) else None for part in content]
            if all(isinstance(text, str) for text in texts):
                content = "".join(map(str, texts))
    if not isinstance(role, str) or not isinstance(content, str):
        raise row.error('expected text, or a list of {"role", "content"} messages')
    return {"role": _ROLES.get(role.lower(), role.lower()), "content": content}
