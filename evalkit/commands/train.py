"""`train mcqa` and `train reward`."""

from argparse import Namespace
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

from evalkit.train.settings import Settings


def register(commands: Any) -> None:
    train = commands.add_parser("train", help="train a checkpoint or a reward model")
    recipes = train.add_subparsers(required=True, metavar="RECIPE", dest="recipe")
    mcqa = recipes.add_parser("mcqa", help="teach a model to pick the letter of the right choice")
    reward = recipes.add_parser("reward", help="train a Bradley-Terry model on preference pairs")
    for recipe in (mcqa, reward):
        recipe.add_argument("--model", required=True, help="a Hub id or a checkpoint folder")
        recipe.add_argument("--data", required=True, help="a name, a file or a Hub id")
        recipe.add_argument("--output", required=True, type=Path, help="a run here is resumed")
        for setting in fields(Settings):
            kind = setting.metadata["type"]
            default = "" if setting.default in (None, False) else f" (default: {setting.default})"
            recipe.add_argument(
                f"--{setting.name.replace('_', '-')}",
                default=setting.default,
                help=setting.metadata["help"] + default,
                **{"action": "store_true"} if kind is bool else {"type": kind},
            )
        recipe.set_defaults(run=_train)
    mcqa.add_argument("--prompt", default="type0_letter", help="default: type0_letter")
    mcqa.add_argument("--chat", action="store_true", help="use the model's chat template")
    reward.add_argument(
        "--held-out", type=float, default=0.2, help="share of prompts (default: 0.2)"
    )


def _train(arguments: Namespace) -> None:
    given = vars(arguments)
    settings = Settings(**{setting.name: given[setting.name] for setting in fields(Settings)})
    own = {name: given[name] for name in ("prompt", "chat", "held_out") if name in given}
    recipe = import_module(f"evalkit.train.{arguments.recipe}")
    recipe.train(arguments.model, arguments.data, arguments.output, settings, **own)
