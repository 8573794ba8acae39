"""Is this checkpoint better than the reference answers?"""

import pytest

import evalkit

pytestmark = pytest.mark.needs_reward_model


def test_win_rate(model, reward_model, evalkit_options, gate):
    # Enough for the starter prompts. Raise it for longer answers: the summary counts those cut.
    duel = evalkit.head_to_head(model, evalkit_options.references, reward_model, max_new_tokens=128)
    gate(duel.win_rate)
