"""Multiple choice: the model's pick is the continuation it finds most likely."""

from collections.abc import Sequence
from itertools import islice
from string import ascii_uppercase as LETTERS
from typing import Any

import numpy as np

from evalkit import context
from evalkit.data.benchmarks import load_benchmark
from evalkit.data.items import Item
from evalkit.digest import digest
from evalkit.engine.answers import Answer
from evalkit.errors import EvalkitError
from evalkit.models.model import load_model
from evalkit.prompts import Rendered, load_prompt
from evalkit.provenance import Setup
from evalkit.scores.result import Result
from evalkit.scores.score import Score

_MOSTLY = 0.7
_ENOUGH_TO_TELL = 20


class ChoiceResult(Result):
    row_metrics = ("acc", "acc_norm", "gold_probability")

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

    @property
    def notes(self) -> list[str]:
        notes = [*super().notes, *self._counted("tied", "had an exact tie; the first choice won")]
        notes += self._near_chance()
        picks = self.scored.prediction.value_counts(normalize=True)
        pick, share = picks.index[0], picks.iloc[0]
        gold_share = (self.scored.answer == pick).mean()
        if len(self.scored) >= _ENOUGH_TO_TELL and share >= max(_MOSTLY, gold_share + 0.2):
            notes.append(f"the model picks {LETTERS[pick]} {share:.0%} of the time")
        return notes

    def describe(self, row: Any) -> str:
        picked = f"picked {LETTERS[row.prediction]}, gold {LETTERS[row.answer]}"
        return f"{super().describe(row)} ({picked})"


def evaluate(
    model: Any,
    benchmark: Any,
    prompt: Any = "type0",
    *,
    shots: int | None = None,
    chat: bool | None = None,
    rotate: bool = False,
    limit: int | None = None,
    truncate: bool | None = None,
    data_dir: Any = None,
) -> ChoiceResult:
    """Score `model` on a benchmark: a name, a file, a Hub id or a list of items.

    With `rotate`, each item is scored with its options in every cyclic order, and averaged.
    """
    items = load_benchmark(benchmark, data_dir).sample(limit)
    renderer = load_prompt(prompt, shots, chat)
    model = load_model(model)
    if renderer.chat and not model.facts.has_chat_template:
        raise EvalkitError(f"{model.info.name} has no chat template. Run it without --chat.")
    truncate = context.current().truncate if truncate is None else truncate

    orders = [item.rotations() if rotate else [item] for item in items]
    flat = [order for versions in orders for order in versions]
    texts = renderer.render_all(flat, items.examples() if renderer.shots else [])
    shown = [[(order, next(texts)) for order in versions] for versions in orders]
    fingerprints = items.fingerprints()
    fingerprints["prompt"] = digest(sorted(digest([text for _, text in row]) for row in shown))
    label = renderer.label + "+rotated" * rotate
    setup = Setup("choices", items.name, label, model.info, fingerprints)

    def score(rows: Sequence[int]) -> list[dict[str, Any]]:
        asked = [version for row in rows for version in shown[row]]
        answers = iter(
            model.ask(
                "loglikelihood",
                [(text.context, choice) for _, text in asked for choice in text.continuations],
                names=[name for item, _ in asked for name in [item.name] * len(item.choices)],
                label=setup.title,
                truncate=truncate,
            )
        )
        return [
            _averaged([_outcome(*v, list(islice(answers, len(v[0].choices)))) for v in shown[row]])
            for row in rows
        ]

    return ChoiceResult.measure(setup, items, score, can_wait=model.is_fixed)


def _outcome(item: Item, text: Rendered, answers: list[Answer]) -> dict[str, Any]:
    sums = [answer.value for answer in answers]
    lengths = [len(continuation.removeprefix(" ")) for continuation in text.continuations]
    normalised = [total / length for total, length in zip(sums, lengths, strict=True)]
    best = max(sums)
    shares = np.exp(np.subtract(sums, best))
    return {
        "answer": int(item.answer),
        "prediction": sums.index(best),
        "acc": float(sums.index(best) == item.answer),
        "acc_norm": float(normalised.index(max(normalised)) == item.answer),
        "gold_probability": float(shares[item.answer] / shares.sum()),
        "chance": 1 / len(sums),
        "tied": sums.count(best) > 1,
        "truncated": any(answer.truncated for answer in answers),
        "loglikelihoods": sums,
    }


def _averaged(outcomes: list[dict[str, Any]]) -> dict[str, Any]:
    """Scores are means over the option orders. The other columns are those of the item's own."""
    return outcomes[0] | {
        metric: sum(outcome[metric] for outcome in outcomes) / len(outcomes)
        for metric in ChoiceResult.row_metrics
    }
