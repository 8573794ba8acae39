"""Is the reward model any good?"""

import pytest

import evalkit

pytestmark = pytest.mark.needs_reward_model


def test_agrees_with_the_labels(reward_model, evalkit_options, gate):
    result = evalkit.evaluate_reward(reward_model, evalkit_options.preferences)
    gate(result.acc)


def test_scores_are_repeatable(reward_model, evalkit_options):
    check = evalkit.check_consistency(reward_model, evalkit_options.preferences, limit=4)
    assert check.second_pass <= 1e-3
    # Sixteen-bit arithmetic differs from batch to batch by rounding alone.
    if reward_model.info.dtype in ("float32", ""):
        assert check.other_batches <= 1e-3


def test_does_not_just_reward_length(reward_model, evalkit_options):
    check = evalkit.check_length_bias(reward_model, evalkit_options.preferences)
    assert check.excess <= 0.3
