"""How far a model's next-token distributions have moved from a reference's."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from tempfile import TemporaryFile

import pandas as pd

from evalkit.backends.model import Model
from evalkit.backends.protocol import Diverge, Sketch
from evalkit.conversation import plain_text
from evalkit.data.dataset import Dataset
from evalkit.data.texts import Document
from evalkit.digest import digest
from evalkit.identity.fingerprint import of_model
from evalkit.results.outcomes import Outcome
from evalkit.results.result import Result
from evalkit.results.score import Score
from evalkit.results.setup import Setup
from evalkit.stats.histogram import percentile
from evalkit.tasks.kinds import AGREEMENT, DIVERGENCE, KL
from evalkit.tasks.measurement import Measurement
from evalkit.text import excerpt, listed

# In characters. Documents are read in groups, so that memory does not grow with their number.
_GROUP = 50_000
_PERCENTS = (50, 90, 99, 99.9)
_NAMED = 3


class DivergenceResult(Result):
    # Of single tokens' KL, by percent.
    percentiles: dict[float, float]

    @property
    def kl(self) -> Score:
        """KL(reference, model), in nats a token."""
        return self.score(KL.name)

    @property
    def top_token_agreement(self) -> Score:
        return self.score(AGREEMENT.name)

    def most_moved(self, count: int = 10) -> pd.DataFrame:
        """The documents with the most KL a token, and where in each it is largest."""
        return _most_moved(self.items, count)


class Diverging(Measurement[Document]):
    """The reference reads everything first, so the two need not be in memory together."""

    def __init__(
        self,
        model: Model,
        reference: Model,
        documents: Dataset[Document],
        window: int,
        truncate: bool,
    ) -> None:
        self._model, self._reference = model, reference
        self._window, self._truncate = window, truncate
        self._histogram: Counter[int] = Counter()
        model.check_can(Diverge, "a divergence")
        self._shared = {"window": digest(window), "reference": of_model(reference.info)}
        self._about_the_reference = f"its reference is {reference.info}"
        setup = Setup(
            DIVERGENCE, documents.name, "", model.info, documents.fingerprints() | self._shared
        )
        super().__init__(setup, documents, [model])

    def conditions(self, row: int) -> object:
        return self._shared

    def measure(self, rows: Sequence[int]) -> list[Outcome]:
        groups = list(_in_groups([self.items[row] for row in rows]))
        window, truncate = self._window, self._truncate
        outcomes: list[Outcome] = []
        with TemporaryFile("w+") as sketches:
            for group in groups:
                asked = [Sketch(own.body, window, truncate=truncate) for own in group]
                answers = self._reference.ask(asked, "the reference", [own.name for own in group])
                sketches.writelines(f"{answer.value}\n" for answer in answers)
            self._reference.backend.release()
            sketches.seek(0)
            for group in groups:
                lines = zip(group, islice(sketches, len(group)), strict=True)
                requests = [
                    Diverge(own.body, window, line[:-1], truncate=truncate) for own, line in lines
                ]
                answers = self._model.ask(requests, self.setup.title, [own.name for own in group])
                for document, answer in zip(group, answers, strict=True):
                    outcomes.append(
                        self._outcome(document, answer.value) | {"truncated": answer.truncated}
                    )
        return outcomes

    def percentiles(self) -> dict[float, float]:
        return {percent: percentile(self._histogram, percent) for percent in _PERCENTS}

    def notes(self, scored: pd.DataFrame) -> list[str]:
        notes = [*super().notes(scored), self._about_the_reference]
        if scored[KL.name].any():
            tails = ", ".join(
                f"{kl:.2g} at {percent}%" for percent, kl in self.percentiles().items()
            )
            moved = _most_moved(scored, _NAMED)
            named = listed([f"{row.id} ({row.kl:.2g}, {row.remark})" for row in moved.itertuples()])
            notes += [f"single tokens' KL reaches {tails}", f"it moved most on {named}"]
        return notes

    def _outcome(self, document: Document, value: str) -> dict[str, object]:
        figures = json.loads(value)
        self._histogram.update({int(own): count for own, count in figures["histogram"].items()})
        place = "" if document.private else figures.get("after", "")
        after = f' after "{excerpt(place, 60)}"' if place else ""
        return {
            KL.name: figures["kl"],
            AGREEMENT.name: figures["agreed"],
            "tokens": figures["tokens"],
            "remark": f"up to {figures.get('largest_kl', 0):.2g}{after}",
        }


def _most_moved(scored: pd.DataFrame, count: int) -> pd.DataFrame:
    table = scored.assign(kl=scored[KL.name] / scored.tokens)
    return table.nlargest(count, "kl")[["id", "kl", "tokens", "question", "remark"]]


def _in_groups(documents: Sequence[Document]) -> Iterator[list[Document]]:
    group: list[Document] = []
    size = 0
    for document in documents:
        group.append(document)
        size += len(plain_text(document.body))
        if size >= _GROUP:
            yield group
            group, size = [], 0
    if group:
        yield group
