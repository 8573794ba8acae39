"""How often a reward model agrees with preference labels."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from evalkit.data.dataset import Dataset
from evalkit.data.preferences import Preference
from evalkit.errors import EvalkitError
from evalkit.results.outcomes import Conclusion, Outcome
from evalkit.results.result import Result
from evalkit.results.score import Score
from evalkit.results.setup import Setup
from evalkit.rewards.base import Pair, RewardModel
from evalkit.stats.intervals import Values, calibration_error
from evalkit.tasks import rewardbench
from evalkit.tasks.kinds import PREFERENCES
from evalkit.tasks.measurement import Measurement, counted


class PreferenceResult(Result):
    @property
    def acc(self) -> Score:
        """How often the chosen answer wins. In a pair a tie is wrong; in best-of-n it earns 1/k."""
        return self.score("acc")

    @property
    def pair_acc(self) -> Score:
        """The share of an item's chosen-rejected pairs that are won, as RM-Bench scores them."""
        return self.score("pair_acc" if "pair_acc" in self.scored else "acc")

    @property
    def gold_probability(self) -> Score:
        """The mean probability given to the chosen answer, over each rejected one."""
        return self.score("gold_probability")

    @property
    def longer_acc(self) -> float:
        """The accuracy of always picking the longest answer."""
        return float(self.items.longer_acc.mean())

    @property
    def calibration_error(self) -> float:
        """Expected calibration error over ten bins. At 0, "80% sure" is right 80% of the time."""
        probabilities = np.concatenate(self.items.probabilities.tolist())
        return calibration_error(probabilities)

    @property
    def sections(self) -> dict[str, float]:
        """RewardBench's section scores."""
        return rewardbench.section_scores(self.items, self.setup.benchmark)

    @property
    def overall(self) -> Score:
        """RewardBench's mean of its sections. An error if a section is missing."""
        if not rewardbench.sections_of(self.setup.benchmark):
            raise EvalkitError("Only RewardBench has an overall score. Use .acc.")
        return self.score("overall")


class Agreement(Measurement[Preference]):
    def __init__(self, judge: RewardModel, data: Dataset[Preference], limit: int | None) -> None:
        items = decided(data).sample(limit)
        setup = Setup(
            PREFERENCES,
            items.name,
            "pairs",
            judge.info,
            items.fingerprints(),
            mended=judge.was_mended,
        )
        super().__init__(setup, items, [judge])
        self._judge = judge
        self._has_sets = any(len(item.answers) > 2 for item in data)
        self._labelled_ties = sum(item.tie for item in data)

    def conditions(self, row: int) -> object:
        return None

    def measure(self, rows: Sequence[int]) -> list[Outcome]:
        groups = [pairs_of(self.items[row]) for row in rows]
        judged = self._judge.judge([pair for group in groups for pair in group])
        outcomes: list[Outcome] = []
        spans = pairwise([0, *accumulate(map(len, groups))])
        for row, own in zip(rows, (slice(*span) for span in spans), strict=True):
            outcome = _outcome(self.items[row], judged.lead[own], judged.probability[own])
            outcome["truncated"] = bool(judged.truncated[own].any())
            if self._has_sets:
                outcome |= {
                    "pair_acc": float((judged.lead[own] > 0).mean()),
                    "chance:pair_acc": 0.5,
                }
            if judged.rewards:
                outcome["spread"] = float(np.ptp(judged.rewards.scores[own]))
            outcomes.append(outcome)
        return outcomes

    def conclude(self, scored: pd.DataFrame) -> Conclusion:
        return rewardbench.overall(scored, self.setup.benchmark)

    def notes(self, scored: pd.DataFrame) -> list[str]:
        notes = [*super().notes(scored), *counted(scored, "tied", "had an exact tie")]
        if self._labelled_ties:
            notes.append(f"{self._labelled_ties:,} pairs labelled as ties are left out")
        if len(scored) == len(self.items):
            sections = rewardbench.section_scores(scored, self.setup.benchmark)
            notes += [f"{name} {value:.2%}" for name, value in sections.items()]
        return [*notes, *self.near_chance(scored)]


def decided(items: Dataset[Preference]) -> Dataset[Preference]:
    return items.filter(lambda item: not item.tie)


def pairs_of(item: Preference) -> list[Pair]:
    """Every chosen answer, as `a`, against every rejected one."""
    return [Pair(item.prompt, a, b, item.name) for a in item.chosen for b in item.rejected]


def _outcome(item: Preference, leads: Values, probabilities: Values) -> dict[str, object]:
    length_leads = np.array([len(pair.a) - len(pair.b) for pair in pairs_of(item)], float)
    shares_ties = len(item.chosen) == 1 and len(item.rejected) > 1
    return {
        "acc": _credit(leads, shares_ties),
        "gold_probability": float(probabilities.mean()),
        "longer_acc": _credit(length_leads, shares_ties=len(item.chosen) == 1),
        "chance": 1 / math.comb(len(item.answers), len(item.chosen)),
        "margin": float(leads.min()),
        "tied": bool(leads.min() == 0),
        "probabilities": probabilities.tolist(),
    }


def _credit(leads: Values, shares_ties: bool) -> float:
    if leads.min() == 0 and shares_ties:
        return 1 / (1 + int((leads == 0).sum()))
    return float(leads.min() > 0)
