"""Accuracy on benchmarks. Floors are in thresholds.toml; --baseline adds the paired tests."""

import pytest

import evalkit


def test_accuracy(model, benchmark_name, renderer, gate):
    result = evalkit.evaluate(model, benchmark_name, prompt=renderer)
    gate(result.acc)


def test_pooled_accuracy(model, benchmark_cases, gate):
    """A drop too small to show on any one benchmark can show on all of them together."""
    scores = [evalkit.evaluate(model, name, prompt).acc for name, prompt in benchmark_cases]
    # Some of lm-eval's tasks have another metric in its place.
    for metric in dict.fromkeys(score.metric for score in scores):
        gate(evalkit.pool(score for score in scores if score.metric == metric))


@pytest.mark.starter_only
def test_generated_answers(model, gate):
    result = evalkit.evaluate_answers(model, "starter_sums", grader="number")
    gate(result.acc)
