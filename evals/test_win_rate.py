"""Is this checkpoint better than --references: answers, or another model?"""

import pytest

import evalkit

pytestmark = pytest.mark.needs_reward_model


def test_win_rate(model, reward_model, evalkit_options, gate):
    duel = evalkit.head_to_head(
        model,
        evalkit_options.references,
        reward_model,
        max_new_tokens=evalkit_options.max_new_tokens,
    )
    gate(duel.win_rate)
