"""What a backend is asked and gives back. It needs no torch, so that the cache can speak it too."""

from typing import Any, Literal, NamedTuple

Head = Literal["language", "classifier"]
Job = Literal["loglikelihood", "classify", "generate"]


class Answer(NamedTuple):
    value: Any
    truncated: bool = False
    hit_limit: bool = False


class Facts(NamedTuple):
    """What callers need to know of a model, cached so that asking loads no weights."""

    has_chat_template: bool
    labels: list[str]
