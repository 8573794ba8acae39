"""SGLang."""

from functools import cached_property

from evalkit.backends.served.client import Json
from evalkit.backends.served.failures import unless_missing
from evalkit.backends.served.scoring import checked
from evalkit.backends.served.vllm import VllmLike


class Sglang(VllmLike):
    decoded = "text"

    @cached_property
    def engine(self) -> str:
        return f"SGLang {self._settings.get('version', '')}".strip()

    @cached_property
    def precision(self) -> str:
        stated = self._settings.get("quantization") or self._settings.get("dtype")
        return super().precision if stated in (None, "auto") else stated

    @cached_property
    def _settings(self) -> Json:
        return unless_missing(lambda: self.get("server_info")) or {}

    def signature(self) -> object:
        # Its weights can be replaced while it runs.
        model = unless_missing(lambda: self.get("model_info")) or {}
        return [self.card_now().get("root"), model.get("model_path"), model.get("weight_version")]

    def log_probs(
        self, context: list[int], answers: list[list[int]], lane: int
    ) -> list[list[float]]:
        if all(len(answer) == 1 for answer in answers):
            wanted = sorted({token for (token,) in answers})
            (entries,) = self._generated(context, 1, token_ids_logprob=wanted)[
                "output_token_ids_logprobs"
            ]
            table = {token: value for value, token, *_ in entries}
            return [checked([table.get(answer[0])], answer) for answer in answers]
        # One after another, so that each finds the context cached.
        return [self._read(context, answer) for answer in answers]

    def _read(self, context: list[int], answer: list[int]) -> list[float]:
        found = self._generated(context + answer, 0, logprob_start_len=len(context) - 1)
        entries = found["input_token_logprobs"][-len(answer) :]
        pairs = zip(entries, answer, strict=False)
        return checked((value for (value, token, *_), own in pairs if token == own), answer)

    def _generated(self, tokens: list[int], new_tokens: int, **options: object) -> Json:
        sampling = {"max_new_tokens": new_tokens, "temperature": 0, "repetition_penalty": 1}
        body = {"input_ids": tokens, "sampling_params": sampling, "return_logprob": True}
        return self.post("generate", body | options)["meta_info"]
