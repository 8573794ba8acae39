"""Multiple-choice accuracy. Floors are in thresholds.toml; --baseline adds the paired tests."""

import evalkit


def test_accuracy(model, benchmark_name, renderer, gate):
    result = evalkit.evaluate(model, benchmark_name, prompt=renderer)
    gate(result.acc)


def test_pooled_accuracy(model, benchmark_names, renderers, gate):
    """A drop too small to show on any one benchmark can show on all of them together."""
    results = [
        evalkit.evaluate(model, name, prompt=renderer)
        for name in benchmark_names
        for renderer in renderers
    ]
    gate(evalkit.pool(result.acc for result in results))
