"""An evalkit model as one of lm-eval's."""

import random
import sys
from dataclasses import replace
from typing import Any

import numpy as np
from lm_eval.api.model import LM

from evalkit.backends.model import Model
from evalkit.backends.protocol import as_samples
from evalkit.conversation import Message
from evalkit.digest import digest
from evalkit.settings import Settings
from evalkit.tasks.lm_eval.requests import Translator, as_conversation, reply


class Adapter(LM):  # type: ignore[misc]
    def __init__(self, model: Model, truncate: bool) -> None:
        super().__init__()
        self._translator = Translator(model, Settings(truncate=truncate))

    def loglikelihood(self, requests: list[Any], disable_tqdm: bool = False) -> list[object]:
        translator = replace(self._translator, seed=_global_seed())
        asked = as_samples([translator.request(own.request_type, own.args) for own in requests])
        names = [f"Item {own.doc_id} of {own.task_name}" for own in requests]
        return list(map(reply, asked, translator.model.ask(asked, "lm-eval", names), strict=True))

    # Each request says which kind it is.
    loglikelihood_rolling = generate_until = loglikelihood

    @property
    def tokenizer_name(self) -> str:
        return "evalkit"

    def apply_chat_template(
        self, chat_history: list[Message], add_generation_prompt: bool = True
    ) -> str:
        self._translator.model.uses_chat(True)
        return as_conversation(chat_history, add_generation_prompt)


def _global_seed() -> int:
    """`simple_evaluate` hands its seeds to these three generators, and not to the model."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_bit_generator().state, torch and torch.initial_seed()
    return int(digest(repr(states))[:7], 16)
