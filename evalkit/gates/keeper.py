"""Holds a run's scores to its thresholds and its baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from evalkit.errors import EvalkitError
from evalkit.gates.criteria import Criteria
from evalkit.gates.gate import check
from evalkit.gates.pairing import Baseline, paired
from evalkit.gates.thresholds import FILE_NAME, Thresholds
from evalkit.gates.verdict import Verdict
from evalkit.results.result import Result
from evalkit.results.score import Score
from evalkit.results.setup import MODEL


@dataclass(frozen=True)
class Keeper:
    thresholds: Thresholds
    baseline: Baseline | None = None
    # In the whole suite, whichever of them run.
    gates: int = 1
    # As --model and --reward-model name them.
    model: str | None = None
    reward_model: str | None = None
    # The baseline's name, if it is a checkpoint that the same tests have just scored.
    checkpoint: str | None = None
    # Under --measure, a score that has nothing to be held to is no fault.
    measuring: bool = False

    def gate(self, score: Score, given: Criteria) -> Verdict:
        """`given` overrides the file."""
        criteria = self.thresholds.criteria(score, self.model).overridden(given)
        baseline, not_compared = self._counterparts(score)
        is_required = self.thresholds.required and not self.measuring
        if is_required and not criteria.has_limit and not baseline:
            raise EvalkitError(
                f"{score.title} has no floor, ceiling or baseline, as {FILE_NAME} requires."
            )
        verdict = check(score, replace(criteria, gates=self.gates), baseline)
        return replace(verdict, not_compared=not_compared)

    def unasked(self, result: Result, gated: Sequence[Score]) -> Iterator[Verdict]:
        """What the file asks of this result, beyond the scores that a test has gated."""
        setup = result.setup
        is_loaded_by_the_test = setup.model and setup.model.dtype and self.model
        is_bystander = is_loaded_by_the_test and setup.model_name not in (
            self.model,
            self.reward_model,
        )
        done = [score.metric for score in gated if score.result is result]
        for demand in self.thresholds.demands(result, self.model, named_only=bool(is_bystander)):
            whole = result.score(demand.metric)
            if whole.metric in done and not demand.categories:
                continue
            score = whole.within(demand.categories, demand.label) if demand.categories else whole
            baseline = self._counterparts(score)[0] if demand.criteria.max_drop is not None else []
            if demand.criteria.has_limit or baseline:
                verdict = check(score, replace(demand.criteria, gates=self.gates), baseline)
                yield replace(verdict, results=[result.id], by="file", scope=demand.label)

    def _counterparts(self, score: Score) -> tuple[list[Score], str]:
        """With the reason, where --measure passes over a baseline that does not match."""
        if self.baseline is None:
            return [], ""
        try:
            counterparts = self.baseline.counterparts(score)
            if self.measuring:
                paired(score, counterparts)
        except EvalkitError as error:
            if self.measuring:
                return [], str(error).partition(". ")[0]
            raise
        is_itself = all(map(self._is_itself, score.parts, counterparts, strict=True))
        return [] if is_itself else counterparts, ""

    def _is_itself(self, score: Score, counterpart: Score) -> bool:
        """A checkpoint stands in for one model. The other's scores would always equal their own."""
        setup, earlier = score.result.setup, counterpart.result.setup
        if not self.checkpoint or not setup.model or earlier.model_name == self.checkpoint:
            return False
        is_from_options = bool(setup.model.dtype) or setup.kind.subject != MODEL
        return is_from_options and setup.model == earlier.model
