"""Floors and regression settings, from `thresholds.toml`. No key is ever ignored."""

import re
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self

from evalkit.data.preferences import PUBLIC_PREFERENCES
from evalkit.data.public import PUBLIC
from evalkit.data.source import STARTER_SETS, Source
from evalkit.errors import EvalkitError, unknown
from evalkit.prompts import PROMPTS
from evalkit.scores.score import Score
from evalkit.stats.paired import Rule

FILE_NAME = "thresholds.toml"
METRICS = (
    *("acc", "acc_norm", "gold_probability", "overall"),
    *("win_rate", "win_probability", "length_controlled_win_rate"),
)
_BENCHMARKS = (*STARTER_SETS, *PUBLIC, *PUBLIC_PREFERENCES, "pooled")
ANY = "*"


@dataclass(frozen=True)
class _Floor:
    model: str
    benchmark: str
    prompt: str
    metric: str
    value: float


@dataclass(frozen=True)
class Thresholds:
    rule: Rule = field(default_factory=Rule)
    floors: tuple[_Floor, ...] = ()
    # Whether `gate` fails when it has neither a floor nor a baseline.
    required: bool = False

    @classmethod
    def read(cls, path: Path, selected: Collection[str] = ()) -> Self:
        """`selected` are the benchmarks and prompts on the command line, which are known too."""
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            return cls._parse(document, _Names(path.parent, selected))
        except (OSError, ValueError, EvalkitError) as error:
            raise EvalkitError(f"{path}: {error}") from error

    @classmethod
    def _parse(cls, document: dict[str, Any], names: "_Names") -> Self:
        _table(document, "section", ["required", "floors", "models", "regression"])
        settings = [setting.name for setting in fields(Rule)]
        regression = _table(document.get("regression", {}), "key in [regression]", settings)
        floors = list(_floors(ANY, document.get("floors", {}), names))
        for model, section in _table(document.get("models", {}), "[models]").items():
            own = _table(section, f'key in [models."{model}"]', ["floors"]).get("floors", {})
            floors += _floors(model, own, names)
        if not isinstance(required := document.get("required", False), bool):
            raise EvalkitError("required must be true or false.")
        rule = Rule(**{key: fraction(key, value) for key, value in regression.items()})
        return cls(rule, tuple(floors), required)

    def floor(self, score: Score) -> float | None:
        """The most specific floor: by model, then benchmark, then prompt; a later one wins ties."""
        setup = score.result.setup
        prompts = ANY, setup.prompt.partition("+")[0], setup.prompt
        benchmarks = (setup.benchmark,) if setup.kind == "pool" else (ANY, setup.benchmark)
        name = setup.model.name
        spellings = name, Path(name).name, Path(name).as_posix(), str(Path(name).resolve())
        listed = {floor.model for floor in self.floors}
        models = {key for key in listed for own in spellings if fnmatch(own.lower(), key.lower())}
        if models <= {ANY}:
            _check_spelling(name, listed)
        if setup.benchmark not in (listed := {floor.benchmark for floor in self.floors}):
            _check_spelling(setup.benchmark, {key for key in listed if re.search("[/:]", key)})
        ranked = [
            (f.model != ANY, benchmarks.index(f.benchmark), prompts.index(f.prompt), line, f.value)
            for line, f in enumerate(self.floors)
            if f.metric == score.metric
            and f.benchmark in benchmarks
            and f.prompt in prompts
            and f.model in models
        ]
        return max(ranked)[-1] if ranked else None


def _check_spelling(name: str, keys: set[str]) -> None:
    """Hub ids and categories cannot be checked on reading, so near misses are caught in use.

    Names that differ in a number or by a whole word, as sizes and fine-tunes do, are different.
    """

    def shape(text: str) -> tuple[list[str], int]:
        return re.findall(r"\d+", text), len(re.findall(r"[^\W_]+", text))

    alike = [key for key in keys if shape(key) == shape(name) and not Path(key).exists()]
    for near in get_close_matches(name, alike, n=1, cutoff=0.93):
        raise EvalkitError(
            f"{FILE_NAME} has floors for {near!r} and none for {name!r}. Mend the spelling, or "
            "give both a floor."
        )


@dataclass(frozen=True)
class _Names:
    """A key names something built in, a file that exists, or a Hub id."""

    folder: Path
    selected: Collection[str]

    def benchmark(self, key: str) -> str:
        source = Source.parse(key)
        is_hub_id = source.path is None and "/" in source.target
        if key == ANY or source.target in _BENCHMARKS or is_hub_id or self._exists(source.target):
            return source.name
        raise unknown("benchmark", key, _BENCHMARKS, ", a data file that exists, or a Hub id")

    def prompt(self, key: str) -> str:
        name, variant = re.fullmatch(  # type: ignore[union-attr]
            r"(.*?)((?:\+\d+shot)?(?:\+chat)?(?:\+rotated)?)", key
        ).groups()
        if name in PROMPTS or self._exists(name):
            return Path(name).stem + variant
        raise unknown("prompt or score", key, [*PROMPTS, *METRICS], ", or a template that exists")

    def _exists(self, name: str) -> bool:
        files = [Path(Source.parse(spec).target) for spec in self.selected]
        folders = self.folder, self.folder.parent, Path()
        return any(name in (file.name, file.stem) for file in files) or any(
            (folder / name).is_file() for folder in folders
        )


def _floors(model: str, section: object, names: _Names) -> Iterator[_Floor]:
    for key, entries in _table(section, "[floors]").items():
        if key in METRICS:
            key, entries = ANY, {key: entries}
        benchmark = names.benchmark(key)
        for name, entry in _table(entries, f"[floors.{key}]").items():
            prompt, scores = (
                (ANY, {name: entry}) if name in METRICS else (names.prompt(name), entry)
            )
            for metric, value in _table(scores, f"score in {key}.{name}", METRICS).items():
                yield _Floor(model, benchmark, prompt, metric, fraction(metric, value))


def _table(value: object, what: str, keys: Collection[str] = ()) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise EvalkitError(f"Expected a table such as {{ acc = 0.4 }}, not {value!r} ({what}).")
    for key in value:
        if keys and key not in keys:
            raise unknown(what, key, keys)
    return value


def fraction(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise EvalkitError(f"{name} = {value!r} is not a fraction from 0 to 1. 45% is 0.45.")
    return float(value)
