"""A named sequence of items of any kind: ids, selection, sampling and fingerprints."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, overload

from evalkit.digest import digest, draw
from evalkit.errors import EvalkitError, unknown
from evalkit.text import printable


@dataclass(frozen=True, kw_only=True)
class Record:
    id: str = ""
    category: str = ""
    # Items that share a passage or a prompt are not independent evidence.
    cluster: str = ""
    origin: str = field(default="", compare=False)
    # A private item's text stays out of results and reports.
    private: bool = False

    @property
    def content(self) -> object:
        """What the model is shown."""
        raise NotImplementedError

    @property
    def gold(self) -> object:
        """What it is marked against."""
        raise NotImplementedError

    @property
    def text(self) -> str:
        """What stands for the item in a report."""
        raise NotImplementedError

    @property
    def details(self) -> dict[str, object]:
        """What else a reader of the results needs in order to see why it was lost."""
        return {}

    @property
    def name(self) -> str:
        return f"Item {self.id}" + (f" ({self.origin})" if self.origin else "")


@dataclass(frozen=True)
class Origin:
    """What a set was read from, so that a floor can name it in any spelling."""

    name: str
    file: Path | None = None
    categories: tuple[str, ...] = ()
    options: Mapping[str, str] = field(default_factory=dict)
    # Each category, and each named group of them, before any were selected.
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Those of them that have files of their own.
    parts: Mapping[Path, str] = field(default_factory=dict)

    def members(self, names: Sequence[str]) -> frozenset[str]:
        """The categories that these names stand for. No names stand for all."""
        by_key: dict[str, list[str]] = defaultdict(list)
        for name, categories in self.groups.items():
            by_key[_category_key(name)] += categories
        for name in names:
            if _category_key(name) not in by_key:
                raise unknown(f"category in {self.name}", name, sorted(self.groups))
        keys = map(_category_key, names) if names else by_key
        return frozenset(category for key in keys for category in by_key[key])


class Dataset[R: Record](Sequence[R]):
    """`examples` gives few-shot examples. By default they come from the set itself."""

    examples: Callable[[], Sequence[R]]

    def __init__(self, name: str, items: Iterable[R], origin: Origin | None = None) -> None:
        self.name = name
        self._items = everything = list(_identified(items))
        if not everything:
            raise EvalkitError(f"{name} has no items.")
        categories = {item.category: [item.category] for item in everything}
        self.origin = replace(origin or Origin(name), groups=categories)
        # Whether a limit has left items out.
        self.is_sample = False
        # What a reader should know of how it was read.
        self.notes: list[str] = []
        self.examples = lambda: sorted(everything, key=lambda item: draw(item.id))

    @classmethod
    def given(cls, value: object, kind: type[R]) -> Dataset[R] | None:
        """Items that are in memory already, or None if `value` says where to find some."""
        if not isinstance(value, list | tuple | Dataset):
            return None
        if not value:
            raise EvalkitError("There are no items to score.")
        if not all(isinstance(item, kind) for item in value):
            return None
        return value if isinstance(value, Dataset) else Dataset(cls.name_for(value), value)

    @staticmethod
    def name_for(items: Iterable[Record]) -> str:
        """Items that come from no file are named by what they hold."""
        return f"items-{digest(sorted(digest(item.content) for item in items))[:6]}"

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[R]:
        return iter(self._items)

    @overload
    def __getitem__(self, index: int) -> R: ...

    @overload
    def __getitem__(self, index: slice) -> Self: ...

    def __getitem__(self, index: int | slice) -> R | Self:
        return self.holding(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __repr__(self) -> str:
        return printable(f"<{self.name}: {len(self):,} items>")

    def named(self, name: str | None) -> Self:
        if name is None:
            return self
        renamed = copy(self)
        renamed.name, renamed.origin = name, replace(self.origin, name=name)
        return renamed

    def filter(self, keep: Callable[[R], object]) -> Self:
        return self.holding([item for item in self if keep(item)])

    def select(self, names: Sequence[str], groups: Mapping[str, Sequence[str]] = {}) -> Self:
        """The items of some categories, or of named groups of them. No names select all."""
        origin = replace(self.origin, groups={**self.origin.groups, **groups})
        wanted = origin.members(names)
        selected = self.filter(lambda item: item.category in wanted)
        selected.origin = origin
        return selected

    def sample(self, limit: int | None) -> Self:
        """A seeded sample with one item from each category, and the rest in proportion."""
        if not self or (limit is not None and limit < 1):
            raise EvalkitError(f"{self.name} has no items to score. A limit must be at least 1.")
        if limit is None or limit >= len(self):
            return self
        sizes = Counter(item.category for item in self)
        taken: Counter[str] = Counter()
        priority = {}
        for item in sorted(self, key=lambda item: draw("sample", item.id)):
            rank = taken[item.category]
            taken[item.category] += 1
            is_first_of_category = rank == 0
            priority[item.id] = 0 if is_first_of_category else (rank + 0.5) / sizes[item.category]
        chosen = set(sorted(priority, key=priority.__getitem__)[:limit])
        sample = self.filter(lambda item: item.id in chosen)
        sample.is_sample = True
        return sample

    def fingerprints(self) -> dict[str, str]:
        """Hashes that ignore row order, kept apart so that a difference can be named."""
        items = sorted(self, key=lambda item: item.id)
        return {
            "items": digest([item.id for item in items]),
            "text": digest([item.content for item in items]),
            "gold": digest([item.gold for item in items]),
        }

    def holding(self, items: list[R]) -> Self:
        """The same set, with these of its items."""
        subset = copy(self)
        subset._items = items
        return subset


def _category_key(name: str) -> str:
    """`Precise IF` is `precise_if`, but `C#` is not `C`, and `1-1` is not `11`."""
    return re.sub(r"[\s_-]+(?=[^\W\d])", "", name.casefold().strip()).replace("_", " ")


def _identified[R: Record](items: Iterable[R]) -> Iterator[R]:
    """Give every item a unique id and a cluster. Neither depends on its row number."""
    seen: Counter[str] = Counter()
    for item in items:
        content = digest(item.content)[:12]
        name = base = item.id or content
        while seen[name]:
            seen[base] += 1
            name = f"{base}#{seen[base]}"
        seen[name] += 1
        yield replace(item, id=name, cluster=item.cluster or content)
