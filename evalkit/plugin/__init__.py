"""The pytest entry point. It loads in every pytest run, so it imports nothing heavy."""

from collections.abc import Generator

import pytest

from evalkit.plugin import aliases, fixtures, options
from evalkit.plugin.earlier_report import SEEN_TO, set_aside_early
from evalkit.plugin.recorder import RECORDER, Recorder
from evalkit.plugin.reporter import Reporter
from evalkit.plugin.session import SESSION, Session


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.register(parser)
    # Now, so that the fixtures of conftests and of later plugins override them.
    pluginmanager.register(fixtures, "evalkit-fixtures")


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    set_aside_early(early_config, args)
    aliases.hide_values_from_path_search(early_config, args)
    try:
        yield
    finally:
        early_config.stash[aliases.NOT_APPLIED] = aliases.add_short_forms(parser, args)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "needs_reward_model: deselect this eval unless --reward-model is given"
    )
    config.addinivalue_line("markers", "starter_only: deselect this eval if --benchmarks is given")
    config.addinivalue_line(
        "markers", "needs_reference_model: deselect this eval unless --reference-model is given"
    )
    aliases.check_configuration_file(config)
    session = config.stash[SESSION] = Session(config)
    recorder = config.stash[RECORDER] = Recorder(session)
    config.pluginmanager.register(session, "evalkit-session")
    config.pluginmanager.register(recorder, "evalkit-recorder")
    # Under xdist, workers record and the controller reports.
    config.stash[SEEN_TO] = session.is_worker
    if not session.is_worker:
        config.pluginmanager.register(Reporter(session), "evalkit-reporter")
