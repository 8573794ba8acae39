"""A row of any table, with its cells found by name and kept as text."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from evalkit.errors import EvalkitError

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
COMMON_FIELDS = {
    "id": ("id", "questionid", "idx", "uid"),
    "category": ("category", "subject", "subset", "topic", "dataset"),
}


@lru_cache(maxsize=4096)
def column_key(name: object) -> str:
    """`Answer Key`, `answer_key` and `answerKey` are one column."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


@dataclass(frozen=True)
class Unreadable:
    """A spreadsheet cell whose text was lost. It is an error only if it is needed."""

    reason: str


@dataclass(frozen=True)
class Row:
    origin: str
    cells: dict[str, Any]
    split: str = ""

    @classmethod
    def of(cls, origin: str, cells: Iterable[tuple[object, Any]], split: str = "") -> Self:
        row = cls(origin, {}, split)
        for name, value in cells:
            key = column_key(name)
            repeated = key in row.cells
            row.cells[key] = Unreadable(f"two columns are named {name!r}") if repeated else value
        return row

    def get(self, column: str | None) -> Any:
        value: Any = self.cells.get(column) if column else None
        if isinstance(value, Unreadable):
            raise self.error(value.reason)
        return value.tolist() if hasattr(value, "tolist") else value

    def text(self, column: str | None) -> str:
        return self.as_text(self.get(column))

    def as_text(self, value: object) -> str:
        if isinstance(value, str):
            if not value.isascii() and _HALF_CHARACTER.search(value):
                raise self.error("the text holds half of a character, as a cut emoji leaves")
            return value.strip()
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, bool | int | float):
            return str(value).lower()
        raise self.error(f"expected text, but found a {type(value).__name__}")

    def error(self, problem: str) -> EvalkitError:
        return EvalkitError(f"{self.origin}: {problem}.")


class Table:
    """Rows, and for each field that a reader wants, the column that holds it."""

    def __init__(
        self,
        name: str,
        rows: Sequence[Row],
        fields: Mapping[str, Sequence[str]],
        mapped: Mapping[str, str],
    ) -> None:
        if not rows:
            raise EvalkitError(f"{name} has no items.")
        self.name = name
        self.rows = rows
        self.present = list(dict.fromkeys(column for row in rows for column in row.cells))
        self._columns = {
            field: next((alias for alias in aliases if alias in self.present), None)
            for field, aliases in fields.items()
        }
        for field, column in mapped.items():
            self._columns[field] = column_key(column)
            for part in column.split("+"):
                if column_key(part) not in self.present:
                    raise self._missing(repr(part), field)

    def __getitem__(self, field: str) -> str | None:
        return self._columns[field]

    def require(self, field: str) -> str:
        if column := self[field]:
            return column
        raise self._missing(field, field)

    def labels(self, row: Row) -> dict[str, Any]:
        """What every kind of item has."""
        named = {field: row.text(self[field]) for field in COMMON_FIELDS}
        return {**named, "origin": row.origin}

    def _missing(self, column: str, field: str) -> EvalkitError:
        return EvalkitError(
            f"{self.name} has no {column} column; it has {', '.join(self.present)[:200]}. "
            f'Name the column with "{self.name}:{field}=COLUMN".'
        )
