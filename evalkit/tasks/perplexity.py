"""How well a model predicts whole documents."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from evalkit.backends.model import Model
from evalkit.backends.protocol import Passage
from evalkit.conversation import spoken
from evalkit.data.dataset import Dataset
from evalkit.data.texts import Document
from evalkit.digest import digest
from evalkit.results.outcomes import Conclusion, Outcome
from evalkit.results.result import Result
from evalkit.results.score import Score
from evalkit.results.setup import Setup
from evalkit.tasks.kinds import BITS_PER_BYTE, PERPLEXITY, READING
from evalkit.tasks.measurement import Measurement

# Two tokenizers hardly ever cut this into equally many tokens.
_PROBE = "Unquestionably, 1,234,567 naïve owls\n\t\treread 日本語の文章, здравствуй 🙂 x=f(y);"


class PerplexityResult(Result):
    @property
    def bits_per_byte(self) -> Score:
        """It compares any two models."""
        return self.score(BITS_PER_BYTE.name)

    @property
    def perplexity(self) -> Score:
        """For each token. It compares only models that have one tokenizer."""
        return self.score(PERPLEXITY.name)


class Reading(Measurement[Document]):
    def __init__(
        self, model: Model, documents: Dataset[Document], window: int, truncate: bool
    ) -> None:
        self._model, self._window, self._truncate = model, window, truncate
        (probed,) = model.ask([Passage(_PROBE, window)], "perplexity", ["A window"])
        basis = f"tokens, of which a test line has {probed.value[1]:g}"
        kind = replace(READING, metrics=(BITS_PER_BYTE, replace(PERPLEXITY, basis=basis)))
        fingerprints = documents.fingerprints() | {"window": digest(window)}
        super().__init__(
            Setup(kind, documents.name, "", model.info, fingerprints), documents, [model]
        )

    def conditions(self, row: int) -> object:
        return self._window

    def measure(self, rows: Sequence[int]) -> list[Outcome]:
        documents = [self.items[row] for row in rows]
        requests = [Passage(own.body, self._window, truncate=self._truncate) for own in documents]
        answers = self._model.ask(requests, self.setup.title, [own.name for own in documents])
        return [
            {
                BITS_PER_BYTE.name: -answer.value[0] / math.log(2),
                "bytes": len(spoken(document.body).encode()),
                "tokens": int(answer.value[1]),
                "truncated": answer.truncated,
            }
            for document, answer in zip(documents, answers, strict=True)
        ]

    def conclude(self, scored: pd.DataFrame) -> Conclusion:
        """Each document's influence on the perplexity, whose mean is the perplexity itself."""
        nats, tokens = scored[BITS_PER_BYTE.name].to_numpy() * math.log(2), scored.tokens.to_numpy()
        rate = nats.sum() / tokens.sum()
        return Conclusion(
            {PERPLEXITY.name: np.exp(rate) * (1 + (nats - rate * tokens) / tokens.mean())}
        )
