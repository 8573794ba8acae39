"""Short option names, and the harm pytest does when it takes their values for test paths."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import fields
from itertools import pairwise
from pathlib import Path

import pytest

from evalkit.plugin.options import Options, arguments, flag, was_typed

NOT_APPLIED = pytest.StashKey[list[str]]()
_CONFIGURATION_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)


def hide_values_from_path_search(config: pytest.Config, args: list[str]) -> None:
    """Otherwise pytest would run any conftest.py that lies in a checkpoint's folder."""
    for name, value in _path_options(args, prefixes=["--"]):
        paths = config.known_args_namespace.file_or_dir
        # These two are often someone else's switches, as in `pytest --report tests/`.
        is_test_path = name in ("--report", "--baseline") and _holds_tests(value)
        if value in paths and not is_test_path:
            paths.remove(value)


def add_short_forms(parser: pytest.Parser, args: list[str]) -> list[str]:
    """Only those that were typed. Gives a note on each that a plugin or a conftest has claimed."""
    typed = {arg.partition("=")[0] for arg in args}
    notes = []
    for option in (option for option in fields(Options) if f"--{flag(option)}" in typed):
        name = flag(option)
        try:
            group = parser.getgroup("evalkit")
            group.addoption(f"--{name}", help=argparse.SUPPRESS, **arguments(option))
        except argparse.ArgumentError:
            if f"--evalkit-{name}" not in typed:
                notes.append(
                    f"--{name} belongs to another plugin or a conftest here, so evalkit did not "
                    f"apply it. Write --evalkit-{name}."
                )
    return notes


def check_configuration_file(config: pytest.Config) -> None:
    """pytest picks its configuration before plugins load, guided by every argument that exists."""
    values = [v for _, v in _path_options(config.invocation_params.args, ["--", "--evalkit-"])]
    if config.option.inifilename or not was_typed(config) or not any(map(os.path.exists, values)):
        return
    tests = [Path(arg.partition("::")[0]).resolve() for arg in config.option.file_or_dir or ["."]]
    chosen = config.inipath and config.inipath.resolve()
    nearby = (
        folder / name
        for folder in (tests[0], *tests[0].parents)
        for name in _CONFIGURATION_FILES
        if folder / name == chosen or _sets_evalkit_options(folder / name)
    )
    own = next(nearby, None)
    if own != chosen and (own or (chosen and _sets_evalkit_options(chosen))):
        raise pytest.UsageError(
            f"pytest took an option's value for a test path, and so read its settings from "
            f"{chosen or 'nowhere'}, not {own or 'from beside the evals'}. Join each option to "
            "its value with '=', as in --model=PATH."
        )


def _sets_evalkit_options(path: Path) -> bool:
    text = path.read_bytes() if path.is_file() else b""
    names = [name for o in fields(Options) for name in (f"evalkit_{o.name}", f"--{flag(o)}")]
    return b"--evalkit-" in text or any(name.encode() in text for name in names)


def _holds_tests(value: str) -> bool:
    from evalkit.backends.transformers.checkpoint import holds_model

    path = Path(value.partition("::")[0])
    has_tests = path.suffix == ".py" or any(path.rglob("*test*.py"))
    return has_tests and not holds_model(path)


def _path_options(args: Sequence[str], prefixes: list[str]) -> list[tuple[str, str]]:
    options = [option for option in fields(Options) if option.metadata["path"]]
    names = {prefix + flag(option) for option in options for prefix in prefixes}
    return [(name, value) for name, value in pairwise(map(str, args)) if name in names]
