"""Prompts, which are plain text or a conversation."""

from collections.abc import Mapping, Sequence

from evalkit.errors import EvalkitError

type Message = dict[str, str]
type Prompt = str | list[Message]


def checked(prompt: object) -> Prompt:
    if isinstance(prompt, str):
        return prompt
    if isinstance(prompt, Sequence) and prompt and all(map(_is_message, prompt)):
        return [{"role": turn["role"], "content": turn["content"]} for turn in prompt]
    raise EvalkitError('A prompt is text, or a list of {"role": ..., "content": ...} messages.')


def checked_all(prompts: Sequence[object]) -> list[Prompt]:
    if isinstance(prompts, str):
        raise EvalkitError("Pass a list of prompts, not one string.")
    return [checked(prompt) for prompt in prompts]


def messages(prompt: Prompt) -> list[Message]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def with_system(prompt: Prompt, system: str | None, chat: bool = True) -> Prompt:
    """Outside a chat, it is the first paragraph. A conversation's own system text follows it."""
    if not system:
        return prompt
    if not isinstance(system, str):
        raise EvalkitError(f"A system prompt is text, not a {type(system).__name__}.")
    if isinstance(prompt, str) and not chat:
        return f"{system}\n\n{prompt}"
    first, *rest = turns = messages(prompt)
    if first["role"] == "system":
        system, turns = f"{system}\n\n{first['content']}", rest
    return [{"role": "system", "content": system}, *turns]


def plain_text(prompt: Prompt) -> str:
    """The prompt for a reader with no chat template: a lone user turn is just its text."""
    turns = messages(prompt)
    if len(turns) == 1 and turns[0]["role"] == "user":
        return turns[0]["content"]
    return "\n\n".join(f"{turn['role'].capitalize()}: {turn['content']}" for turn in turns)


def as_text(prompt: Prompt) -> str:
    """For a model to continue, with no chat template."""
    return prompt if isinstance(prompt, str) else f"{plain_text(prompt)}\n\n"


def spoken(prompt: Prompt) -> str:
    """What of it is scored: all of a text, and of a conversation, what the assistant says."""
    if isinstance(prompt, str):
        return prompt
    return "".join(turn["content"] for turn in prompt if turn["role"] == "assistant")


def _is_message(turn: object) -> bool:
    return isinstance(turn, Mapping) and all(
        isinstance(turn.get(key), str) for key in ("role", "content")
    )
