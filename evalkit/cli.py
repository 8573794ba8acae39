"""The `evalkit` command."""

import argparse
import io
import sys
from collections.abc import Sequence

from evalkit.commands import project, results, train
from evalkit.errors import EvalkitError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="evalkit", description="Run the evals themselves with: pytest evals/ --model X"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (project, results, train):
        module.register(commands)
    words = list(sys.argv[1:] if argv is None else argv)
    cut = words.index("--") if words[:1] == ["track"] and "--" in words else len(words)
    arguments = parser.parse_args(words[:cut], argparse.Namespace(pytest_args=words[cut + 1 :]))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return arguments.run(arguments) or 0
    except (EvalkitError, OSError) as error:
        print(f"evalkit: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("evalkit: interrupted. Run the command again to resume.", file=sys.stderr)
        return 130
