"""A prompt whose answer is generated and then graded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase as LETTERS
from typing import Self

from evalkit.conversation import Prompt, messages, plain_text
from evalkit.data.dataset import Record
from evalkit.data.items import Item

# Text, several texts of which any is right, a JSON value, or none.
type Gold = str | list[object] | dict[str, object] | None


@dataclass(frozen=True)
class Style:
    """How a set is asked and graded, unless the caller says otherwise."""

    grader: str | None = None
    # Follows each prompt in a chat.
    instruction: str = ""
    # The examples that a base model gets in its place.
    shots: int = 0
    max_new_tokens: int = 1024
    name: str = "generated"

    def shots_for(self, chat: bool, asked: int | None) -> int:
        if asked is None:
            return 0 if chat else self.shots
        return asked


REASONING = Style(
    "letter",
    'Think step by step. Then end with "The answer is (X).", where X is the letter of your choice.',
    shots=5,
    name="reasoning",
)


@dataclass(frozen=True)
class Problem(Record):
    prompt: Prompt
    answer: Gold = None
    # The row's other columns, by their keys.
    columns: Mapping[str, object] = field(default_factory=dict)
    # What it shows as an example. Default: the answer.
    solution: str = ""
    choices: Sequence[str] = ()
    style: Style = Style()
    # Whether its row holds a model's answer too, which the other columns may then be about.
    is_logged: bool = False

    @classmethod
    def of(cls, item: Item) -> Self:
        """A multiple-choice question, to be answered by reasoning and then a letter."""
        letters = LETTERS[: len(item.choices)]
        options = "\n".join(map("{}. {}".format, letters, item.choices, strict=True))
        shown = {"question": item.question, "choices": item.choices, "options": options}
        return cls(
            f"{item.question}\n\n{options}",
            letters[item.answer],
            shown | {"letters": letters},
            choices=item.choices,
            style=REASONING,
            id=item.id,
            category=item.category,
            cluster=item.cluster,
            origin=item.origin,
            private=item.private,
        )

    @property
    def content(self) -> object:
        return messages(self.prompt)

    @property
    def gold(self) -> object:
        return self.answer

    @property
    def text(self) -> str:
        return plain_text(self.prompt)
