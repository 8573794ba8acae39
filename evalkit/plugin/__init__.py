"""The pytest entry point. It loads in every pytest run, so it imports nothing heavy."""

from collections.abc import Generator

import pytest

from evalkit.plugin import aliases, options
from evalkit.plugin.fixtures import (
    benchmark_name,
    benchmark_names,
    evalkit_options,
    gate,
    model,
    pytest_generate_tests,
    renderer,
    renderers,
    reward_model,
)
from evalkit.plugin.recorder import Recorder
from evalkit.plugin.reporter import Reporter
from evalkit.plugin.session import SESSION, Session

__all__ = [
    "benchmark_name",
    "benchmark_names",
    "evalkit_options",
    "gate",
    "model",
    "pytest_generate_tests",
    "renderer",
    "renderers",
    "reward_model",
]


def pytest_addoption(parser: pytest.Parser) -> None:
    options.register(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    aliases.hide_values_from_path_search(early_config, args)
    try:
        yield
    finally:
        aliases.add_short_forms(parser, args)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "needs_reward_model: deselect this eval unless --reward-model is given"
    )
    aliases.check_configuration_file(config)
    session = config.stash[SESSION] = Session(config)
    config.pluginmanager.register(session, "evalkit-session")
    config.pluginmanager.register(Recorder(session), "evalkit-recorder")
    # Under xdist, workers record and the controller reports.
    if not session.is_worker:
        config.pluginmanager.register(Reporter(session), "evalkit-reporter")
