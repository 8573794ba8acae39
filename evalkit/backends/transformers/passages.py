"""Whole documents, scored a few at a time, so that memory does not grow with their number."""

from collections.abc import Callable, Iterable

from evalkit.backends.protocol import Answers
from evalkit.backends.tokens import Tokens, total_of

_TOKENS_AT_ONCE = 50_000


def totals(
    documents: Iterable[list[Tokens]], score: Callable[[list[Tokens]], Answers[float]]
) -> Answers[list[float]]:
    """Each document is its windows."""
    group: dict[int, list[Tokens]] = {}
    tokens = 0
    for index, windows in enumerate(documents):
        group[index] = windows
        tokens += sum(len(window.answer) for window in windows)
        if tokens >= _TOKENS_AT_ONCE:
            yield from _of_group(group, score)
            group, tokens = {}, 0
    yield from _of_group(group, score)


def _of_group(
    group: dict[int, list[Tokens]], score: Callable[[list[Tokens]], Answers[float]]
) -> Answers[list[float]]:
    yield {index: total_of([], []) for index, windows in group.items() if not windows}
    owners = [index for index, windows in group.items() for _ in windows]
    values: dict[int, list[float]] = {index: [] for index in group}
    for done in score([window for windows in group.values() for window in windows]):
        for at, answer in done.items():
            values[owners[at]].append(answer.value)
        yield {
            index: total_of(group[index], values[index])
            for index in {owners[at] for at in done}
            if len(values[index]) == len(group[index])
        }
