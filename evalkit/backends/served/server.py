"""Any OpenAI-style server. The other modules here say what a particular engine does otherwise."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

from evalkit.backends.protocol import Generate
from evalkit.backends.served.client import Client, Json
from evalkit.backends.served.failures import ServerError
from evalkit.conversation import Message, as_text, messages

UNSTATED = "an unstated precision"
# As many as vLLM and OpenAI take. All of them are applied again on our side.
_MOST_STOPS = 4
# Some hosted models refuse these. Leaving them out changes nothing that is measured.
_DISPENSABLE = ("stop", "seed", "frequency_penalty", "presence_penalty")
_LENGTH = (
    "length",
    "max_tokens",
    "max_output_tokens",
    "model_length",
    "model_context_window_exceeded",
)


class Written(NamedTuple):
    text: str | None
    thinking: str
    finish_reason: str | None
    # None where the server does not count them.
    prompt_tokens: int | None
    new_tokens: int | None
    # The name that it answered under.
    model: str | None


class Server:
    # Whether it is an engine that we know, whose counts of tokens can be relied on.
    is_known: ClassVar[bool] = False
    concurrency = 16

    def __init__(self, client: Client, card: Json) -> None:
        self.client = client
        self.name: str = card["id"]
        self._card = card
        self._refused: set[str] = set()

    @cached_property
    def engine(self) -> str:
        return "an OpenAI-style server"

    @cached_property
    def precision(self) -> str:
        return UNSTATED

    @cached_property
    def window(self) -> int | None:
        return self._card.get("max_model_len")

    @cached_property
    def has_chat_template(self) -> bool:
        return True

    def signature(self) -> object:
        """All that it says of its weights now. Other weights can have the same."""
        return self.name

    def digest(self) -> str | None:
        """One that only these weights have."""
        return None

    def render(self, turns: list[Message]) -> str | None:
        """The text that asks for the next turn, if the server shows it."""
        return None

    def write(self, request: Generate, stops: Sequence[str]) -> Written:
        body: Json = {"model": self.name, "stream": False, **self._decoding(request)}
        if stops:
            body["stop"] = stops[:_MOST_STOPS]
        if request.chat:
            route, body["messages"] = "chat/completions", messages(request.prompt)
            body |= self._switches(request.thinking)
        else:
            route, body["prompt"] = "completions", as_text(request.prompt)
        reply = self._post_what_it_takes(route, body, request.max_new_tokens)
        (choice,) = reply["choices"]
        message = choice["message"] if request.chat else {"content": choice["text"]}
        usage = reply.get("usage") or {}
        reason = "refusal" if message.get("refusal") else choice.get("finish_reason")
        return Written(
            _joined(message.get("content")),
            message.get("reasoning") or message.get("reasoning_content") or "",
            reason and ("length" if reason.lower() in _LENGTH else reason.lower()),
            usage.get("prompt_tokens"),
            usage.get("completion_tokens"),
            reply.get("model"),
        )

    def post(self, route: str, body: Json, new_tokens: int = 0) -> Json:
        """To one of the engine's own routes."""
        return self.client.post(f"{self.client.address.root}/{route}", body, new_tokens)

    def get(self, route: str) -> Json:
        return self.client.get(f"{self.client.address.root}/{route}")

    def card_now(self) -> Json:
        cards = cards_of(self.client)
        return next((card for card in cards if card["id"] == self.name), {})

    def _decoding(self, request: Generate) -> Json:
        """Every setting, so that none of the server's defaults applies."""
        return {
            "max_tokens": request.max_new_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.prompt_seed,
            "frequency_penalty": 0,
            "presence_penalty": 0,
        }

    def _switches(self, thinking: bool) -> Json:
        """What turns thinking on or off."""
        if not self.is_known:
            return {}
        also = {"thinking": True} if thinking else {}
        return {"chat_template_kwargs": {"enable_thinking": thinking, **also}}

    def _post_what_it_takes(self, route: str, body: Json, new_tokens: int) -> Json:
        droppable = {*_DISPENSABLE, "max_tokens", *(["top_p"] if body["top_p"] == 1 else [])}
        while True:
            sent = {key: value for key, value in body.items() if key not in self._refused}
            if "max_tokens" not in sent:
                sent["max_completion_tokens"] = new_tokens
            try:
                return self.client.post(f"{self.client.address.base}/{route}", sent, new_tokens)
            except ServerError as error:
                if self.is_known or error.parameter not in droppable & sent.keys():
                    raise
                self._refused.add(str(error.parameter))


def _joined(content: str | list[Json] | None) -> str | None:
    """Some APIs give a list of parts, among which can be thinking."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return content


def cards_of(client: Client) -> list[Json]:
    return client.get(f"{client.address.base}/models").get("data") or []
