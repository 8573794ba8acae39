"""llama.cpp's llama-server. It has no echo, so an answer is scored by forcing it with a grammar."""

import re
from functools import cached_property
from itertools import groupby

from evalkit.backends.protocol import Generate
from evalkit.backends.served.client import Client, Json
from evalkit.backends.served.failures import ServerError
from evalkit.backends.served.scoring import ScoringServer, checked
from evalkit.conversation import Message

# A grammar that holds an end token, or part of a character, aborts the server. Whatever looks like
# either is looked up instead, which is only slower.
_UNSAFE = re.compile(r"[\ufffd\0]|[<\[].{2}|.{2}[>\]]|^$", re.DOTALL)
# What it reports, less its white space, for a model that has no template.
_NO_TEMPLATE = (
    "{%-formessageinmessages-%}{{-'<|im_start|>'+message.role+''+message.content+'<|im_end|>'-}}"
    "{%-endfor-%}{%-ifadd_generation_prompt-%}{{-'<|im_start|>assistant'-}}{%-endif-%}"
)
# Letters are nearly always among this many.
_LIKELIEST = 100
_QUANTISATION = re.compile(
    r"(?<![a-z\d])(?:[it]?q\d(?:_[a-z\d]{1,3}){1,2}|b?f(?:16|32)|mxfp4)(?![a-z\d])", re.I
)


class LlamaCpp(ScoringServer):
    def __init__(self, client: Client, card: Json) -> None:
        super().__init__(client, card)
        self._props = self.get("props")
        self.concurrency = self._props.get("total_slots") or 1
        self._safety: dict[int, bool] = {}

    @cached_property
    def engine(self) -> str:
        return f"llama-server {self._props.get('build_info', '')}".strip()

    @cached_property
    def precision(self) -> str:
        """It states only the size of its weights, and their file's name."""
        meta = self._card.get("meta") or {}
        if not meta.get("n_params"):
            return super().precision
        bits = 8 * meta["size"] / meta["n_params"]
        named = _QUANTISATION.findall(self._props.get("model_path", "").rpartition("/")[2])
        return (
            f"{named[-1].upper()} ({bits:.3g} bits a weight)"
            if named
            else f"{bits:.3g} bits a weight"
        )

    @cached_property
    def window(self) -> int | None:
        # It keeps one place for the token that it is about to write.
        return self._props["default_generation_settings"]["n_ctx"] - 1

    @cached_property
    def has_chat_template(self) -> bool:
        return "".join(self._props.get("chat_template", "").split()) not in ("", _NO_TEMPLATE)

    @property
    def start_token(self) -> int | None:
        text = self._props.get("bos_token") or self._props.get("eos_token")
        return self.tokenize(text, False)[-1] if text else None

    def signature(self) -> object:
        props = self.get("props")
        return [props.get("model_path"), props.get("chat_template"), self.card_now().get("meta")]

    def render(self, turns: list[Message]) -> str:
        body = {"model": self.name, "messages": turns, **self._switches(thinking=False)}
        return self.post("apply-template", body)["prompt"]

    def tokenize(self, text: str, special: bool) -> list[int]:
        body = {"model": self.name, "content": text, "add_special": special, "parse_special": True}
        return self.post("tokenize", body)["tokens"]

    def log_probs(
        self, context: list[int], answers: list[list[int]], lane: int
    ) -> list[list[float]]:
        """A question keeps to one slot, whose cache then holds its context."""
        slot = lane % self.concurrency
        has_letters = sum(len(answer) == 1 for answer in answers) > 1
        likeliest = self._likeliest(context, _LIKELIEST, slot) if has_letters else {}
        return [
            checked(
                [likeliest[answer[0]]]
                if len(answer) == 1 and answer[0] in likeliest
                else self._read(context, answer, slot),
                answer,
            )
            for answer in answers
        ]

    def _read(self, context: list[int], answer: list[int], slot: int) -> list[object]:
        values: list[object] = []
        for is_safe, run in groupby(answer, self._is_safe):
            tokens = list(run)
            if is_safe:
                steps = self._forced(context + answer[: len(values)], tokens, 1, slot)
                values += [step["logprob"] for step in steps]
            else:
                for token in tokens:
                    values.append(self._looked_up(context + answer[: len(values)], token, slot))
        return values

    def _looked_up(self, prompt: list[int], token: int, slot: int) -> object:
        if token in (table := self._likeliest(prompt, _LIKELIEST, slot)):
            return table[token]
        return self._likeliest(prompt, self._card["meta"]["n_vocab"], slot).get(token)

    def _likeliest(self, prompt: list[int], count: int, slot: int) -> dict[int, object]:
        (step,) = self._forced(prompt, [self._harmless], count, slot)
        return {entry["id"]: entry["logprob"] for entry in step["top_logprobs"]}

    def _forced(self, prompt: list[int], tokens: list[int], count: int, slot: int) -> list[Json]:
        """The values are the model's own, from before the grammar."""
        body = {
            "model": self.name,
            "prompt": prompt,
            "grammar": "root ::= " + " ".join(f"<[{token}]>" for token in tokens),
            "n_predict": len(tokens),
            "n_probs": count,
            "post_sampling_probs": False,
            "temperature": 0,
            "cache_prompt": True,
            "id_slot": slot,
            "response_fields": ["completion_probabilities"],
        }
        steps = self.post("completion", body, len(tokens))["completion_probabilities"]
        if [step["id"] for step in steps] != tokens:
            raise ServerError("llama-server did not write the tokens that it was given. Update it.")
        return steps

    @cached_property
    def _harmless(self) -> int:
        return next(filter(self._is_safe, self.tokenize("a a", False)))

    def _is_safe(self, token: int) -> bool:
        if token not in self._safety:
            text = self.post("detokenize", {"model": self.name, "tokens": [token]})["content"]
            self._safety[token] = text != self._props.get("eos_token") and not _UNSAFE.search(text)
        return self._safety[token]

    def _decoding(self, request: Generate) -> Json:
        # Naming the samplers leaves out all the others, and puts temperature first, as in process.
        samplers = {"samplers": ["temperature", "top_p"], "mirostat": 0, "dynatemp_range": 0}
        return super()._decoding(request) | samplers | {"ignore_eos": False, "cache_prompt": True}
