import math
import statistics
from types import SimpleNamespace

import numpy as np
import pytest

import evalkit
from evalkit import EvalkitError, Item
from evalkit.stats.intervals import fraction_interval
from tests import tiny
from tests.outcomes import accuracy


def scripted(rule):
    """A model that gives each continuation the log-likelihood that `rule` says."""
    return SimpleNamespace(loglikelihood=lambda pairs: [rule(text) for _, text in pairs])


@pytest.mark.parametrize("sums", [{"é": -2, "ab": -3}, {"5": -2, "100": -5}])
def test_acc_norm_counts_characters_without_the_space(sums):
    result = evalkit.evaluate(
        scripted(lambda text: sums[text[1:]]), [Item("q", list(sums), 1)], "cloze"
    )
    assert (result.acc, result.acc_norm) == (0, 1)


def test_the_pick_and_the_gold_probability_follow_the_forward_pass(checkpoint):
    items = evalkit.load_benchmark("starter").sample(6)
    built = tiny.model()
    for item, row in zip(
        items, evalkit.evaluate(checkpoint, items).items.itertuples(), strict=True
    ):
        context, choices = evalkit.load_prompt("type0")(item)
        sums = [tiny.text_log_likelihood(built, context, choice) for choice in choices]
        assert row.loglikelihoods == pytest.approx(sums, abs=1e-3)
        assert row.acc == (np.argmax(sums) == item.answer)
        gold = 1 / sum(math.exp(other - sums[item.answer]) for other in sums)
        assert row.gold_probability == pytest.approx(gold, abs=1e-3)


def test_one_letter_and_chance_are_said_and_rotation_exposes_them():
    always_a = scripted(lambda text: -1 - (text != " A"))
    result = evalkit.evaluate(always_a, "starter", "type0_letter")
    assert result.notes == [
        "acc is not shown to be better than chance",
        "the model picks A 100% of the time",
    ]
    gold_first = [Item(f"q{n}", list("wxyz"), 0) for n in range(8)]
    assert evalkit.evaluate(always_a, gold_first, "type0_letter").acc == 1
    assert evalkit.evaluate(always_a, gold_first, "type0_letter", rotate=True).acc == 0.25


def test_a_score_is_used_like_a_float():
    items = [Item(f"q{n}", ["x", "y"], n // 3, category="ab"[n % 2]) for n in range(4)]
    result = evalkit.evaluate(scripted(lambda text: -1 - (text != " x")), items, "cloze")
    acc = result.acc
    assert (float(acc), f"{acc:.0%}", round(acc, 1), 1 - acc, acc - acc) == (
        0.75,
        "75%",
        0.8,
        0.25,
        0,
    )
    assert 0.7 < acc <= 0.75
    assert acc == pytest.approx(0.7501, abs=1e-3)
    assert np.mean([acc, acc]) == statistics.fmean([acc, acc]) == sum([acc]) == 0.75
    assert (acc.n, acc.chance, len(acc.items)) == (4, 0.5, 4)
    assert acc.interval == pytest.approx((0.3006, 0.9544), abs=1e-4)
    assert result.by_category.acc.to_dict() == {"a": 1, "b": 0.5}


def test_repeating_rows_inside_a_cluster_does_not_narrow_the_interval():
    values = np.array([1.0, 0.0] * 25)
    alone = fraction_interval(values, np.arange(50))
    repeated = fraction_interval(values.repeat(4), np.arange(50).repeat(4))
    assert repeated == pytest.approx(alone, abs=0.003)


def test_overall_is_the_unweighted_mean():
    scores = [66.28, 84.22, 38.84, 25.03, 43.51, 52.17, 16.45, 53.17, 44.45]
    assert round(evalkit.overall(scores), 2) == 47.12


def test_overall_averages_the_prompts_of_a_benchmark_first():
    scores = [
        accuracy([value], name).acc for name, value in (("a", 1), ("a", 1), ("a", 0), ("b", 0))
    ]
    assert evalkit.overall(scores) == pytest.approx((2 / 3 + 0) / 2)


def test_nothing_to_score_and_no_chat_template_are_errors(checkpoint):
    with pytest.raises(EvalkitError, match="no items"):
        evalkit.evaluate(checkpoint, [])
    with pytest.raises(EvalkitError, match="at least 1"):
        evalkit.evaluate(checkpoint, "starter", limit=0)
    base = evalkit.load_model(tiny.model(), tokenizer=tiny.tokenizer(chat=None))
    with pytest.raises(EvalkitError, match="no chat template"):
        evalkit.evaluate(base, "starter", chat=True)
