"""Preference data: RewardBench, and users' own pairs or best-of-n sets."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from evalkit.conversation import Message, Prompt, messages, plain_text
from evalkit.data.cell_lists import with_lists
from evalkit.data.dataset import Dataset, Record
from evalkit.data.exchanges import (
    PROMPT_FIELDS,
    read_prompt,
    read_response,
)
from evalkit.data.hub import convert, read_hub
from evalkit.data.labels import label_key, meanings
from evalkit.data.rows import Row, Table
from evalkit.data.source import DataSource, Source
from evalkit.data.turns import is_transcript, split_transcripts
from evalkit.data.unread import check_all_read
from evalkit.digest import digest
from evalkit.settings import Settings

PUBLIC_PREFERENCES = {
    "rewardbench": ("allenai/reward-bench", "filtered"),
    "rewardbench2": ("allenai/reward-bench-2", "test"),
}
_SIDES = ("response", "output", "answer", "completion")
_FIELDS = {
    **PROMPT_FIELDS,
    "chosen": ("chosen", "chosenresponse", "preferred"),
    "rejected": ("rejected", "rejectedresponse"),
    "a": (*(f"{side}{mark}" for side in _SIDES for mark in "01a"), "a"),
    "b": (*(f"{side}{mark}" for side in _SIDES for mark in "12b"), "b"),
    "label": ("label", "winner", "preference", "finallabel", "final"),
}


@dataclass(frozen=True)
class Preference(Record):
    """Every `chosen` answer is better than every `rejected` one, unless it is a `tie`."""

    prompt: Prompt
    chosen: Sequence[str]
    rejected: Sequence[str]
    tie: bool = False

    @property
    def answers(self) -> list[str]:
        return [*self.chosen, *self.rejected]

    @property
    def content(self) -> object:
        return messages(self.prompt), sorted(self.answers)

    @property
    def gold(self) -> object:
        return None if self.tie else self.chosen

    @property
    def text(self) -> str:
        return plain_text(self.prompt)

    @property
    def details(self) -> dict[str, object]:
        return {"chosen": list(self.chosen), "rejected": list(self.rejected)}


type PreferenceSource = DataSource | Sequence[Preference]


def read_preferences(
    spec: PreferenceSource,
    settings: Settings,
    categories: Iterable[str] | str = (),
    options: Mapping[str, str] = {},
) -> Dataset[Preference]:
    if given := Dataset.given(spec, Preference):
        return given
    source = Source.parse(spec, settings, categories, options)
    notes: list[str] = []
    if source.target in PUBLIC_PREFERENCES:
        source.check_options([])
        hub_id, split = PUBLIC_PREFERENCES[source.target]
        items = convert(read_hub(hub_id, None, split, settings.data_dir), _rewardbench)
    else:
        table = source.table(
            _FIELDS, options=["labels", "cells"], public=["starter_pairs", *PUBLIC_PREFERENCES]
        )
        if table["a"] and not table["chosen"]:
            sides = table.require("a"), table.require("b")
            items = _labelled_pairs(table, source.options.get("labels"))
        else:
            sides = table.require("chosen"), table.require("rejected")
            rows = with_lists(source, table, sides)
            items = [_preference(table, row, *sides) for row in rows]
        used = {column for field in PROMPT_FIELDS for column in table.columns(field)}
        contents = [(item.prompt, item.answers) for item in items]
        notes = check_all_read(table, {*used, *sides, table["label"]}, contents, "input")
    clustered = [replace(item, cluster=digest(messages(item.prompt))[:12]) for item in items]
    return source.dataset(clustered, PUBLIC_PREFERENCES, notes).select(source.categories)


def _rewardbench(row: Row) -> Preference:
    chosen, rejected = (
        [side] if isinstance(side, str) else list(side)
        for side in (row.get("chosen"), row.get("rejected"))
    )
    subset = row.text("subset")
    # Ids repeat between subsets.
    id = f"{subset}/{row.text('id')}"
    return Preference(row.get("prompt"), chosen, rejected, id=id, category=subset)


def _preference(table: Table, row: Row, better: str, worse: str, tie: bool = False) -> Preference:
    cells = row.get(better), row.get(worse)
    if not table["prompt"] and all(map(is_transcript, cells)):
        before, *answers = split_transcripts(row, *cells)
        chosen, rejected = ([answer] for answer in answers)
    else:
        (before, chosen), (also_before, rejected) = _side(row, better), _side(row, worse)
        if before != also_before:
            raise row.error("the two conversations differ before their last turn")
    return Preference(read_prompt(table, row, before), chosen, rejected, tie, **table.labels(row))


def _side(row: Row, column: str) -> tuple[list[Message], list[str]]:
    value = row.get(column)
    if value and isinstance(value, list) and not isinstance(value[0], dict):
        return [], [row.as_text(answer) for answer in value]
    before, answer = read_response(row, column)
    return before, [answer]


def _labelled_pairs(table: Table, setting: str | None) -> list[Preference]:
    a, b = table.require("a"), table.require("b")
    raters = [column for column in table.present if re.fullmatch(r"annotator\d+", column)]
    columns = raters if raters and not table["label"] else [table.require("label")]
    cast = ([label_key(row.text(column)) for column in columns] for row in table.rows)
    votes = [list(filter(None, own)) or [""] for own in cast]
    winners = meanings(table, {vote for row in votes for vote in row if vote}, setting)

    def names_others(column: str) -> bool:
        named = (winners.get(label_key(row.text(column))) for row in table.rows)
        return any(
            own not in (None, winners.get(v[0])) for own, v in zip(named, votes, strict=True)
        )

    table.check_rivals("label", names_others)
    pairs = []
    for row, labels in zip(table.rows, votes, strict=True):
        tally = Counter(map(winners.get, labels))
        if None in tally:
            raise row.error(
                f"the label {'/'.join(labels)[:60]!r} names no answer and no tie. Say which do, as "
                f'in "{table.name}:labels=left/right/same"'
            )
        winner, count = tally.most_common(1)[0]
        tie = winner == "tie" or 2 * count <= len(labels)
        pairs.append(_preference(table, row, *((b, a) if winner == "b" else (a, b)), tie))
    return pairs
