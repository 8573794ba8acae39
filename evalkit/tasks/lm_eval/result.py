"""The result of one of lm-eval's tasks."""

from evalkit.results.result import Result
from evalkit.results.score import Score


class LmEvalResult(Result):
    # The metrics that cannot be gated, as lm-eval computes them. Filled once all is scored.
    reported: dict[str, float]

    @property
    def acc(self) -> Score:
        """The task's `acc`, or else the first of its metrics that can be gated."""
        return self.score(self.setup.kind.metrics[0].name)
