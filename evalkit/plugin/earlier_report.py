"""Setting the last run's report aside before anything can stop this one.

A mistyped option ends pytest before any plugin is configured, so this reads the arguments itself.
"""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import pytest

from evalkit.errors import EvalkitError
from evalkit.plugin.options import Options, flag
from evalkit.runs.folder import RESULTS_FILE, check_ours, own_files, set_aside, would_replace
from evalkit.settings import find_upwards

# Whether the run has written its own report, or ran no eval.
SEEN_TO = pytest.StashKey[bool]()
_NOT_A_RUN = {"-h", "--help", "--version", "--co", "--collect-only", "--fixtures", "--markers"}


def set_aside_early(config: pytest.Config, args: Sequence[str]) -> None:
    """Only evalkit's own files are touched, so `--report` may well be another plugin's."""
    words = list(map(str, args))
    typed = {word.partition("=")[0].replace("--evalkit-", "--") for word in words}
    report, baseline = (_path(config, words, name) for name in ("report", "baseline"))
    if not report or typed & _NOT_A_RUN:
        return
    has_own_option = bool(typed & {f"--{flag(option)}" for option in fields(Options)})
    if not ((report / RESULTS_FILE).is_file() and (has_own_option or _names_evals(config, words))):
        return

    def unless_seen_to() -> None:
        # A fault here is told later, once the option is known to be ours.
        with suppress(EvalkitError):
            if not config.stash.get(SEEN_TO, False):
                make_way(report, baseline)

    if has_own_option or config.getini("evalkit_model") or _paths(words) not in ([], [Path()]):
        unless_seen_to()
    else:
        # A bare run may turn out to leave the evals out.
        config.add_cleanup(unless_seen_to)


def make_way(report: Path, baseline: Path | None) -> None:
    check_ours(own_files(report))
    if baseline and would_replace(report, baseline):
        raise EvalkitError(
            f"--report {report} would replace its own --baseline. Report to another folder, or "
            "promote that run and compare with the baseline file."
        )
    set_aside(report)


def _names_evals(config: pytest.Config, words: list[str]) -> bool:
    """A run of unit tests leaves the ini file's report alone."""
    by_default = [config.rootpath / path for path in config.getini("testpaths")] or [Path()]
    return any(
        "evals" in path.parts
        or (path / "evals").is_dir()
        or find_upwards(path.absolute(), "thresholds.toml")
        for path in _paths(words) or by_default
    )


def _paths(words: list[str]) -> list[Path]:
    named = [Path(word.partition("::")[0]) for word in words if not word.startswith("-")]
    return [path for path in named if path.exists()]


def _path(config: pytest.Config, words: list[str], name: str) -> Path | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(f"--{name}", f"--evalkit-{name}", dest="path", nargs="?")
    if typed := parser.parse_known_args(words)[0].path:
        return Path(typed)
    with suppress(TypeError, ValueError):
        if config.inipath and (written := config.getini(f"evalkit_{name}")):
            return config.inipath.parent / written
    return None
