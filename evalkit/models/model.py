"""Language models: likelihoods and generation."""

from collections.abc import Sequence
from typing import Any

from evalkit.conversation import Prompt, checked, checked_all
from evalkit.engine.answers import Answer
from evalkit.errors import EvalkitError
from evalkit.models.runner import Runner

MAX_NEW_TOKENS = 512


class Model(Runner):
    def loglikelihood(
        self, pairs: Sequence[tuple[Prompt, str]], *, truncate: bool = False
    ) -> list[float]:
        """The summed log-probability of each continuation, given its context."""
        pairs = list(pairs)
        if any(isinstance(p, str) or len(p) != 2 or not isinstance(p[1], str) for p in pairs):
            raise EvalkitError("Pass a list of (context, continuation) pairs.")
        requests = [(checked(prompt), continuation) for prompt, continuation in pairs]
        return [answer.value for answer in self.ask("loglikelihood", requests, truncate=truncate)]

    def generate(
        self,
        prompts: Sequence[Prompt],
        *,
        max_new_tokens: int = MAX_NEW_TOKENS,
        temperature: float = 0.0,
        seed: int = 0,
        truncate: bool = False,
    ) -> list[str]:
        """One answer a prompt, through the chat template if there is one. Greedy by default."""
        answers = self.answer(checked_all(prompts), max_new_tokens, temperature, seed, truncate)
        return [answer.value for answer in answers]

    def answer(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        temperature: float,
        seed: int,
        truncate: bool,
        names: Sequence[str] | None = None,
    ) -> list[Answer]:
        """As `generate`, also telling which answers were cut."""
        if max_new_tokens < 1 or temperature < 0:
            raise EvalkitError("max_new_tokens must be at least 1, and temperature at least 0.")
        return self.ask(
            "generate",
            prompts,
            names=names,
            label="generating",
            max_new_tokens=max_new_tokens,
            temperature=float(temperature),
            seed=seed if temperature else 0,
            truncate=truncate,
        )


def load_model(
    source: Any,
    device: Any = None,
    dtype: Any = None,
    cache: bool = True,
    *,
    tokenizer: Any = None,
    trust_remote_code: bool = False,
    replicas: int = 0,
) -> Model:
    """Load a Hub id, a checkpoint folder or a PEFT adapter, or wrap a model already in memory."""
    if isinstance(source, Model):
        return source
    return Model(
        source,
        "language",
        device=device,
        dtype=dtype,
        cache=cache,
        tokenizer=tokenizer,
        trust_remote_code=trust_remote_code,
        replicas=replicas,
    )
