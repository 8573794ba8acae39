"""Finding and building lm-eval's tasks, and none that would run code that they should not."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from functools import cache
from importlib.metadata import version
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import lm_eval.tasks
from lm_eval.tasks._factory import TaskFactory
from lm_eval.tasks._index import Entry, Kind, TaskIndex
from lm_eval.tasks._yaml_loader import load_yaml

from evalkit.backends.store import cache_path
from evalkit.data.copies import datasets_from
from evalkit.digest import digest
from evalkit.errors import EvalkitError, first_line, near
from evalkit.settings import Settings
from evalkit.writing import write_atomically

_FOLDER = Path(lm_eval.tasks.__file__).parent
PACKAGE = _FOLDER.parent
_TRUSTING = re.compile(r"""trust_remote_code["']?\s*[=:]\s*True""")


class Built(NamedTuple):
    tasks: list[Any]
    # Whether lm-eval weighs them by their size.
    is_by_size: bool
    # The tasks of each group within it.
    groups: dict[str, list[str]]
    file: Path | None
    # The user's tasks and groups within it, by their files.
    parts: dict[Path, str]


def has_task(name: str) -> bool:
    return name in _index()


def build_tasks(name: str, settings: Settings) -> Built:
    """Those of a task, a group, a tag or a YAML file."""
    index, path, file = dict(_index()), Path(name).expanduser(), None
    beside: dict[str, Any] = {}
    with explained(f"lm_eval:{name}"):
        if path.suffix in (".yaml", ".yml"):
            if not path.is_file():
                raise EvalkitError(f"There is no file {path} (looking from {Path.cwd()}).")
            index |= (beside := _beside(path))
            entry, file = TaskIndex.entry_from_path(path), path.resolve()
            # lm-eval names a group from a file by its list of tasks.
            entry.name = load_yaml(path, resolve_func=False).get("group", entry.name)
        elif not (entry := index.get(name)):
            raise EvalkitError(f"lm-eval has no task {name!r}.{near(name, index)}")
        with patch("datasets.load_dataset", datasets_from(settings.data_dir)):
            built = _Factory(settings.trust_remote_code).build(entry, registry=index)
    groups = {}
    if hasattr(built, "get_all_tasks"):
        tasks, ways = built.get_all_tasks(), built.aggregate_metric_list or []
        by_size = bool(ways) and all(way.weight_by_size for way in ways)
        for group in (built, *built.get_all_groups()):
            groups[group.name] = [task.task_name for task in group.get_all_tasks()]
    else:
        tasks = built if isinstance(built, list) else [built]
        by_size = len(tasks) == 1
    for task in tasks:
        _check_is_safe(task.task_name, getattr(task, "UNSAFE_CODE", False))
        if getattr(task, "MULTIMODAL", False):
            raise EvalkitError(f"{task.task_name} needs images or sound, and evalkit reads text.")
    within = beside.keys() & {*groups, *(task.task_name for task in tasks)}
    parts = {beside[own].yaml_path: own for own in within if beside[own].yaml_path}
    return Built(tasks, by_size, groups, file, parts)


@contextmanager
def explained(task: str) -> Iterator[None]:
    """Run lm-eval's code without its progress bars, and turn its errors into ours."""
    try:
        with redirect_stderr(StringIO()):
            yield
    except EvalkitError:
        raise
    except Exception as error:
        raise EvalkitError(
            f"{task} failed in lm-eval, with {type(error).__name__}: {first_line(error)}."
        ) from error


class _Factory(TaskFactory):  # type: ignore[misc]
    """Looks at a task's file before its Python is imported, which can run things by itself."""

    def __init__(self, trusts_remote_code: bool) -> None:
        super().__init__()
        self._trusts_remote_code = trusts_remote_code

    def _load_full_config(self, entry: Any, overrides: Any = None) -> Any:
        if entry.yaml_path:
            written = load_yaml(entry.yaml_path, resolve_func=False)
            _check_is_safe(entry.name, written.get("unsafe_code"))
            if not self._trusts_remote_code and any(map(_TRUSTING.search, _sources(written))):
                raise EvalkitError(
                    f"{entry.name} runs code from the Hub. To allow it, pass --trust-remote-code."
                )
        return super()._load_full_config(entry, overrides)


def _check_is_safe(name: str, is_unsafe: object) -> None:
    if is_unsafe:
        raise EvalkitError(
            f"{name} runs code that the model writes, which evalkit never does. Run it with "
            "lm-eval in a sandbox."
        )


def _sources(config: object) -> Iterator[str]:
    """The Python files that a task's `!function` entries name."""
    if isinstance(config, dict | list):
        for part in config.values() if isinstance(config, dict) else config:
            yield from _sources(part)
    elif isinstance(config, str) and Path(config).is_absolute() and "\n" not in config:
        with suppress(OSError, ValueError):
            yield Path(config).with_suffix(".py").read_text("utf-8")


def _beside(file: Path) -> dict[str, Any]:
    """The tasks that a user's group can name."""
    index: dict[str, Any] = {}
    for path in sorted(file.resolve().parent.glob("*.yaml")):
        # Other YAML files can lie there.
        with suppress(Exception):
            TaskIndex.process_cfg(load_yaml(path, resolve_func=False), path, index)
    return index


@cache
def _index() -> dict[str, Any]:
    """It takes seconds to build, so it is kept until lm-eval's files change."""
    files = sorted(_FOLDER.rglob("*.yaml"))
    state = digest(version("lm-eval"), str(_FOLDER), [file.stat().st_mtime for file in files])
    kept = cache_path().with_name(f"lm-eval-{state[:12]}.json")
    with suppress(OSError, ValueError):
        return {
            name: Entry(name, Kind[kind], path and Path(path), tags=set(tags))
            for name, (kind, path, tags) in json.loads(kept.read_bytes()).items()
        }
    index = TaskIndex.build([_FOLDER])
    rows = {
        name: (own.kind.name, own.yaml_path and str(own.yaml_path), sorted(own.tags))
        for name, own in index.items()
    }
    with suppress(EvalkitError):
        write_atomically(kept, json.dumps(rows))
    return index
