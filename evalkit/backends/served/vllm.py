"""vLLM."""

from abc import ABC
from functools import cached_property
from typing import ClassVar

from evalkit.backends.protocol import Generate
from evalkit.backends.served.client import Json
from evalkit.backends.served.failures import ServerError, unless_missing
from evalkit.backends.served.scoring import ScoringServer, checked
from evalkit.conversation import Message, messages

_MOST_TOKEN_IDS = 128
# The prefix cache holds whole blocks, so each request computes up to this many tokens again.
_BLOCK = 16
_NEUTRAL = {"top_k": -1, "min_p": 0, "repetition_penalty": 1}


class VllmLike(ScoringServer, ABC):
    """SGLang has the same routes for tokens, and the same extra settings."""

    # The field that holds decoded text.
    decoded: ClassVar[str]
    concurrency = 128

    @cached_property
    def has_chat_template(self) -> bool:
        try:
            unless_missing(lambda: self._chat_tokens(messages("Hi")))
        except ServerError as error:
            if error.status != 400:
                raise
            return "template" not in str(error).lower()
        return True

    def tokenize(self, text: str, special: bool) -> list[int]:
        body = {"model": self.name, "prompt": text, "add_special_tokens": special}
        return self.post("tokenize", body)["tokens"]

    def render(self, turns: list[Message]) -> str | None:
        def rendered() -> str | None:
            tokens = self._chat_tokens(turns)
            body = {"model": self.name, "tokens": tokens, "skip_special_tokens": False}
            text = self.post("detokenize", body)[self.decoded]
            # Some tokenizers do not give back the text that they were given.
            return text if self.tokenize(text, False) == tokens else None

        return unless_missing(rendered)

    def _chat_tokens(self, turns: list[Message]) -> list[int]:
        body = {"model": self.name, "messages": turns, **self._switches(thinking=False)}
        return self.post("tokenize", body)["tokens"]

    def _decoding(self, request: Generate) -> Json:
        return super()._decoding(request) | _NEUTRAL


class Vllm(VllmLike):
    decoded = "prompt"
    # Older versions ignore `logprob_token_ids`.
    _takes_token_ids = True

    @cached_property
    def engine(self) -> str:
        version = unless_missing(lambda: self.get("version")["version"])
        return f"vLLM {version}" if version else "vLLM"

    def signature(self) -> object:
        card = self.card_now()
        return [card.get(key) for key in ("id", "root", "parent", "max_model_len")]

    def log_probs(
        self, context: list[int], answers: list[list[int]], lane: int
    ) -> list[list[float]]:
        starts = list(dict.fromkeys(tuple(own[:at]) for own in answers for at in range(len(own))))
        wanted = list(dict.fromkeys(token for answer in answers for token in answer))
        # An echo skips the prefix cache, but takes a whole answer in one pass.
        echo_cost = sum(len(context) + len(answer) for answer in answers)
        is_cheaper = (len(starts) - 1) * _BLOCK + len(context) < echo_cost
        if self._takes_token_ids and is_cheaper and len(wanted) <= _MOST_TOKEN_IDS:
            # The context goes first and alone, so that the rest find it cached.
            tables = self._next_tokens([context], wanted)
            if self._takes_token_ids and starts[1:]:
                tables += self._next_tokens([[*context, *start] for start in starts[1:]], wanted)
            if self._takes_token_ids:
                after = dict(zip(starts, tables, strict=True))
                return [
                    checked((after[tuple(own[:at])][token] for at, token in enumerate(own)), own)
                    for own in answers
                ]
        return self._echoed(context, answers)

    def classify(self, turns: list[Message], activated: bool = False) -> list[float]:
        body = {"messages": turns, "add_generation_prompt": False, "use_activation": activated}
        (outputs,) = self.post("classify", {"model": self.name, **body})["data"]
        return list(map(float, outputs["probs"]))

    def _next_tokens(self, prompts: list[list[int]], tokens: list[int]) -> list[dict[int, object]]:
        choices = self._completed(
            prompts, max_tokens=1, logprob_token_ids=tokens, return_tokens_as_token_ids=True
        )
        tables = [choice["logprobs"]["top_logprobs"][0] or {} for choice in choices]
        if not all(f"token_id:{token}" in table for table in tables for token in tokens):
            self._takes_token_ids = False
        return [{token: table.get(f"token_id:{token}") for token in tokens} for table in tables]

    def _echoed(self, context: list[int], answers: list[list[int]]) -> list[list[float]]:
        choices = self._completed([context + own for own in answers], max_tokens=0, echo=True)
        return [
            checked(choice["logprobs"]["token_logprobs"][len(context) :], answer)
            for choice, answer in zip(choices, answers, strict=True)
        ]

    def _completed(self, prompts: list[list[int]], **options: object) -> list[Json]:
        body = {"model": self.name, "temperature": 0, "logprobs": 0, **_NEUTRAL, **options}
        body["prompt"] = prompts if len(prompts) > 1 else prompts[0]
        reply = self.client.post(f"{self.client.address.base}/completions", body)
        by_index = {choice["index"]: choice for choice in reply["choices"]}
        return [by_index[index] for index in range(len(prompts))]
