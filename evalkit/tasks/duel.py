"""One set of answers against another, judged by a reward model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from evalkit.backends.protocol import Answer
from evalkit.data.dataset import Dataset
from evalkit.data.exchanges import Exchange
from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.identity.fingerprint import of_model
from evalkit.results.outcomes import Conclusion, Outcome
from evalkit.results.result import Result
from evalkit.results.score import Score
from evalkit.results.setup import Setup
from evalkit.rewards.base import Judgement, Pair, RewardModel
from evalkit.stats.length import NotEstimable, length_controlled
from evalkit.tasks.kinds import DUEL, MEAN_SCORE
from evalkit.tasks.measurement import ENOUGH_TO_TELL, WITHHELD, Measurement, counted
from evalkit.tasks.sides import Side
from evalkit.text import quoted

_ATTRIBUTE = "attribute:"
_LENGTH_DECIDES = 0.9


class DuelResult(Result):
    @property
    def win_rate(self) -> Score:
        """The share of prompts won. A tie is half."""
        return self.score("win_rate")

    @property
    def win_probability(self) -> Score:
        return self.score("win_probability")

    @property
    def length_controlled_win_rate(self) -> Score:
        """The win rate at equal length. An error, with the reason, if it cannot be estimated."""
        return self.score("length_controlled_win_rate")

    @property
    def mean_score(self) -> Score:
        """An absolute reward model's mean score for the answers."""
        if MEAN_SCORE not in self.metrics:
            raise EvalkitError(
                "Only an absolute reward model has a mean score. Other scores compare answers to "
                "one prompt and can shift freely between prompts, so their mean says nothing. "
                "Use win_rate, or mean_attributes for a hybrid model."
            )
        return self.score(MEAN_SCORE.name)

    @property
    def mean_attributes(self) -> dict[str, float]:
        means = self.items.filter(like=_ATTRIBUTE).mean()
        if means.empty:
            raise EvalkitError("Only absolute and hybrid reward models have attributes.")
        return {name.removeprefix(_ATTRIBUTE): float(mean) for name, mean in means.items()}


class Duel(Measurement[Exchange]):
    """`other_is_gold`: the other side's answers come with the items, as references."""

    def __init__(
        self,
        items: Dataset[Exchange],
        own: Side,
        other: Side,
        judge: RewardModel,
        other_is_gold: bool,
    ) -> None:
        self._own, self._other, self._judge = own, other, judge
        opponents = {"judge": judge.info}
        if not other_is_gold:
            opponents["gold"] = other.info
        self._shared = {part: of_model(info) for part, info in opponents.items()}
        self._shared["prompt"] = digest(own.decoding or other.decoding, *(own.form or other.form))
        setup = Setup(
            DUEL,
            items.name,
            "duel",
            own.info,
            items.fingerprints() | self._shared,
            judge=opponents["judge"],
            mended=own.was_mended or other.was_mended or judge.was_mended,
            v1_fingerprints={
                part: info.v1_digest
                for part, info in opponents.items()
                if info.v1_digest and info.v1_digest != info.digest
            },
        )
        super().__init__(setup, items, [own, other, judge])

    def conditions(self, row: int) -> object:
        return self._shared

    def measure(self, rows: Sequence[int]) -> list[Outcome]:
        asked = [self.items[row] for row in rows]
        answers = list(zip(self._own.answers(asked), self._other.answers(asked), strict=True))
        pairs = [
            Pair(item.prompt, own.value, other.value, item.name)
            for item, (own, other) in zip(asked, answers, strict=True)
        ]
        judged = self._judge.judge(pairs)
        is_absolute = self._judge.is_absolute
        outcomes = [_outcome(judged, at, *both, is_absolute) for at, both in enumerate(answers)]
        withheld = {"answer": WITHHELD, "reference": WITHHELD, "remark": ""}
        return [
            {**outcome, **withheld} if item.private else outcome
            for item, outcome in zip(asked, outcomes, strict=True)
        ]

    def conclude(self, scored: pd.DataFrame) -> Conclusion:
        name = "length_controlled_win_rate"
        columns = scored[["win_rate", "answer_chars", "reference_chars"]].to_numpy(float).T
        try:
            return Conclusion({name: length_controlled(*columns)})
        except NotEstimable as reason:
            return Conclusion(unavailable={name: f"it cannot be estimated, as {reason}"})

    def notes(self, scored: pd.DataFrame) -> list[str]:
        notes = [*super().notes(scored), *counted(scored, "tied", "were exact ties")]
        share = scored.longer_acc.mean()
        if len(scored) >= ENOUGH_TO_TELL and share >= _LENGTH_DECIDES:
            notes.append(f"the longer answer wins {share:.0%} of the time")
        return notes


def _outcome(
    judged: Judgement, at: int, own: Answer[str], other: Answer[str], is_absolute: bool
) -> Outcome:
    winner = float(np.sign(judged.lead[at]))
    outcome: dict[str, object] = {
        "win_rate": (1 + winner) / 2,
        "win_probability": float(judged.probability[at]),
        "longer_acc": float(1 + winner * np.sign(len(own.value) - len(other.value))) / 2,
        "chance": 0.5,
        "answer": own.value,
        "reference": other.value,
        "remark": f"answered {quoted(own.value)}, against {quoted(other.value)}",
        "answer_chars": len(own.value),
        "reference_chars": len(other.value),
        "tied": winner == 0,
        "hit_limit": own.hit_limit or other.hit_limit,
        "truncated": bool(judged.truncated[at]) or own.truncated or other.truncated,
    }
    if (rewards := judged.rewards) and is_absolute:
        outcome[MEAN_SCORE.name] = float(rewards.scores[at])
    if rewards and rewards.attributes is not None:
        outcome |= rewards.attributes.iloc[at].add_prefix(_ATTRIBUTE).to_dict()
    return outcome
