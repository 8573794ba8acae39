"""What the keys of `thresholds.toml` can name: something built in, a file, a Hub id, or the
user's own scores, whose names are looked for in the evals' source."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from evalkit.data.files import SUFFIXES
from evalkit.data.preferences import PUBLIC_PREFERENCES
from evalkit.data.public import PUBLIC
from evalkit.data.public_problems import PUBLIC_PROBLEMS
from evalkit.data.source import NOTATIONS, STARTER_SETS, Source
from evalkit.data.texts import PUBLIC_TEXTS
from evalkit.errors import EvalkitError, unknown
from evalkit.gates.limits import ANY, DataKey, PromptKey, split_variants
from evalkit.prompts import PROMPTS, TEMPLATE_SUFFIXES
from evalkit.prompts.wording import WORDINGS
from evalkit.results.pool import POOLED
from evalkit.settings import Settings
from evalkit.tasks.kinds import METRICS, built_in_metric
from evalkit.tasks.lm_eval import LM_EVAL, OWN_PROMPT, is_lm_eval, task_name

BENCHMARKS = (*STARTER_SETS, *PUBLIC, *PUBLIC_PROBLEMS, *PUBLIC_PREFERENCES, *PUBLIC_TEXTS, POOLED)
_PROMPTS = (*PROMPTS, *WORDINGS, OWN_PROMPT)
_YAML = (".yaml", ".yml")
_MISTYPED = 0.8
# A template that was passed as text, or lies outside the project.
_HASHED_PROMPT = re.compile(r"template-[0-9a-f]{6}|.+@[0-9a-f]{4}")
_NAMING = r"(?:\b(?:record|Metric)\(\s*|\bname(?:: str)?\s*=\s*)"
_NAMED_BY_FORMAT = re.compile(rf"""{_NAMING}f(?P<quote>["'])(?P<text>.*?)(?P=quote)""")
_NAMED_BY_VARIABLE = re.compile(r"""\b(?:record|Metric)\(\s*(?!f?["']|name\s*=\s*f?["'])\w""")


@dataclass(frozen=True)
class Names:
    # Of the thresholds file.
    folder: Path
    # The data and prompts on the command line.
    selected: Collection[str] = ()
    eval_folders: Sequence[Path] = ()

    @property
    def roots(self) -> list[Path]:
        """Where a relative path in the file can start."""
        project = Settings(eval_folder=self.folder).project
        return list(dict.fromkeys([self.folder, self.folder.parent, project, Path.cwd()]))

    def data(self, key: str) -> DataKey:
        if is_lm_eval(key):
            task = Source.parse(task_name(key), Settings())
            files = frozenset[Path]()
            if Path(task.target).suffix in _YAML and not (files := self._files(task.target, ())):
                raise EvalkitError(f"{key} names a file that does not exist.")
            return DataKey(key, f"{LM_EVAL}:{task.target}", files, task.categories)
        source = Source.parse(key, Settings())
        target = source.target
        options = {name: value for name, value in source.options.items() if name not in NOTATIONS}
        is_built_in = target in (ANY, *BENCHMARKS)
        files = frozenset() if is_built_in else self._files(target, SUFFIXES)
        is_suspect = source.path or _is_near(target, BENCHMARKS) or self._is_local(target)
        if is_suspect and not (is_built_in or files or self.is_in_the_evals(target)):
            raise unknown("benchmark", key, BENCHMARKS, ", a data file that exists, or a Hub id")
        if target in (*PUBLIC, *PUBLIC_PROBLEMS) and options.keys() - {"split"}:
            source.check_options(["split"])
        return DataKey(key, target, files, source.categories, options)

    def prompt(self, key: str) -> PromptKey:
        name, variants = split_variants(key)
        files = frozenset() if name in _PROMPTS else self._files(name, TEMPLATE_SUFFIXES)
        if name in _PROMPTS or files or _HASHED_PROMPT.fullmatch(name):
            return PromptKey(name, files, variants)
        raise unknown("prompt or score", key, [*_PROMPTS, *METRICS], ", or a template that exists")

    def is_data_or_prompt(self, key: str) -> bool:
        """As against a score."""
        source = Source.parse(key, Settings())
        is_built_in = source.target in BENCHMARKS or split_variants(key)[0] in _PROMPTS
        is_file = source.path or self._files(source.target, SUFFIXES)
        return key not in METRICS and bool(is_built_in or is_file or re.search("[/:]", key))

    def check_metric(self, name: str, data: DataKey) -> None:
        """Only the user's own evals can have metrics that are not built in."""
        if is_lm_eval(data.name):
            return
        if name == ANY or built_in_metric(name) or (data.name == POOLED and name == "value"):
            return
        is_own = name not in (*BENCHMARKS, *_PROMPTS) and self.is_in_the_evals(name)
        if self.is_data_or_prompt(name) and not is_own:
            raise EvalkitError(f"Expected a table such as {{ acc = 0.4 }} for {name}.")
        is_built_in = bool(data.files) or (data.name in BENCHMARKS and data.name != POOLED)
        if (is_built_in or _is_near(name, METRICS)) and not is_own:
            raise unknown("score", name, METRICS)

    def is_in_the_evals(self, name: str) -> bool:
        """Whether they give this name to a score, a metric, a task or a set of items."""
        literal = rf"""(?P<quote>["']){re.escape(name)}(?P=quote)"""
        for text in self._sources:
            formats = (found["text"] for found in _NAMED_BY_FORMAT.finditer(text))
            # A name that is passed in a variable can be any string of the file.
            given = literal if _NAMED_BY_VARIABLE.search(text) else _NAMING + literal
            if re.search(rf"{given}|\bclass {re.escape(name)}\b", text):
                return True
            if any(_could_give(formatted, name) for formatted in formats):
                return True
        return False

    @cached_property
    def _sources(self) -> list[str]:
        files = {file for top in (self.folder, *self.eval_folders) for file in _python_files(top)}
        return [file.read_text(encoding="utf-8", errors="replace") for file in files]

    def _is_local(self, name: str) -> bool:
        """`data/exam` looks like a Hub id, but is meant for a file if `data` is a folder here."""
        folder, slash, _ = name.partition("/")
        is_selected = any(spec.partition(":")[0] == name for spec in self.selected)
        if not slash or "@" in name or is_selected:
            return False
        is_here = any((top / folder).is_dir() and not (top / name).is_dir() for top in self.roots)
        return is_here or name.count("/") > 1

    def _files(self, name: str, suffixes: Collection[str]) -> frozenset[Path]:
        """By its path, with or without its suffix; or from the command line, by its name alone."""
        paths = [root / Path(name).expanduser() for root in self.roots]
        spellings = paths, [Path(f"{path}{suffix}") for path in paths for suffix in suffixes]
        for spelled in spellings:
            if files := frozenset(path.resolve() for path in spelled if path.is_file()):
                return files
        selected = (Path(Source.parse(spec, Settings()).target) for spec in self.selected)
        files = frozenset(
            path.resolve() for path in selected if name in (path.name, path.stem) and path.is_file()
        )
        if len(files) > 1:
            raise EvalkitError(f"{name!r} could be any of {len(files)} files. Write its path.")
        return files


def _is_near(name: str, known: Collection[str]) -> bool:
    return bool(get_close_matches(name, known, n=1, cutoff=_MISTYPED))


def _could_give(formatted: str, name: str) -> bool:
    fixed = re.split(r"\{.*?\}", formatted)
    says_something = any(re.search(r"[^\W_]{3}", part) for part in fixed)
    return says_something and bool(re.fullmatch(".+".join(map(re.escape, fixed)), name))


def _python_files(top: Path) -> Iterator[Path]:
    for folder, inner, files in os.walk(top):
        is_environment = "pyvenv.cfg" in files
        inner[:] = [] if is_environment else [name for name in inner if not name.startswith(".")]
        paths = (Path(folder, name) for name in files if name.endswith(".py"))
        yield from filter(Path.is_file, paths)
