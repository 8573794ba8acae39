"""The options that `pytest evals/` would have here, for the commands."""

from pathlib import Path

import pytest

from evalkit.errors import EvalkitError
from evalkit.plugin.options import Options, given


def configured() -> tuple[Options, int | None]:
    """With `shots`, or None where that is left to its default."""
    found = []

    class Reader:
        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_main(self, config: pytest.Config) -> int:
            found.append((Options.of(config), given(config, "shots")))
            return 0

    folder = ["evals"] if Path("evals").is_dir() else []
    pytest.main(["--collect-only", "--capture=no", "--assert=plain", *folder], [Reader()])
    if not found:
        raise EvalkitError("pytest could not read this project's settings.")
    return found[0]
