"""Has a quantised copy drifted from its original? The ceiling is in thresholds.toml."""

import pytest

import evalkit

pytestmark = pytest.mark.needs_reference_model


def test_stays_near_its_reference(model, evalkit_options, gate):
    drift = evalkit.divergence(model, evalkit_options.reference_model, evalkit_options.texts)
    gate(drift.kl)
