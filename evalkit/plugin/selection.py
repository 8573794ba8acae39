"""Which tests are evals, which of them run, and whether what they are to run on exists."""

from collections.abc import Sequence
from pathlib import Path

import pytest

from evalkit.errors import EvalkitError, near
from evalkit.settings import Settings


def uses_fixture(test: pytest.Item | pytest.Metafunc, name: str) -> bool:
    """Whether a test gets evalkit's fixture, not a parameter or another fixture of that name."""
    return f"_evalkit_{name}" in getattr(test, "fixturenames", ())


def evals_among_unit_tests(config: pytest.Config, items: list[pytest.Item]) -> list[pytest.Item]:
    """Those that need a model, if no path was named and there are tests outside their folders."""
    if config.option.file_or_dir not in ([], ["."]):
        return []
    evals = [i for i in items if uses_fixture(i, "model") or uses_fixture(i, "reward_model")]
    folders = {item.path.parent for item in evals}
    return evals if any(folders.isdisjoint(item.path.parents) for item in items) else []


def deselect_marked(config: pytest.Config, items: list[pytest.Item], marker: str) -> bool:
    if marked := [item for item in items if item.get_closest_marker(marker)]:
        deselect(config, items, marked)
    return bool(marked)


def deselect(config: pytest.Config, items: list[pytest.Item], unwanted: list[pytest.Item]) -> None:
    gone = set(unwanted)
    items[:] = [item for item in items if item not in gone]
    config.hook.pytest_deselected(items=unwanted)


def check_prompts(names: Sequence[str]) -> None:
    from evalkit.prompts import open_prompt

    # A file can be a template of another sort, which only its eval can read.
    for name in (name for name in names if not Path(name).is_file()):
        open_prompt(name, Settings())


def check_benchmarks(tests: Sequence[pytest.Item]) -> None:
    """Only for tests like the shipped ones. Another can mean anything by a name."""
    from evalkit.gates.names import BENCHMARKS

    for test in tests:
        if uses_fixture(test, "benchmark_name") and uses_fixture(test, "renderer"):
            name = str(test.callspec.params["benchmark_name"])  # type: ignore[attr-defined]
            is_unknown = name not in BENCHMARKS and name.isidentifier() and not Path(name).exists()
            if is_unknown and (hint := near(name, BENCHMARKS)):
                raise EvalkitError(f"Unknown benchmark {name!r}.{hint}")
