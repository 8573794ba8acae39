import itertools
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import evalkit
from benchmarks.gate_simulations import goes_red, rate
from evalkit import EvalkitError, compare
from tests.outcomes import accuracy, right


def flips(lost, gained, total):
    same = [1] * (total - lost - gained)
    return [0] * lost + [1] * gained + same, [1] * lost + [0] * gained + same


def test_fifteen_lost_and_none_gained_of_a_thousand_fails():
    change = compare(*flips(15, 0, 1000))
    assert (change.passed, bool(change), change.lost, change.gained) == (False, False, 15, 0)
    assert (change.delta, change.p_value) == pytest.approx((-0.015, 0.5**15))
    assert compare(*flips(15, 0, 1000), tolerance=0.02).passed
    assert compare(*flips(15, 0, 1000), alpha=1e-6).passed
    assert compare(*flips(0, 150, 1000)).passed


@pytest.mark.parametrize(
    ("lost", "gained", "p_value", "passed"),
    [(1073, 1001, 0.0595, True), (1297, 1076, 3.1e-6, False), (1658, 1035, 1.1e-33, False)],
)
def test_mcnemars_exact_values(lost, gained, p_value, passed):
    change = compare(*flips(lost, gained, 12_032))
    assert change.p_value == pytest.approx(p_value, rel=0.05, abs=0)
    assert change.p_value == pytest.approx(
        stats.binom.cdf(gained, lost + gained, 0.5), rel=1e-8, abs=0
    )
    assert change.passed == passed


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 0.5, 1]), st.sampled_from([0, 1]), st.integers(0, 6)),
        min_size=1,
        max_size=20,
    )
)
def test_the_clustered_p_value_is_that_of_flipping_every_cluster(rows):
    after, before, clusters = map(np.array, zip(*rows, strict=True))
    totals = np.bincount(clusters, after - before)
    signs = np.array(list(itertools.product([-1, 1], repeat=len(totals))))
    expected = (signs @ totals <= totals.sum()).mean()
    assert compare(after, before, clusters=clusters).p_value == pytest.approx(expected)


def test_one_bad_passage_is_not_twenty_pieces_of_evidence():
    after, before = flips(20, 0, 1000)
    assert not compare(after, before).passed
    assert compare(after, before, clusters=[n // 20 for n in range(1000)]).passed


def test_continuous_values_take_a_paired_t_test():
    random = np.random.default_rng(0)
    before = random.uniform(0.2, 0.8, 300)
    after = before + random.normal(-0.005, 0.02, 300)
    change, expected = compare(after, before), stats.ttest_rel(after, before)
    assert change.p_value == pytest.approx(expected.pvalue / 2)
    assert (change.low, change.high) == pytest.approx(expected.confidence_interval())
    assert not change.passed
    assert compare(before - 1e-6, before).passed


def test_a_large_drop_on_few_items_is_inconclusive_and_says_what_would_settle_it():
    change = compare(*flips(8, 1, 40))
    assert (change.status, change.passed) == ("inconclusive", False)
    assert f"About {change.items_needed} items would settle it." in change.details[1]
    times = -(-change.items_needed // 40)
    assert compare(*flips(8 * times, times, 40 * times)).status == "failed"


def test_the_detectable_drop_is_caught_about_four_times_in_five():
    detectable = compare(*flips(205, 205, 4096)).detectable
    assert 0.72 < rate(partial(goes_red, size=4096, drop=detectable), 500) < 0.86
    assert compare(*flips(0, 0, 200)).detectable == 10 / 200


def test_a_small_drop_everywhere_shows_when_pooled():
    after, before = ([accuracy(side, name).acc for name in "abcdef"] for side in flips(8, 2, 500))
    assert all(map(compare, after, before, strict=True))
    assert compare(evalkit.pool(after), evalkit.pool(before)).status == "failed"


def test_items_are_matched_by_id_not_by_row(checkpoint):
    items = list(evalkit.load_benchmark("starter").sample(30))
    forward, backward = (
        evalkit.evaluate(checkpoint, rows, "cloze") for rows in (items, items[::-1])
    )
    change = compare(forward.gold_probability, backward.gold_probability)
    assert (change.lost, change.gained) == (0, 0)


@pytest.mark.parametrize("part", ["items", "text", "gold", "prompt", "judge"])
def test_a_difference_in_setup_is_named(part):
    with pytest.raises(EvalkitError, match=f"the baseline has .*{part}"):
        compare(accuracy(right(1, 2)).acc, accuracy(right(1, 2), **{part: "other"}).acc)


@pytest.mark.parametrize(
    "sides", [([], []), ([1], [1, 0]), ([float("nan")], [1]), ([45], [50]), (0.4, 0.5)]
)
def test_bad_sequences(sides):
    with pytest.raises(EvalkitError):
        compare(*sides)
