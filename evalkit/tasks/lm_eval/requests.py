"""lm-eval's three kinds of request as ours, and our answers as its replies."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from evalkit.backends.model import Model
from evalkit.backends.protocol import Answer, Generate, Loglikelihood, Passage, Request
from evalkit.conversation import Message, Prompt
from evalkit.errors import EvalkitError
from evalkit.settings import Settings

# lm-eval's own defaults: for an answer, and for the window of a model that states none.
_NEW_TOKENS, _WINDOW = 256, 2048
_LENGTHS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_NEUTRAL = {
    "num_beams": 1,
    "repetition_penalty": 1,
    "top_k": 0,
    "min_p": 0,
    "skip_special_tokens": True,
}
# lm-eval wants a conversation as text, and a backend applies its own template.
_CONVERSATION = "evalkit conversation: "


def as_conversation(turns: list[Message], add_generation_prompt: bool = True) -> str:
    if not add_generation_prompt:
        raise EvalkitError("This task begins the model's answer itself. Run it without chat.")
    return _CONVERSATION + json.dumps(turns, ensure_ascii=False)


def prompt_of(context: str) -> Prompt:
    is_chat = context.startswith(_CONVERSATION)
    return json.loads(context.removeprefix(_CONVERSATION)) if is_chat else context


@dataclass(frozen=True)
class Translator:
    model: Model
    # Those that are given override the task's own.
    given: Settings
    seed: int = 0

    @property
    def window(self) -> int:
        return self.model.facts.window or _WINDOW

    def request(self, kind: str, arguments: Sequence[Any]) -> Request[Any]:
        if kind == "loglikelihood_rolling":
            return Passage(arguments[0], self.window)
        context, second = arguments
        if kind == "loglikelihood":
            return Loglikelihood(prompt_of(context), second, truncate=self.given.truncate)
        return self._generate(prompt_of(context), dict(second))

    def _generate(self, prompt: Prompt, settings: dict[str, Any]) -> Generate:
        given = self.given
        if given.samples > 1:
            raise EvalkitError("lm-eval's tasks set their own `repeats`. Leave out --samples.")
        if given.temperature is not None:
            settings |= {"temperature": given.temperature, "do_sample": given.temperature > 0}
        if given.top_p < 1:
            settings["top_p"] = given.top_p
        lengths = [length for name in _LENGTHS if (length := settings.pop(name, None))]
        until = settings.pop("until", None) or []
        temperature, top_p = float(settings.pop("temperature", 0)), settings.pop("top_p", 1)
        if settings.get("do_sample") and not temperature:
            raise EvalkitError("This task samples with no temperature. Give it one above 0.")
        is_greedy = settings.pop("do_sample", True) is False or not temperature
        for name, value in settings.items():
            if value != _NEUTRAL.get(name) and not (is_greedy and name in ("top_k", "min_p")):
                raise EvalkitError(f"This task generates with {name}={value}, which evalkit lacks.")
        return Generate(
            prompt,
            given.max_new_tokens or int(next(iter(lengths), _NEW_TOKENS)),
            0.0 if is_greedy else temperature,
            self.seed,
            top_p=top_p,
            stop=list(filter(None, [until] if isinstance(until, str) else until)),
            chat=not isinstance(prompt, str),
            thinking=given.thinking,
            verbatim=not (given.thinking or isinstance(prompt, str)),
            truncate=given.truncate,
        )


def reply(request: Request[Any], answer: Answer[Any]) -> object:
    if isinstance(request, Loglikelihood):
        return answer.value, _Unknown() if answer.is_greedy is None else answer.is_greedy
    return answer.value[0] if isinstance(request, Passage) else answer.value


class _Unknown:
    """Most tasks never look at whether an answer is the greedy one."""

    def __bool__(self) -> NoReturn:
        raise EvalkitError(
            "This task asks whether an answer is the greedy one. Load the model in process."
        )

    __int__ = __bool__

    def __repr__(self) -> str:
        return "unknown"
