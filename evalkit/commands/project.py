"""`init`, `list` and `cache`."""

import json
import sqlite3
from argparse import Namespace
from pathlib import Path
from typing import Any

from evalkit.commands import show
from evalkit.errors import EvalkitError
from evalkit.settings import Settings
from evalkit.text import printable


def register(commands: Any) -> None:
    init = commands.add_parser("init", help="write evals/ and fixtures/, overwriting nothing")
    init.add_argument("folder", nargs="?", type=Path, default=Path())
    init.set_defaults(run=_init)

    commands.add_parser("list", help="list the benchmarks and prompts").set_defaults(run=_list)

    show.register(commands)

    cache = commands.add_parser("cache", help="inspect or clear the score cache")
    cache.add_argument("action", nargs="?", choices=["info", "clear"], default="info")
    cache.set_defaults(run=_cache)


def _init(arguments: Namespace) -> None:
    from evalkit.data.source import bundled

    for name in ("evals", "fixtures"):
        (arguments.folder / name).mkdir(parents=True, exist_ok=True)
        for source in sorted(filter(Path.is_file, bundled(name).iterdir())):
            target = arguments.folder / name / source.name
            try:
                with target.open("xb") as file:
                    file.write(source.read_bytes())
                print(f"wrote {target}")
            except FileExistsError:
                print(f"kept  {target}")
    print(
        f"\nNext: pytest {arguments.folder / 'evals'} --model HuggingFaceTB/SmolLM2-135M-Instruct"
    )


def _list(arguments: Namespace) -> None:
    from evalkit.data.items import Item
    from evalkit.data.preferences import PUBLIC_PREFERENCES
    from evalkit.data.problem import REASONING
    from evalkit.data.public import PUBLIC
    from evalkit.data.public_problems import PUBLIC_PROBLEMS
    from evalkit.prompts import PROMPTS, open_prompt

    bundled = "in fixtures/, model-written and model-labelled"
    example = Item("?", ["other", "text"], 0)
    sections = {
        "Benchmarks (--benchmarks)": {"starter": bundled}
        | {n: p.hub_id for n, p in PUBLIC.items()},
        "Generated answers (--benchmarks)": {"starter_sums": bundled}
        | {name: public.hub_id for name, public in PUBLIC_PROBLEMS.items()},
        "Prompts (--prompts)": {
            name: f"scores {json.dumps(open_prompt(name, Settings())(example).continuations[1])}"
            for name in PROMPTS
        }
        | {REASONING.name: "generates reasoning, and then a letter"},
        "Preference data (--preferences)": {"starter_pairs": bundled}
        | {name: hub_id for name, (hub_id, _) in PUBLIC_PREFERENCES.items()},
    }
    for title, entries in sections.items():
        print(title, *(f"  {name:15}{about}" for name, about in entries.items()), "", sep="\n")
    print("With the lm-eval extra, --benchmarks also takes lm_eval:TASK.")
    print("A file of your own works in each place. To see an item: evalkit show starter")


def _cache(arguments: Namespace) -> None:
    from evalkit.backends import store

    path = store.cache_path()
    if arguments.action == "clear":
        store.clear(path)
    if not path.exists():
        print(f"{path}: empty")
        return
    print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")
    try:
        for model, count in store.answers_by_model(path):
            print(f"{count:>12,} entries  {printable(model)}")
    except sqlite3.Error as error:
        raise EvalkitError(
            f"The cache is unusable ({error}). Run `evalkit cache clear`."
        ) from error
