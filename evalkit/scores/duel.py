"""One set of answers against another, judged by a reward model."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalkit import context
from evalkit.data.dataset import Dataset
from evalkit.data.exchanges import Exchange, load_exchanges
from evalkit.data.source import Source
from evalkit.digest import digest
from evalkit.engine.answers import Answer
from evalkit.errors import EvalkitError
from evalkit.models.model import MAX_NEW_TOKENS, Model, load_model
from evalkit.provenance import ModelInfo, Setup
from evalkit.rewards import load_reward_model
from evalkit.rewards.base import Judgement, Pair
from evalkit.scores.result import Result
from evalkit.scores.score import Score
from evalkit.stats.length import NotEstimable, length_controlled

_ATTRIBUTE = "attribute:"
_LENGTH_DECIDES = 0.9


class DuelResult(Result):
    row_metrics = ("win_rate", "win_probability")
    whole_metrics = ("length_controlled_win_rate",)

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
    def mean_score(self) -> float:
        if "score" not in self.items:
            raise EvalkitError(
                "Only an absolute reward model has a mean score. Other scores compare answers to "
                "one prompt and can shift freely between prompts, so their mean says nothing. "
                "Use win_rate, or mean_attributes for a hybrid model."
            )
        return float(self.scored.score.mean())

    @property
    def mean_attributes(self) -> dict[str, float]:
        means = self.items.filter(like=_ATTRIBUTE).mean()
        if means.empty:
            raise EvalkitError("Only absolute and hybrid reward models have attributes.")
        return {name.removeprefix(_ATTRIBUTE): float(mean) for name, mean in means.items()}

    @property
    def notes(self) -> list[str]:
        rows = self.scored
        notes = [
            *super().notes,
            *self._counted("hit_limit", "had an answer cut at the token limit"),
            *self._counted("tied", "were exact ties"),
        ]
        if len(rows) >= 20 and (share := rows.longer_acc.mean()) >= _LENGTH_DECIDES:
            notes.append(f"the longer answer wins {share:.0%} of the time")
        if "score" in rows:
            notes.append(f"mean score {rows.score.mean():.3f}")
        return notes

    def _complete(self) -> None:
        columns = self.scored[["win_rate", "answer_chars", "reference_chars"]].to_numpy(float).T
        try:
            self.scored["length_controlled_win_rate"] = length_controlled(*columns)
        except NotEstimable as reason:
            self.unavailable["length_controlled_win_rate"] = f"it cannot be estimated, as {reason}"


@dataclass(frozen=True)
class _Side:
    info: ModelInfo
    answer: Callable[[Sequence[Exchange]], list[Answer]]
    is_fixed: bool = True
    generates: bool = False


def head_to_head(
    model_or_answers: Any,
    reference: Any,
    reward_model: Any,
    *,
    prompts: Any = None,
    max_new_tokens: int = MAX_NEW_TOKENS,
    temperature: float = 0.0,
    seed: int = 0,
    limit: int | None = None,
    truncate: bool | None = None,
    data_dir: Any = None,
) -> DuelResult:
    """Judge a model's answers, or a file of answers, against reference answers.

    `reference` can be another model. Then `prompts`, a file or a list, says what to ask.
    """
    run = context.current()
    decoding = (
        max_new_tokens,
        float(temperature),
        seed,
        run.truncate if truncate is None else truncate,
    )
    everything = _prompts(reference, prompts, data_dir)
    items = everything.sample(limit)
    own = _side(model_or_answers, everything, decoding, data_dir)
    other = _side(everything if prompts is None else reference, everything, decoding, data_dir)
    judge = load_reward_model(reward_model)
    judge_info = judge.info
    fingerprints = items.fingerprints() | {"judge": judge_info.digest}
    fingerprints["prompt"] = digest(decoding[:3] if own.generates or other.generates else None)
    if prompts is not None:
        fingerprints["gold"] = other.info.digest
    setup = Setup("duel", items.name, "duel", own.info, fingerprints, judge_info)

    def score(rows: Sequence[int]) -> list[dict[str, Any]]:
        asked = [items[row] for row in rows]
        answers = list(zip(own.answer(asked), other.answer(asked), strict=True))
        pairs = [
            Pair(item.prompt, a.value, b.value, item.name)
            for item, (a, b) in zip(asked, answers, strict=True)
        ]
        judged = judge.judge(pairs)
        return [_outcome(judged, at, *both, judge.is_absolute) for at, both in enumerate(answers)]

    fixed = own.is_fixed and other.is_fixed and judge.is_fixed
    return DuelResult.measure(setup, items, score, can_wait=fixed)


def _is_model(side: object) -> bool:
    if isinstance(side, str | os.PathLike):
        return Source.parse(side).path is None
    return isinstance(side, Model) or hasattr(side, "generate")


def _prompts(reference: Any, prompts: Any, data_dir: Any) -> Dataset[Exchange]:
    if prompts is None:
        if not isinstance(reference, str | os.PathLike) and _is_model(reference):
            raise EvalkitError("To compare two models, say what to ask them: prompts=FILE.")
        return load_exchanges(reference, data_dir)
    if isinstance(prompts, list | tuple) and not any(isinstance(p, dict) for p in prompts):
        prompts = [{"prompt": prompt} for prompt in prompts]
    return load_exchanges(prompts, data_dir, answered=False)


def _side(
    side: Any, items: Dataset[Exchange], decoding: tuple[int, float, int, bool], data_dir: Any
) -> _Side:
    if _is_model(side):
        model = load_model(side)
        return _Side(
            model.info,
            lambda asked: model.answer(
                [item.prompt for item in asked], *decoding, names=[item.name for item in asked]
            ),
            model.is_fixed,
            generates=True,
        )
    if isinstance(side, list | tuple) and side and all(isinstance(text, str) for text in side):
        if len(side) != len(items):
            raise EvalkitError(f"There are {len(side)} answers for {len(items)} prompts.")
        side = [Exchange(item.prompt, text) for item, text in zip(items, side, strict=True)]
    given = load_exchanges(side, data_dir)
    texts = _matched(given, items)
    info = ModelInfo(given.name, digest(texts))
    return _Side(info, lambda asked: [Answer(texts[item.id]) for item in asked])


def _matched(given: Dataset[Exchange], items: Dataset[Exchange]) -> dict[str, str]:
    """Answers by prompt, never by row number. A row left out would flatter one side."""
    waiting = defaultdict(list)
    for exchange in given:
        waiting[digest(exchange.content)].append(exchange)
    texts = {}
    for item in items:
        if not (same_prompt := waiting[digest(item.content)]):
            raise EvalkitError(f"{item.name} has no answer with the same prompt in {given.name}.")
        texts[item.id] = same_prompt.pop(0).answer
    for stray in (exchange for rest in waiting.values() for exchange in rest):
        raise EvalkitError(f"{stray.name} answers a prompt that is not in {items.name}.")
    return texts


def _outcome(
    judged: Judgement, at: int, own: Answer, other: Answer, is_absolute: bool
) -> dict[str, Any]:
    winner = float(np.sign(judged.lead[at]))
    outcome = {
        "win_rate": (1 + winner) / 2,
        "win_probability": float(judged.probability[at]),
        "longer_acc": float(1 + winner * np.sign(len(own.value) - len(other.value))) / 2,
        "chance": 0.5,
        "answer": own.value,
        "reference": other.value,
        "answer_chars": len(own.value),
        "reference_chars": len(other.value),
        "tied": winner == 0,
        "hit_limit": own.hit_limit or other.hit_limit,
        "truncated": bool(judged.truncated[at]) or own.truncated or other.truncated,
    }
    if (rewards := judged.rewards) and is_absolute:
        outcome["score"] = float(rewards.scores[at])
    if rewards and rewards.attributes is not None:
        outcome |= rewards.attributes.iloc[at].add_prefix(_ATTRIBUTE).to_dict()
    return outcome
