"""A user's own numbers, in any direction, bounds and unit."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import evalkit
from evalkit import EvalkitError, compare, record
from evalkit.gates.criteria import Criteria
from evalkit.gates.gate import check


def cost(values, name="kl", **options):
    return record(name, values, higher_is_better=False, bounds=(0, None), **options)


def test_a_kl_that_rises_fails_in_its_own_unit():
    before = np.random.default_rng(0).uniform(2, 2.4, 50)
    change = compare(cost(before + 3, unit="nats"), cost(before, unit="nats"))
    assert (change.status, change.lost, change.gained) == ("failed", 50, 0)
    assert (change.delta, change.low, change.high) == pytest.approx((3, 3, 3), abs=0.4)
    assert change.headline.startswith("worsened by 3 nats")
    assert compare(cost(before), cost(before)).headline.startswith("did not move (")
    assert compare(cost(before), cost(before + 3)).passed
    assert not compare(before + 3, before, higher_is_better=False, bounds=None).passed


@settings(max_examples=30)
@given(st.integers(-12, 12), st.sampled_from([0.9, 1, 1.0005, 1.02, 1.5]), st.integers(0, 99))
def test_no_verdict_depends_on_the_unit_or_the_sign(power, factor, seed):
    random = np.random.default_rng(seed)
    before = random.lognormal(0, 0.5, 40)
    after = before * factor * random.lognormal(0, 0.01, 40)
    plain = compare(cost(after), cost(before))
    scaled = compare(*(cost(side * 10.0**power) for side in (after, before)))
    negated = compare(*(record("x", -side, bounds=None) for side in (after, before)))
    assert plain.status == scaled.status == negated.status
    assert scaled.delta == pytest.approx(plain.delta * 10.0**power)
    assert (negated.low, negated.lost) == pytest.approx((-plain.high, plain.lost))


def test_wide_bounds_do_not_widen_the_tolerance_and_a_keyword_is_in_the_unit():
    after, before = (
        record("ms", np.arange(20.0, 40) + shift, higher_is_better=False, bounds=(0, 60_000))
        for shift in (5, 0)
    )
    assert compare(after, before).status == "failed"
    assert compare(after, before, tolerance=6).passed


def test_a_ratio_is_of_sums_in_its_value_its_categories_and_its_pool():
    speed = record("speed", [10, 90, 4], per=[1, 3, 4], categories=["a", "a", "b"], bounds=None)
    assert float(speed) == 104 / 8
    assert speed.result.by_category.value.to_dict() == {"a": 25, "b": 1}
    assert float(evalkit.pool([speed, record("more", [6], per=[2], bounds=None)])) == 11


def test_a_ratios_interval_and_its_paired_test_hold_their_rates():
    random = np.random.default_rng(0)

    def errors_a_word(words):
        return record("wer", random.binomial(words, 0.2), per=words, higher_is_better=False)

    covered, alarms = [], []
    for _ in range(300):
        after, before = (errors_a_word(random.integers(0, 200, 60)) for _ in range(2))
        covered.append(after.interval.low < 0.2 < after.interval.high)
        alarms.append(compare(after, before).p_value < 0.05)
    assert 0.91 < np.mean(covered) < 0.98
    assert 0.02 < np.mean(alarms) < 0.09


def test_an_unbounded_interval_is_students():
    values = [3.0, -40, 12, 250, 8]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert record("x", values, bounds=None).interval == pytest.approx(expected)


def test_items_are_matched_by_id_from_a_list_a_mapping_or_a_series():
    before = record("x", [1, 0, 0], ids=[7, 8, 9])
    for values in ({9: 0, 7: True, 8: np.False_}, pd.Series([0, 0, 1], index=[9.0, 8.0, 7.0])):
        change = compare(record("x", values), before)
        assert (change.lost, change.gained) == (0, 0)


def test_series_line_up_by_their_index():
    values, per = pd.Series({"a": 100, "b": 900}), pd.Series({"b": 9, "a": 1})
    for ids in (None, ["b", "a"]):
        rows = record("x", values, ids=ids, per=per, bounds=None).items.set_index("id")
        assert rows.loc["a", ["value", "per"]].tolist() == [100, 1]
    table = pd.DataFrame({"text": list("abcd"), "id": [3, 2, 1, 0], "ok": [1, 1, 0, 0]})
    for labels in ({}, {"texts": "text"}, {"ids": "id"}):
        sides = (
            record("x", rows.ok, **{argument: rows[name] for argument, name in labels.items()})
            for rows in (table, table.sort_values("ok"))
        )
        assert compare(*sides).lost == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ids": ["a", "c"]}, "different items"),
        ({"texts": ["one", "2"]}, "items whose text differs"),
        ({"version": "2"}, "a different version"),
        ({"higher_is_better": False}, "where lower is better"),
        ({"unit": "s"}, "a mean in s"),
        ({"per": [1, 1]}, "it is a ratio"),
    ],
)
def test_scores_that_mean_different_things_do_not_compare(options, message):
    same = {"ids": ["a", "b"], "texts": ["one", "two"]}
    with pytest.raises(EvalkitError, match=message):
        compare(record("x", [1, 0], **same | options), record("x", [1, 0], **same))


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([], {}, "no values"),
        (0.5, {}, "must be a list"),
        ({0.5, 1}, {}, "not a set"),
        ([1, None], {}, "item 2 has the value None"),
        ([1, float("nan")], {"ids": ["a", "b"]}, "item b has the value nan"),
        (["1"], {}, "not a finite number"),
        (np.array([1], "timedelta64[ns]"), {}, "not a finite number"),
        (pd.Series({"a": 1}), {"per": pd.Series({"b": 1})}, "another index"),
        ([[1, 0]], {}, "not a finite number"),
        ([45], {}, "outside its bounds of 0 to 1"),
        ([1, 0], {"ids": ["a"]}, "2 values and 1 ids"),
        ([1, 0], {"ids": ["a", "a"]}, "2 items have the id 'a'"),
        ([1, 0], {"ids": ["a", None]}, "item 2 has no id"),
        ({"a": 1}, {"ids": ["b"]}, "not the items' ids"),
        ([1], {"per": [-1]}, "cannot be negative"),
        ([0], {"per": [0]}, "add up to zero"),
        ([1], {"bounds": (1, 0)}, "bounds is"),
        ([1], {"higher_is_better": "no"}, "True or False"),
    ],
)
def test_bad_numbers_are_errors(values, options, message):
    with pytest.raises(EvalkitError, match=message):
        record("x", values, **options)


def test_a_ceiling_names_the_worst_items():
    latency = cost([1, 9, 2], "latency", unit="s", ids=["a", "b", "c"])
    assert check(latency, Criteria(ceiling=4)).status == "passed"
    assert check(latency, Criteria(floor=5, ceiling=6)).status == "failed"
    first, worst, *_ = check(latency, Criteria(ceiling=3.9)).explanation
    assert first.startswith("latency is 4 s (95% interval 0 s to ")
    assert (first.endswith("above its ceiling of 3.9 s"), worst) == (True, "Worst: b (9 s)")


def test_a_limit_that_could_stop_no_worse_model_is_an_error():
    with pytest.raises(EvalkitError, match="Give it a ceiling"):
        check(cost([5]), Criteria(floor=2))
    with pytest.raises(EvalkitError, match="higher_is_better=False"):
        check(record("errors", [0, 1]), Criteria(ceiling=0.9))
    with pytest.raises(EvalkitError, match="is not a finite number"):
        check(cost([5]), Criteria(ceiling=float("nan")))


@pytest.mark.parametrize("combine", [evalkit.pool, evalkit.overall])
def test_a_cost_is_not_averaged_with_a_rate(combine):
    with pytest.raises(EvalkitError, match="direction"):
        combine([record("solved", [1]), cost([3])])


def test_a_duels_mean_score_is_gated():
    judge = evalkit.load_reward_model(lambda prompt, response: float(response), "absolute")
    references = {str(n): "0" for n in range(30)}
    after, before = (
        evalkit.head_to_head([str(n + shift) for n in range(30)], references, judge).mean_score
        for shift in (10, 12)
    )
    assert check(after, Criteria(floor=24.5)).status == "passed"
    assert check(after, Criteria(), [before]).explanation[0].split()[1:4] == [
        "mean_score",
        "dropped",
        "2",
    ]
