"""Every option, declared once: `--evalkit-NAME`, `evalkit_NAME` in the ini file, and `--NAME`."""

import argparse
import re
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Self

import pytest

from evalkit.backends.served.address import is_url, with_settings
from evalkit.errors import EvalkitError
from evalkit.text import without_password

# Set by evalkit itself, on the pass that scores a baseline checkpoint.
RECORD_BASELINE = "--evalkit-record-baseline"


def _option(default: Any, help: str, path: bool = False, least: float | None = None) -> Any:
    return field(default=default, metadata={"help": help, "path": path, "least": least})


@dataclass(frozen=True, repr=False)
class Options:
    model: str | None = _option(None, "Hub id, checkpoint or adapter folder, or server URL", True)
    served_name: str | None = _option(None, "which of the server's models, if it has several")
    served_revision: str | None = _option(None, "names the server's weights, for the cache")
    benchmarks: tuple[str, ...] = _option((), "names, 'all', files or Hub ids, by commas", True)
    prompts: tuple[str, ...] = _option((), "prompt names or Jinja files, by commas", True)
    limit: int | None = _option(None, "a seeded sample of N items over all categories", least=1)
    shots: int = _option(0, "solved examples before each question", least=0)
    chat: bool = _option(False, "put questions through the model's chat template")
    system: str | None = _option(None, "a system prompt")
    thinking: bool = _option(False, "let the model think before a generated answer")
    samples: int = _option(1, "generated answers for each item", least=1)
    temperature: float | None = _option(None, "default: 0, or 0.7 for several samples", least=0.0)
    top_p: float = _option(1.0, "sample from this share of the probability", least=0.0)
    truncate: bool = _option(False, "cut and count what exceeds the model's window")
    data_dir: str | None = _option(None, "read Hub data sets from DIR/<org>/<name>", True)
    device: str | None = _option(None, "default: the GPU if there is one, else the CPU")
    dtype: str | None = _option(None, "default: the checkpoint's on a GPU, float32 on a CPU")
    trust_remote_code: bool = _option(False, "run code that comes with a checkpoint")
    replicas: int = _option(0, "spread scoring over N copies of the model, with Ray", least=0)
    no_score_cache: bool = _option(False, "neither read nor write the score cache")
    thresholds: str | None = _option(None, "default: thresholds.toml beside the evals", True)
    baseline: str | None = _option(None, "a results file, a baseline or a checkpoint", True)
    measure: bool = _option(False, "pass even if no score has a floor or a baseline")
    early_stop: bool = _option(False, "stop scoring a benchmark once its verdict is settled")
    report: str | None = _option(None, "write results.json, report.md and report.html here", True)
    reference_model: str | None = _option(None, "the original, for the divergence eval", True)
    texts: str = _option("starter_text", "what the divergence eval reads", True)
    reward_model: str | None = _option(None, "as --model, or package.module:function", True)
    reward_kind: str | None = _option(None, "bradley_terry, pairwise, absolute, hybrid, ...")
    reward_reference: str | None = _option(None, "the reference of an implicit reward", True)
    reward_template: str | None = _option(None, "general, rlhflow or a Jinja file", True)
    reward_attributes: tuple[str, ...] = _option((), "the head's outputs: name[=weight],...")
    reward_version: str | None = _option(None, "stands in for a reward function's fingerprint")
    preferences: str = _option("starter_pairs", "preference data for the reward evals", True)
    max_new_tokens: int = _option(512, "the longest generated answer", least=1)
    references: str = _option("starter_answers", "answers or a model, for the win rate", True)
    duel_prompts: str = _option("starter_answers", "what to ask, if that is a model", True)

    @classmethod
    def of(cls, config: pytest.Config) -> Self:
        values = {option.name: _value(config, option) for option in fields(cls)}
        options = cls(**{name: value for name, value in values.items() if value is not None})
        return options.with_served_settings()

    def __repr__(self) -> str:
        """A traceback shows it."""
        return without_password(f"Options({vars(self)})")

    def with_served_settings(self) -> Self:
        """They go into the URL, and so to no other model, such as the baseline."""
        if not (self.served_name or self.served_revision):
            return self
        for name in ("model", "reward_model"):
            if is_url(url := getattr(self, name)):
                try:
                    named = with_settings(url, name=self.served_name, revision=self.served_revision)
                except EvalkitError as error:
                    raise pytest.UsageError(str(error)) from None
                return replace(self, **{name: named})  # type: ignore[arg-type]
        raise pytest.UsageError("--served-name and --served-revision need a --model that is a URL.")


def flag(option: Field[Any]) -> str:
    return option.name.replace("_", "-")


def arguments(option: Field[Any]) -> dict[str, Any]:
    is_switch = option.default is False
    kind = {"action": "store_true"} if is_switch else {"metavar": option.name.upper()}
    return {"dest": f"evalkit_{option.name}", "default": None, **kind}


def register(parser: pytest.Parser) -> None:
    group = parser.getgroup("evalkit", "evalkit (--NAME works too, unless another plugin owns it)")
    for option in fields(Options):
        help = option.metadata["help"]
        group.addoption(f"--evalkit-{flag(option)}", help=help, **arguments(option))
        kind: Any = {bool: "bool", tuple: "args"}.get(type(option.default), "string")
        kind = {int: "int", float: "float"}.get(type(option.metadata["least"]), kind)
        parser.addini(f"evalkit_{option.name}", help, type=kind, default=None)
    group.addoption(RECORD_BASELINE, help=argparse.SUPPRESS)


def was_typed(config: pytest.Config, *names: str) -> bool:
    """Whether one of these options, or any at all, is on the command line."""
    names = names or tuple(option.name for option in fields(Options))
    return any(config.getoption(f"evalkit_{name}") is not None for name in names)


def given(config: pytest.Config, name: str) -> Any:
    """An option's value, or None where it is left to its default."""
    return _value(config, next(option for option in fields(Options) if option.name == name))


def _value(config: pytest.Config, option: Field[Any]) -> Any:
    typed = config.getoption(f"evalkit_{option.name}")
    try:
        value = config.getini(f"evalkit_{option.name}") if typed is None else typed
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"evalkit_{option.name}: {error}") from error
    if value is None or isinstance(value, bool):
        return value
    is_list = option.default == ()
    value = ",".join(value) if isinstance(value, list) else str(value)
    parts = [part.strip() for part in (value.split(",") if is_list else [value]) if part.strip()]
    if not parts:
        # An unset shell variable must not quietly switch a gate off.
        raise pytest.UsageError(f"--{flag(option)} is empty. Give it a value, or leave it out.")
    if isinstance(least := option.metadata["least"], float):
        if not re.fullmatch(r"\d+\.?\d*|\.\d+", value):
            raise pytest.UsageError(f"--{flag(option)} takes a number from {least:g} up.")
        return float(value)
    if least is not None:
        if not value.isdecimal() or int(value) < least:
            raise pytest.UsageError(f"--{flag(option)} takes a whole number from {least} up.")
        return int(value)
    if typed is None and option.metadata["path"] and config.inipath:
        folder = config.inipath.parent
        parts = [
            str(folder / part)
            if option.name == "report" or (folder / part.split(":")[0]).exists()
            else part
            for part in parts
        ]
    return tuple(dict.fromkeys(parts)) if is_list else parts[0]
