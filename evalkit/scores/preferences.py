"""How often a reward model agrees with preference labels."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from evalkit.data.dataset import Dataset
from evalkit.data.preferences import Preference, load_preferences
from evalkit.errors import EvalkitError
from evalkit.provenance import Setup
from evalkit.rewards import load_reward_model
from evalkit.rewards.base import Pair
from evalkit.scores.result import Result
from evalkit.scores.rewardbench import SECTIONS, section_weights, ties_credit
from evalkit.scores.score import Score
from evalkit.stats.intervals import Values, calibration_error, weighted_as_rows


class PreferenceResult(Result):
    row_metrics = ("acc", "gold_probability")
    whole_metrics = ("overall",)
    labelled_ties = 0

    @property
    def acc(self) -> Score:
        """How often the chosen answer wins. In a pair a tie is wrong; in best-of-n it earns 1/k."""
        return self.score("acc")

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
        self.advance(1.0)
        return {name: float(row @ self._credit()) for name, row in self._sections().items()}

    @property
    def overall(self) -> Score:
        """RewardBench's mean of its sections. An error if a section is missing."""
        if self._version not in SECTIONS:
            raise EvalkitError("Only RewardBench has an overall score. Use .acc.")
        return self.score("overall")

    @property
    def notes(self) -> list[str]:
        notes = [*super().notes, *self._counted("tied", "had an exact tie")]
        if self.labelled_ties:
            notes.append(f"{self.labelled_ties:,} pairs labelled as ties are left out")
        if not self.partial:
            notes += [f"{name} {value:.2%}" for name, value in self.sections.items()]
        return [*notes, *self._near_chance()]

    @property
    def _version(self) -> str:
        return self.setup.benchmark.partition(":")[0]

    def _sections(self) -> dict[str, Values]:
        if self._version not in SECTIONS:
            return {}
        sections = section_weights(self.scored.category, self._version)
        if "spread" not in self.scored:
            # The Ties formula needs a score for each answer, which a pairwise judge lacks.
            sections.pop("Ties", None)
        return sections

    def _credit(self) -> Values:
        credit = self.scored.acc.to_numpy(float, copy=True)
        if "Ties" in self._sections():
            ties = (self.scored.category == "Ties").to_numpy()
            credit[ties] = ties_credit(self.scored[ties])
        return credit

    def _complete(self) -> None:
        sections = self._sections()
        if missing := [name for name in SECTIONS.get(self._version, ()) if name not in sections]:
            self.unavailable["overall"] = f"it lacks the section {', '.join(missing)}"
        elif sections:
            weights = np.sum(list(sections.values()), axis=0)
            self.scored["overall"] = weighted_as_rows(self._credit(), weights)


def evaluate_reward(
    reward_model: Any, data: Any, *, limit: int | None = None, data_dir: Any = None
) -> PreferenceResult:
    """Score a reward model on `rewardbench`, `rewardbench2`, a file or a Hub id."""
    everything = load_preferences(data, data_dir)
    items = decided(everything).sample(limit)
    judge = load_reward_model(reward_model)
    setup = Setup("preferences", items.name, "pairs", judge.info, items.fingerprints())

    def score(rows: Sequence[int]) -> list[dict[str, Any]]:
        groups = [pairs_of(items[row]) for row in rows]
        judged = judge.judge([pair for group in groups for pair in group])
        outcomes = []
        spans = pairwise([0, *accumulate(map(len, groups))])
        for row, (start, stop) in zip(rows, spans, strict=True):
            outcome = _outcome(items[row], judged.lead[start:stop], judged.probability[start:stop])
            outcome["truncated"] = bool(judged.truncated[start:stop].any())
            if judged.rewards:
                outcome["spread"] = float(np.ptp(judged.rewards.scores[start:stop]))
            outcomes.append(outcome)
        return outcomes

    result = PreferenceResult.measure(setup, items, score, can_wait=judge.is_fixed)
    result.labelled_ties = sum(item.tie for item in everything)
    return result


def decided(items: Dataset[Preference]) -> Dataset[Preference]:
    return items.filter(lambda item: not item.tie)


def pairs_of(item: Preference) -> list[Pair]:
    """Every chosen answer, as `a`, against every rejected one."""
    return [Pair(item.prompt, a, b, item.name) for a in item.chosen for b in item.rejected]


def _outcome(item: Preference, leads: Values, probabilities: Values) -> dict[str, Any]:
    length_leads = np.array([len(pair.a) - len(pair.b) for pair in pairs_of(item)])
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
