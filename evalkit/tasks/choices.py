"""Multiple choice: the model's pick is the continuation it finds most likely."""

from itertools import islice
from statistics import fmean
from string import ascii_uppercase as LETTERS
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalkit.backends.model import Model
from evalkit.backends.protocol import Loglikelihood
from evalkit.data.benchmarks import Benchmark
from evalkit.data.items import Item
from evalkit.digest import digest
from evalkit.prompts import Rendered, Renderer
from evalkit.results.outcomes import Outcome
from evalkit.results.result import Result
from evalkit.results.score import Score
from evalkit.results.setup import Setup
from evalkit.settings import Settings
from evalkit.tasks.kinds import CHOICES
from evalkit.tasks.measurement import ENOUGH_TO_TELL, Questioning, counted
from evalkit.text import quoted

_MOSTLY = 0.7
_MORE_THAN_THE_GOLD = 0.2


class ChoiceResult(Result):
    @property
    def acc(self) -> Score:
        """How often the gold choice has the highest summed log-probability."""
        return self.score("acc")

    @property
    def acc_norm(self) -> Score:
        """The same, with each sum divided by its continuation's characters."""
        return self.score("acc_norm")

    @property
    def gold_probability(self) -> Score:
        """The gold choice's share of the probability given to all the choices."""
        return self.score("gold_probability")


class _Showing(NamedTuple):
    """An item with its options in one order, and its text."""

    item: Item
    text: Rendered


class MultipleChoice(Questioning[Item, float]):
    """With `rotate`, each item is scored with its options in every cyclic order, and averaged."""

    def __init__(
        self, model: Model, items: Benchmark, renderer: Renderer, rotate: bool, settings: Settings
    ) -> None:
        chat = model.uses_chat(renderer.chat)
        orders = [item.rotations() if rotate else [item] for item in items]
        examples = items.examples() if renderer.shots else []
        texts = renderer.render_all([order for own in orders for order in own], examples)
        self._showings = [[_Showing(order, next(texts)) for order in own] for own in orders]
        self._prompts = [digest([showing.text for showing in own]) for own in self._showings]
        self._truncate = truncate = settings.truncate
        # With examples the two prompts differ, and an uncached answer would be lost.
        is_kept = model.backend.cache_key is not None and not renderer.shots
        self._also_letters = settings.wants_letters and renderer.name == "type0" and is_kept
        setup = Setup(
            CHOICES,
            items.name,
            f"{renderer.label}+rotated" if rotate else renderer.label,
            model.info,
            items.fingerprints() | {"prompt": digest(sorted(self._prompts))},
            mended=model.was_mended("answer" if chat else None, truncate),
            template=renderer.file,
        )
        super().__init__(setup, items, model)

    def conditions(self, row: int) -> object:
        return self._prompts[row]

    def requests(self, row: int) -> list[Loglikelihood]:
        pairs = [
            (text.context, own) for _, text in self._showings[row] for own in text.continuations
        ]
        if self._also_letters:
            # They begin the answers, so they cost nothing now, and the cache has them later.
            pairs += [(context, answer.partition(".")[0]) for context, answer in pairs]
        return [Loglikelihood(*pair, truncate=self._truncate) for pair in pairs]

    def grade(self, row: int, answers: list[float]) -> Outcome:
        """Scores are means over the option orders. The other columns are of the item's own."""
        item, remaining = self.items[row], iter(answers)
        count = len(item.choices)
        marks = [_marks(showing, list(islice(remaining, count))) for showing in self._showings[row]]
        sums = answers[:count]
        pick = sums.index(max(sums))
        return {
            "answer": item.answer,
            "prediction": pick,
            **{name: fmean([own[name] for own in marks]) for name in marks[0]},
            "chance": 1 / count,
            "tied": sums.count(sums[pick]) > 1,
            "loglikelihoods": sums,
            "remark": "" if pick == item.answer else _remark(item, pick),
        }

    def notes(self, scored: pd.DataFrame) -> list[str]:
        notes = super().notes(scored)
        notes += counted(scored, "tied", "had an exact tie; the first choice won")
        notes += self.near_chance(scored)
        picks = scored.prediction.value_counts(normalize=True)
        pick, share = picks.index[0], picks.iloc[0]
        suspicious = max(_MOSTLY, (scored.answer == pick).mean() + _MORE_THAN_THE_GOLD)
        if len(scored) >= ENOUGH_TO_TELL and share >= suspicious:
            notes.append(f"the model picks {LETTERS[pick]} {share:.0%} of the time")
        return notes


def _remark(item: Item, pick: int) -> str:
    picked, gold = (
        LETTERS[at] if item.private else quoted(item.choices[at]) for at in (pick, item.answer)
    )
    return f"picked {picked}, gold {gold}"


def _marks(showing: _Showing, sums: list[float]) -> dict[str, float]:
    gold = showing.item.answer
    lengths = [len(continuation.removeprefix(" ")) for continuation in showing.text.continuations]
    normalised = [total / length for total, length in zip(sums, lengths, strict=True)]
    shares = np.exp(np.subtract(sums, max(sums)))
    return {
        "acc": float(sums.index(max(sums)) == gold),
        "acc_norm": float(normalised.index(max(normalised)) == gold),
        "gold_probability": float(shares[gold] / shares.sum()),
    }
