"""The verdict of a judge that can only write."""

import re
from collections.abc import Sequence

from evalkit.backends.model import Model
from evalkit.backends.protocol import Generate
from evalkit.conversation import Prompt
from evalkit.errors import EvalkitError

# Hosted judges think before they answer, whatever they are asked.
_ROOM = 4096


def written_verdicts(
    judge: Model,
    shown: Sequence[Prompt],
    names: Sequence[str],
    words: tuple[str, str],
    fresh: bool = False,
) -> list[str]:
    """One of `words` for each question: the one that opens its reply's first or last line."""
    room = min(_ROOM, (judge.facts.window or 4 * _ROOM) // 4)
    answers = judge.ask([Generate(turns, room) for turns in shown], "judging", names, fresh=fresh)
    # A word after it makes it the article in "A good reply", or the "No" in "No doubt".
    opening = re.compile(
        rf"\W*(?:(?:verdict|answer|reply)\W*)*({'|'.join(words)})(?= is better| *$| *[^\w\s/'])",
        re.IGNORECASE,
    )
    closing = re.compile(rf":\W*({'|'.join(words)})\W*$", re.IGNORECASE)
    verdicts = []
    for name, answer in zip(names, answers, strict=True):
        lines = answer.value.splitlines() or [""]
        said = {
            found[1].title() for line in (lines[0], lines[-1]) if (found := opening.match(line))
        }
        if said and (last_word := closing.search(answer.value)):
            said.add(last_word[1].title())
        if len(said) != 1:
            raise EvalkitError(
                f"{name}: the judge {judge.info.name} said neither {' nor '.join(words)}."
            )
        verdicts.append(said.pop())
    return verdicts
