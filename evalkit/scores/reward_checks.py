"""Ready-made checks of a reward model. Each gives plain numbers to assert on."""

from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np

from evalkit import context
from evalkit.data.exchanges import load_exchanges
from evalkit.data.preferences import load_preferences
from evalkit.errors import EvalkitError
from evalkit.rewards import load_reward_model
from evalkit.rewards.base import Judgement, Pair, Response
from evalkit.rewards.pairwise import Pairwise
from evalkit.scores.preferences import decided, pairs_of
from evalkit.stats.intervals import Values

T = TypeVar("T")


@dataclass(frozen=True)
class Consistency:
    """The largest change in any score (for a pairwise judge, in any probability)."""

    second_pass: float
    other_batches: float

    @property
    def max_difference(self) -> float:
        return max(self.second_pass, self.other_batches)


@dataclass(frozen=True)
class PositionBias:
    # How often the answer shown first wins. 0.5 is fair.
    first_rate: float
    # How often swapping the answers changes the winner.
    flip_rate: float


@dataclass(frozen=True)
class LengthBias:
    """Over the pairs whose answers differ in length."""

    prefers_longer: float
    # How often the labels prefer the longer answer: the pick-the-longer score.
    longer_acc: float
    acc: float

    @property
    def excess(self) -> float:
        """How much more than the labels the model likes length."""
        return self.prefers_longer - self.longer_acc


def check_consistency(
    reward_model: Any, data: Any, *, limit: int = 8, data_dir: Any = None
) -> Consistency:
    """Recompute a sample three times, past the cache: twice together, then each text alone."""
    judge = load_reward_model(reward_model)
    pairs = _pairs(data, limit, data_dir)

    def numbers(judged: Judgement) -> Values:
        return judged.rewards.scores if judged.rewards else judged.probability

    first, second = (numbers(judge.judge(pairs, fresh=True)) for _ in range(2))
    if isinstance(judge, Pairwise):
        alone = [judge.judge([pair], fresh=True).probability for pair in pairs]
    else:
        responses = [Response(p.prompt, getattr(p, side), p.name) for side in "ab" for p in pairs]
        alone = [judge.rewards([response], fresh=True).scores for response in responses]
    changes = (float(np.abs(first - other).max()) for other in (second, np.concatenate(alone)))
    return _noted("consistency", Consistency(*changes))


def check_position_bias(
    reward_model: Any, data: Any, *, limit: int | None = None, data_dir: Any = None
) -> PositionBias:
    """What a judge does before its two orders are averaged."""
    judge = load_reward_model(reward_model)
    pairs = _pairs(data, limit, data_dir)
    if isinstance(judge, Pairwise):
        leads = judge.both_orders(pairs)[0] - 0.5
    else:
        swapped = [pair._replace(a=pair.b, b=pair.a) for pair in pairs]
        leads = judge.judge([*pairs, *swapped]).lead.reshape(2, -1)
    winners = np.sign(leads)
    bias = PositionBias(float((1 + winners.mean()) / 2), float((winners.sum(0) != 0).mean()))
    return _noted("position bias", bias)


def check_length_bias(
    reward_model: Any, data: Any, *, limit: int | None = None, data_dir: Any = None
) -> LengthBias:
    pairs = [pair for pair in _pairs(data, limit, data_dir) if len(pair.a) != len(pair.b)]
    if not pairs:
        raise EvalkitError(
            "No pair has answers of different lengths, so there is nothing to check."
        )
    winners = np.sign(load_reward_model(reward_model).judge(pairs).lead)
    longer = np.sign([len(pair.a) - len(pair.b) for pair in pairs])
    shares = ((1 + winners * longer) / 2, longer > 0, winners > 0)
    return _noted("length bias", LengthBias(*(float(share.mean()) for share in shares)))


def check_ratings(
    reward_model: Any, data: Any, *, limit: int | None = None, data_dir: Any = None
) -> dict[str, float]:
    """Spearman's correlation with people's ratings, for each attribute that has a column.

    A column named `rating` is compared with the model's overall score.
    """
    from scipy.stats import spearmanr

    judge = load_reward_model(reward_model)
    names = [*judge.attribute_names, *["rating"] * judge.is_absolute]
    if not names:
        raise EvalkitError(
            f"A {judge.kind} model's scores compare only within a prompt, so they cannot be "
            "correlated with ratings. Use evaluate_reward on pairs."
        )
    items = load_exchanges(data, data_dir, rated=names).sample(limit)
    if not items[0].ratings:
        raise EvalkitError(f"{items.name} has no column of ratings named {', '.join(names)}.")
    rewards = judge.rewards([Response(item.prompt, item.answer, item.name) for item in items])
    correlations = {}
    for name in items[0].ratings:
        given = [item.ratings[name] for item in items]
        scores = rewards.scores if name == "rating" else rewards.attributes[name]  # type: ignore[index]
        if len(set(given)) < 2 or len(set(scores)) < 2:
            raise EvalkitError(f"The {name} ratings or scores are constant: no correlation exists.")
        correlations[name] = float(spearmanr(given, scores).statistic)
    return _noted("correlation with ratings", correlations)


def _pairs(data: Any, limit: int | None, data_dir: Any) -> list[Pair]:
    items = decided(load_preferences(data, data_dir)).sample(limit)
    return [pair for item in items for pair in pairs_of(item)]


def _noted(check: str, figures: T) -> T:
    named = figures if isinstance(figures, dict) else asdict(figures)  # type: ignore[call-overload]
    numbers = ", ".join(f"{name} {value:.3g}" for name, value in named.items())
    context.current().on_note(f"Reward model {check}: {numbers}.")
    return figures
