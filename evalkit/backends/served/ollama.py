"""Ollama, through its own API. Over /v1 it keeps its repeat penalty and cuts long prompts."""

import json
import re
from collections.abc import Sequence
from functools import cached_property

from evalkit.backends.protocol import Generate
from evalkit.backends.served.client import Json
from evalkit.backends.served.server import Server, Written
from evalkit.conversation import Message, as_text, messages

_NEUTRAL = {"top_k": 0, "min_p": 0, "typical_p": 1, "repeat_penalty": 1}


class Ollama(Server):
    is_known = True
    # It runs few at once, and queues the rest.
    concurrency = 4

    @cached_property
    def engine(self) -> str:
        return f"Ollama {self.get('api/version')['version']}"

    @cached_property
    def precision(self) -> str:
        stated = self._shown["details"].get("quantization_level")
        return super().precision if stated in (None, "", "unknown") else stated

    @cached_property
    def has_chat_template(self) -> bool:
        has_renderer = "\nRENDERER " in self._shown.get("modelfile", "")
        return has_renderer or self._shown.get("template", "").strip() not in ("", "{{ .Prompt }}")

    def signature(self) -> object:
        return self.digest()

    def digest(self) -> str | None:
        """It covers the weights, the template and the parameters."""
        tags = self.get("api/tags")["models"]
        return next((tag["digest"] for tag in tags if tag["name"] == self.name), None)

    def render(self, turns: list[Message]) -> str | None:
        body = {
            "messages": turns,
            "think": False,
            "_debug_render_only": True,
            "options": {"num_predict": 1},
        }
        reply = self.post("api/chat", {"model": self.name, "stream": False, **body})
        return reply.get("_debug_info", {}).get("rendered_template")

    def write(self, request: Generate, stops: Sequence[str]) -> Written:
        options = self._decoding(request) | _NEUTRAL
        options["num_predict"] = options.pop("max_tokens")
        if stops:
            # Ours would replace those that end its template's turns.
            own = re.findall(r'^stop +(".*")$', self._shown.get("parameters", ""), re.MULTILINE)
            options["stop"] = [*map(json.loads, own), *stops]
        body = {"model": self.name, "stream": False, "truncate": False, "shift": False}
        body["options"] = options
        if request.chat:
            body["think"] = request.thinking and "thinking" in self._shown.get("capabilities", ())
            body["messages"] = messages(request.prompt)
            reply = self.post("api/chat", body, request.max_new_tokens)
            message = reply["message"]
        else:
            body |= {"prompt": as_text(request.prompt), "raw": True}
            reply = self.post("api/generate", body, request.max_new_tokens)
            message = {"content": reply["response"]}
        return Written(
            message.get("content"),
            message.get("thinking", ""),
            reply.get("done_reason") or "unfinished",
            # It leaves out of its count the tokens that were cached.
            None,
            reply.get("eval_count"),
            reply.get("model"),
        )

    @cached_property
    def _shown(self) -> Json:
        return self.post("api/show", {"model": self.name})
