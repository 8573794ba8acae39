"""The built-in kinds of result, and their metrics."""

import re

from evalkit.results.metric import Metric
from evalkit.results.setup import REWARD_MODEL, Kind

ACC = Metric("acc")
GOLD_PROBABILITY = Metric("gold_probability")
MAJORITY = Metric("majority")
MEAN_SCORE = Metric("mean_score", bounds=None)
_REWARDS = "Reward model and win rate"

CHOICES = Kind(
    "choices",
    "Multiple choice",
    (ACC, Metric("acc_norm"), GOLD_PROBABILITY),
    tracked=("acc",),
    grid=("acc", "acc_norm"),
    has_prompts=True,
)
PREFERENCES = Kind(
    "preferences",
    _REWARDS,
    (ACC, Metric("pair_acc"), GOLD_PROBABILITY, Metric("overall", from_all_items=True)),
    subject=REWARD_MODEL,
    tracked=("acc",),
    yardsticks={"pick longer": "longer_acc"},
    texts={"chosen": "Chosen", "rejected": "Rejected", "margin": "The chosen answer's lead"},
)
DUEL = Kind(
    "duel",
    _REWARDS,
    (
        Metric("win_rate"),
        Metric("win_probability"),
        Metric("length_controlled_win_rate", from_all_items=True),
        MEAN_SCORE,
    ),
    tracked=("win_rate",),
    texts={"answer": "Answer", "reference": "Reference", "win_probability": "Chance of winning"},
)
BITS_PER_BYTE = Metric("bits_per_byte", higher_is_better=False, bounds=(0, None), per="bytes")
PERPLEXITY = Metric("perplexity", higher_is_better=False, bounds=None, from_all_items=True)
READING = Kind("perplexity", "Text", (BITS_PER_BYTE, PERPLEXITY), tracked=(BITS_PER_BYTE.name,))
KL = Metric("kl", higher_is_better=False, bounds=(0, None), unit="nats", per="tokens")
AGREEMENT = Metric("top_token_agreement", per="tokens")
DIVERGENCE = Kind(
    "divergence", "Text", (KL, AGREEMENT), tracked=(KL.name,), texts={"remark": "Single tokens' KL"}
)
KINDS = {kind.name: kind for kind in (CHOICES, PREFERENCES, DUEL, READING, DIVERGENCE)}
METRICS = {metric.name: metric for kind in KINDS.values() for metric in kind.metrics}
METRICS[MAJORITY.name] = MAJORITY


def pass_at(k: int) -> Metric:
    return Metric(f"pass_at_{k}")


def built_in_metric(name: str) -> Metric | None:
    return Metric(name) if re.fullmatch(r"pass_at_\d+", name) else METRICS.get(name)


def answers_kind(samples: int, can_vote: bool) -> Kind:
    """Every pass@k is kept, so that any can be gated. A table shows the last."""
    votes = [MAJORITY] if can_vote and samples > 1 else []
    passes = [pass_at(k) for k in range(2, samples + 1)]
    return Kind(
        "answers",
        "Generated answers",
        (ACC, *votes, *passes),
        tracked=("acc",),
        yardsticks={name: name for name in ("wrong", "cut", "unreadable")},
        has_prompts=True,
        hidden=tuple(metric.name for metric in passes[:-1]),
        texts={
            "answer": "Gold",
            "reading": "The grader read",
            "response": "Answer",
            "thinking": "Thinking",
        },
    )


def lm_eval_kind(metrics: tuple[Metric, ...]) -> Kind:
    return Kind(
        "lm_eval",
        "lm-eval's tasks",
        metrics,
        tracked=(metrics[0].name,),
        has_prompts=True,
        texts={"target": "Gold", "reading": "The filters read", "response": "Answer"},
    )


def own_kind(name: str, metrics: tuple[Metric, ...]) -> Kind:
    """For what users measure themselves."""
    return Kind(name, "Own scores", metrics, has_own_name=True)
