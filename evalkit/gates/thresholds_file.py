"""Reading `thresholds.toml`. No key is ever ignored."""

import tomllib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from evalkit.backends.transformers.checkpoint import BASE
from evalkit.errors import EvalkitError, unknown
from evalkit.gates.limits import ANY, Limit, PromptKey, Side
from evalkit.gates.names import BENCHMARKS, Names
from evalkit.gates.thresholds import Thresholds
from evalkit.results.metric import Metric
from evalkit.stats.paired import Rule
from evalkit.tasks.kinds import built_in_metric

_SECTIONS: dict[str, Side] = {"floors": "floor", "ceilings": "ceiling", "max_drop": "max_drop"}
_REGRESSION = ("alpha", "tolerance", "large_drop", "max_drop")
_FRACTION, _NUMBER = Metric("fraction"), Metric("number", bounds=None)


def read_thresholds(
    path: Path, selected: Collection[str] = (), eval_folders: Sequence[Path] = ()
) -> Thresholds:
    """`selected` are the benchmarks and prompts on the command line, which are known too."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return _parse(document, Names(path.absolute().parent, selected, eval_folders))
    except (OSError, ValueError, EvalkitError) as error:
        raise EvalkitError(f"{path}: {error}") from error


def _parse(document: dict[str, object], names: Names) -> Thresholds:
    _table(document, "section", ["required", *_SECTIONS, "models", "regression"])
    limits = list(_limits(ANY, document, names))
    for model, section in _table(document.get("models", {}), "[models]").items():
        if BASE in model:
            adapter = model.partition(BASE)[0]
            raise EvalkitError(f'An adapter has floors by its own name: [models."{adapter}"].')
        limits += _limits(model, _table(section, f'key in [models."{model}"]', _SECTIONS), names)
    if not isinstance(required := document.get("required", False), bool):
        raise EvalkitError("required must be true or false.")
    return Thresholds(_rule(document.get("regression", {})), tuple(limits), required, names)


def _rule(section: object) -> Rule:
    given = _table(section, "key in [regression]", _REGRESSION)
    shares = {key: _FRACTION.check_limit(key, value) for key, value in given.items()}
    return Rule(
        shares.get("alpha", Rule.alpha),
        shares.get("tolerance", Rule.tolerance),
        shares.get("large_drop", Rule.large_drop),
        shares.get("max_drop"),
    )


def _limits(model: str, sections: dict[str, object], names: Names) -> Iterator[Limit]:
    for section, side in _SECTIONS.items():
        for keys, value in _leaves(_table(sections.get(section, {}), f"[{section}]")):
            written = ".".join([section, *keys])
            if side == "max_drop" and names.is_data_or_prompt(keys[-1]):
                keys = [*keys, ANY]
            *scope, metric = keys
            if len(scope) > 2:
                raise EvalkitError(f"{written} is more than a benchmark, a prompt and a score.")
            data = names.data(scope[0] if scope else ANY)
            prompt = names.prompt(scope[1]) if len(scope) == 2 else PromptKey(ANY)
            names.check_metric(metric, data)
            is_built_in = data.files or data.name in (ANY, *BENCHMARKS)
            scale = (built_in_metric(metric) or _NUMBER) if is_built_in else _NUMBER
            limit = scale.check_limit(written, value)
            yield Limit(side, model, data, prompt, metric, limit, written)


def _leaves(table: dict[str, object]) -> Iterator[tuple[list[str], object]]:
    for key, entry in table.items():
        if isinstance(entry, dict):
            yield from (([key, *keys], value) for keys, value in _leaves(entry))
        else:
            yield [key], entry


def _table(value: object, what: str, keys: Collection[str] = ()) -> dict[str, object]:
    if not isinstance(value, dict):
        raise EvalkitError(f"Expected a table such as {{ acc = 0.4 }}, not {value!r} ({what}).")
    for key in value:
        if keys and key not in keys:
            raise unknown(what, key, keys)
    return value
