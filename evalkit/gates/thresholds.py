"""What `thresholds.toml` asks of each score. A limit either applies or is an error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evalkit.data.dataset import Origin
from evalkit.errors import EvalkitError, unknown
from evalkit.gates.criteria import Criteria
from evalkit.gates.limits import ANY, Limit
from evalkit.gates.model_keys import check_spelling, closeness, served_names
from evalkit.gates.names import BENCHMARKS, Names
from evalkit.results.metric import VALUE
from evalkit.results.outcomes import Outcomes
from evalkit.results.score import Score
from evalkit.results.setup import MODEL, Setup
from evalkit.stats.paired import Rule
from evalkit.tasks.kinds import built_in_metric, pass_at
from evalkit.tasks.lm_eval import is_lm_eval, task_name

FILE_NAME = "thresholds.toml"
# A limit, after how specific it is.
_Ranked = tuple[tuple[int, ...], Limit]


class Demand(NamedTuple):
    metric: str
    criteria: Criteria
    # If it is on only some categories: those, and what the file calls them.
    categories: frozenset[str] = frozenset()
    label: str = ""


@dataclass(frozen=True)
class Thresholds:
    rule: Rule = field(default_factory=Rule)
    limits: tuple[Limit, ...] = ()
    # Whether `gate` fails when it has neither a limit nor a baseline.
    required: bool = False
    names: Names | None = field(default=None, compare=False)
    # What else a section can call the model, as one in training goes by its output folder.
    aliases: tuple[str, ...] = ()

    def criteria(self, score: Score, model: str | None = None) -> Criteria:
        """`model` is the run's, which a score with no weights of its own is taken to be about."""
        setup = score.result.setup
        return self._criteria(_on_whole(self._for_model(setup, model), setup, score.metric.name))

    def demands(self, result: Outcomes, model: str | None, named_only: bool) -> Iterator[Demand]:
        """All that is asked of a result. With `named_only`, just under its model's own name."""
        setup = result.setup
        limits = [own for own in self._for_model(setup, model) if any(own[0]) or not named_only]
        for metric in (metric.name for metric in setup.kind.metrics):
            ranked = _on_whole(limits, setup, metric)
            # A wildcard is for the scores that a result has, or should have had.
            has_it = metric in result.scored or metric in result.unavailable or result.partial
            asking = [limit for _, limit in ranked if limit.metric != ANY]
            if any(has_it or limit.data.name != ANY for limit in asking):
                yield Demand(metric, self._criteria(ranked))
        parts: dict[tuple[str, frozenset[str]], list[_Ranked]] = {}
        for rank, limit in limits:
            prompt = limit.prompt.specificity(setup)
            if prompt is not None and (categories := limit.data.part(setup)):
                metric = setup.kind.metrics[0].name if limit.metric == ANY else limit.metric
                parts.setdefault((metric, categories), []).append(((*rank, prompt), limit))
        for (metric, categories), ranked in parts.items():
            label = "+".join(ranked[0][1].data.categories_in(setup.origin or Origin("")))
            yield Demand(metric, self._criteria(ranked), categories, label)

    def strays(self, results: Sequence[Outcomes]) -> list[str]:
        """Keys that name nothing: no score of this run, and none that the evals could make."""
        made = {result.setup.benchmark for result in results}
        made |= {metric.name for result in results for metric in result.setup.kind.metrics}
        known = {ANY, VALUE, *BENCHMARKS, *made}
        strays = []
        for limit in self.limits:
            is_beyond_samples = limit.metric.startswith("pass_at_") and limit.metric not in made
            if is_beyond_samples and limit.data.name == ANY and pass_at(2).name in made:
                strays.append(
                    f"{FILE_NAME}: {limit.written} needs more samples than any eval took."
                )
            if is_lm_eval((data := limit.data).name):
                if not data.files and _is_no_task(task_name(data.name), results):
                    strays.append(
                        f"{FILE_NAME}: {limit.written} names no task of lm-eval. For one of your "
                        "own, write its file's path."
                    )
                continue
            is_data = data.files or "/" in data.name or data.text in made
            for name in [limit.metric] if is_data else [data.name, limit.metric]:
                is_known = name in known or built_in_metric(name)
                if not is_known and not (self.names and self.names.is_in_the_evals(name)):
                    error = unknown("name", name, sorted(made), ", or another that the evals give")
                    strays.append(f"{FILE_NAME}: {limit.written} applies to nothing. {error}")
        return strays

    def _criteria(self, ranked: list[_Ranked]) -> Criteria:
        """The most specific of each side. Of equals, the later one."""
        values = {limit.side: limit.value for _, limit in sorted(ranked, key=lambda own: own[0])}
        return Criteria(
            values.get("floor"), values.get("ceiling"), values.get("max_drop"), defaults=self.rule
        )

    def _for_model(self, setup: Setup, model: str | None) -> list[_Ranked]:
        names = [setup.model_name] if setup.model else []
        if setup.model and setup.model.served_name:
            names = served_names(setup.model_name, setup.model.served_name)
        if model and setup.kind.subject == MODEL and not (setup.model and setup.model.dtype):
            names.append(model)
        names += self.aliases
        roots = self.names.roots if self.names else []
        keys = {limit.model for limit in self.limits} - {ANY}
        close = {key: max((closeness(key, n, roots) for n in names), default=0) for key in keys}
        try:
            for name in [] if any(close.values()) else names:
                check_spelling(name.partition("@")[0], keys)
            self._check_names(setup)
        except EvalkitError as error:
            raise EvalkitError(f"{FILE_NAME}: {error}") from error
        applying = (limit for limit in self.limits if limit.model == ANY or close[limit.model])
        return [((close.get(limit.model, 0),), limit) for limit in applying]

    def _check_names(self, setup: Setup) -> None:
        for limit in self.limits:
            limit.check_fits(setup)
        if not any(limit.data.specificity(setup) for limit in self.limits):
            hub_ids = {limit.data.name for limit in self.limits if not limit.data.files}
            name = setup.origin.name if setup.origin else setup.benchmark
            if not (setup.origin and setup.origin.file):
                keys = {key for key in hub_ids if "/" in key and not is_lm_eval(key)}
                check_spelling(name, keys - {name})


def _is_no_task(name: str, results: Sequence[Outcomes]) -> bool:
    """Which tasks lm-eval has is looked up only in a run that uses it."""
    if not (own := [result for result in results if is_lm_eval(result.setup.benchmark)]):
        return False
    from evalkit.tasks.lm_eval.catalogue import has_task

    return not has_task(name) and not any((result.plan.category == name).any() for result in own)


def _on_whole(limits: list[_Ranked], setup: Setup, metric: str) -> list[_Ranked]:
    return [
        ((*rank, *specificity), limit)
        for rank, limit in limits
        if (specificity := limit.specificity(setup, metric))
    ]
