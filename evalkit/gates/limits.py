"""A floor, a ceiling or a max_drop from `thresholds.toml`, and the scores that it applies to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evalkit.data.dataset import Origin
from evalkit.errors import EvalkitError
from evalkit.results.metric import VALUE
from evalkit.results.pool import POOLED
from evalkit.results.setup import Setup
from evalkit.tasks.kinds import DIVERGENCE, READING
from evalkit.tasks.lm_eval import MIXED_SHOTS, is_lm_eval, task_name

ANY = "*"
Side = Literal["floor", "ceiling", "max_drop"]
_VARIANT = re.compile(r"\+(?:\d+shot|mixedshot|\d+samples|chat|rotated|system|thinking)(?=\+|$)")
# One text can be read by both, so a limit on it can be meant for either.
_ON_TEXT = {kind.name: kind for kind in (READING, DIVERGENCE)}
_TEXT_METRICS = {metric.name for kind in _ON_TEXT.values() for metric in kind.metrics}


@dataclass(frozen=True)
class DataKey:
    # As it is written, and without its categories and settings.
    text: str
    name: str
    files: frozenset[Path] = frozenset()
    categories: tuple[str, ...] = ()
    options: Mapping[str, str] = field(default_factory=dict)

    def specificity(self, setup: Setup) -> int | None:
        """Higher is closer. None if it is about something else, or about only a part."""
        if self.name == ANY:
            # A pool mixes benchmarks, whose floors say nothing of it.
            return None if setup.benchmark == POOLED else 0
        origin = setup.origin or Origin(setup.benchmark)
        if self.text == setup.benchmark:
            return 1 + len(origin.options) + 2 * bool(origin.categories)
        if not self._is_on(origin):
            return None
        if not (categories := self.categories_in(origin)):
            return 1 + len(self.options)
        wanted, ran = origin.members(categories), origin.members(origin.categories)
        return 2 + len(self.options) + (ran == wanted) if ran <= wanted else None

    def part(self, setup: Setup) -> frozenset[str]:
        """The categories that it names, where those are only some of the result's."""
        origin = setup.origin
        if not origin or self.specificity(setup) or not self._is_on(origin):
            return frozenset()
        return origin.members(self.categories_in(origin)) & origin.members(origin.categories)

    def categories_in(self, origin: Origin) -> tuple[str, ...]:
        return self.categories or self._names_within(origin)

    def _names_within(self, origin: Origin) -> tuple[str, ...]:
        """As one of lm-eval's tasks is a category of its group, by its name or by its file."""
        if not (is_lm_eval(self.name) and is_lm_eval(origin.name)):
            return ()
        names = [task_name(self.name), *(origin.parts.get(file, "") for file in self.files)]
        return tuple(name for name in names if name in origin.groups)

    def _is_on(self, origin: Origin) -> bool:
        # The Hub ignores case.
        is_hub_id = origin.file is None and "/" in self.name
        is_named = origin.name == self.name or (
            is_hub_id and origin.name.lower() == self.name.lower()
        )
        is_its_data = origin.file in self.files or is_named or bool(self._names_within(origin))
        return is_its_data and self.options.items() <= origin.options.items()


@dataclass(frozen=True)
class PromptKey:
    name: str
    files: frozenset[Path] = frozenset()
    # Such as "+5shot".
    variants: frozenset[str] = frozenset()

    def specificity(self, setup: Setup) -> int | None:
        if self.name == ANY:
            return 0
        name, variants = split_variants(setup.prompt)
        if not any(variant.endswith("shot") for variant in variants):
            variants |= {"+0shot"}
        if (setup.template in self.files or name == self.name) and self.variants <= variants:
            return 1 + len(self.variants)
        return None


@dataclass(frozen=True)
class Limit:
    side: Side
    model: str
    data: DataKey
    prompt: PromptKey
    # ANY, for a max_drop, is every score that is gated.
    metric: str
    value: float
    # Its key in the file.
    written: str

    def specificity(self, setup: Setup, metric: str) -> tuple[int, int, bool] | None:
        """By benchmark, then prompt, then score. None if it does not apply."""
        data, prompt = self.data.specificity(setup), self.prompt.specificity(setup)
        if data is None or prompt is None:
            return None
        if self.metric in (metric, ANY):
            return data, prompt, self.metric != ANY
        if self.names_result(setup) and len(setup.kind.metrics) == 1:
            return 1, prompt, True
        return None

    def names_result(self, setup: Setup) -> bool:
        """As `latency = 2` does."""
        return self.data.name == ANY and setup.kind.has_own_name and self.metric == setup.benchmark

    def check_fits(self, setup: Setup) -> None:
        """A limit that names this result must name one of its scores."""
        self._check_shots(setup)
        metrics = [metric.name for metric in setup.kind.metrics]
        is_named = self.data.specificity(setup) or self.data.part(setup)
        is_vague = self.names_result(setup) and len(metrics) > 1
        is_for_another_prompt = setup.kind.has_prompts and self.prompt.specificity(setup) is None
        if setup.benchmark == POOLED or self.metric in (*metrics, ANY) or is_for_another_prompt:
            return
        if setup.kind.name in _ON_TEXT and self.metric in _TEXT_METRICS:
            return
        if is_named or is_vague:
            needs_samples = self.metric == "majority" or self.metric.startswith("pass_at_")
            mend = "Take more --samples" if needs_samples else "Name one, with its own limit"
            if metrics == [VALUE]:
                mend = f"Write {setup.benchmark} = {self.value:g}"
            raise EvalkitError(
                f"{self.written} names no score of {setup.title}, which has {', '.join(metrics)}. "
                f"{mend}."
            )

    def _check_shots(self, setup: Setup) -> None:
        asks_for_shots = any(variant.endswith("shot") for variant in self.prompt.variants)
        if asks_for_shots and MIXED_SHOTS in setup.prompt and self.data.part(setup):
            raise EvalkitError(
                f"{self.written} is for one number of shots, and the tasks of {setup.benchmark} "
                "differ in that. Leave the prompt out of the key, or run the task by itself."
            )


def split_variants(prompt: str) -> tuple[str, frozenset[str]]:
    return _VARIANT.sub("", prompt), frozenset(_VARIANT.findall(prompt))
