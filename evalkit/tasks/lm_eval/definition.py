"""A hash of what a task asks, and of how it grades."""

import inspect
import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from evalkit.identity.fingerprint import combined, fingerprint, unverified
from evalkit.tasks.lm_eval.catalogue import PACKAGE

# These say where a task lies or what it is called, and change no score.
_BYSTANDERS = ("metadata", "task_alias", "tag", "dataset_kwargs", "fewshot_config")
# What the other functions do shows in the items and the prompts.
_GRADING = ("process_results", "metric_list", "filter_list", "doc_to_target", "doc_to_choice")


def definition_of(task: Any) -> str:
    """A version vouches for lm-eval's own helpers, and for a user's that cannot be read."""
    config = {key: own for key, own in task.dump_config().items() if key not in _BYSTANDERS}
    text = re.sub(r" at 0x[0-9a-f]+", "", repr(sorted(config.items())))
    stated = None if task.VERSION in (None, "Yaml") else str(task.VERSION)
    written = [getattr(task.config, key) for key in _GRADING]
    graders = map(fingerprint, dict.fromkeys(_users_code([written, _registered(task)])))
    code = [own for own in graders if not (stated and unverified(own))]
    return combined(code, text, stated or version("lm-eval"))


def _registered(task: Any) -> list[object]:
    """The config has only the names of these."""
    filters = [getattr(own, "func", own) for each in task._filters for own in each.filters]
    return [type(task), filters, getattr(task, "_metric_fn_list", {}), task.aggregation()]


def _users_code(value: object) -> Iterator[object]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _users_code(part)
    elif _is_users(value):
        yield value


def _is_users(value: object) -> bool:
    if inspect.isfunction(value):
        return not value.__code__.co_filename.startswith(str(PACKAGE))
    return inspect.isclass(value) and not value.__module__.startswith("lm_eval.")
