"""Judges that read both answers. Each pair is shown in both orders, and the two are averaged."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import expit

from evalkit.backends.model import Model
from evalkit.backends.protocol import Loglikelihood
from evalkit.conversation import messages, plain_text
from evalkit.errors import EvalkitError, first_line, unknown
from evalkit.graders.verdicts import written_verdicts
from evalkit.prompts import compile_template
from evalkit.rewards.base import Flags, Judgement, Pair, RewardModel
from evalkit.stats.intervals import Values

TEMPLATES = ("general", "rlhflow")


class Pairwise(RewardModel):
    kind = "pairwise"

    def first_wins(self, pairs: Sequence[Pair], fresh: bool) -> tuple[Values, Flags]:
        """The probability given to the answer shown first, and which pairs were cut."""
        raise NotImplementedError

    def both_orders(self, pairs: Sequence[Pair], fresh: bool = False) -> tuple[Values, Flags]:
        """Two rows: as given, and swapped."""
        swapped = [pair._replace(a=pair.b, b=pair.a) for pair in pairs]
        probabilities, truncated = self.first_wins([*pairs, *swapped], fresh)
        self._check_varies(probabilities, {text for pair in pairs for text in (pair.a, pair.b)})
        return probabilities.reshape(2, -1), truncated.reshape(2, -1)

    def judge(self, pairs: Sequence[Pair], fresh: bool = False) -> Judgement:
        (given, swapped), truncated = self.both_orders(pairs, fresh)
        lead = given - swapped
        return Judgement(0.5 + lead / 2, lead, np.logical_or(*truncated))


class LetterJudge(Pairwise):
    """A language model whose next token, A or B, is the verdict. If it cannot score, it writes."""

    use = "letter"

    def __init__(self, model: Model, template: str | os.PathLike[str], truncate: bool) -> None:
        name = os.fspath(template)
        if name in TEMPLATES:
            self._template = compile_template(Path(__file__).with_name(f"{name}.jinja"))
        elif "{{" in name or Path(name).is_file():
            self._template = compile_template(name if "{{" in name else Path(name))
        else:
            raise unknown("judge template", name, TEMPLATES, ", or a Jinja file")
        # RLHFlow's published usage removes the BOS token.
        self._bos = name != "rlhflow"
        probe = self._text(Pair("<prompt>", "<first>", "<second>", ""))
        if not all(part in probe for part in ("<prompt>", "<first>", "<second>")):
            raise EvalkitError("A judge template must show {{ prompt }}, {{ a }} and {{ b }}.")
        self._scores = Loglikelihood in model.backend.jobs
        written = [] if self._scores else ["written"]
        super().__init__([model], [probe, self._bos, *written], truncate)

    def first_wins(self, pairs: Sequence[Pair], fresh: bool) -> tuple[Values, Flags]:
        shown = [messages(self._text(pair)) for pair in pairs]
        if not self._scores:
            names = [pair.name for pair in pairs]
            letters = written_verdicts(self._models[0], shown, names, ("A", "B"), fresh)
            return np.equal(letters, "A").astype(float), np.zeros(len(pairs), bool)
        requests = [
            Loglikelihood(turns, letter, truncate=self._truncate, bos=self._bos)
            for turns in shown
            for letter in "AB"
        ]
        names = [pair.name for pair in pairs for _ in "AB"]
        answers = self._models[0].ask(requests, "judging", names, fresh=fresh)
        a, b = np.array([answer.value for answer in answers]).reshape(-1, 2).T
        return expit(a - b), np.array([answer.truncated for answer in answers[::2]])

    def _text(self, pair: Pair) -> str:
        try:
            return self._template.render(
                prompt=plain_text(pair.prompt), messages=messages(pair.prompt), a=pair.a, b=pair.b
            )
        except Exception as error:
            raise EvalkitError(
                f"The judge template failed: {first_line(error)}. It can use prompt, messages, "
                "a and b."
            ) from error
