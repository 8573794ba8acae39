"""A row of any table, with its cells found by name and kept as text."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from evalkit.errors import EvalkitError

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
# A line's number and its cells.
type Line = tuple[int, list[Any]]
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

    def is_readable(self, column: str) -> bool:
        return not isinstance(self.cells.get(column), Unreadable)

    def text(self, column: str | None) -> str:
        return self.as_text(self.get(column))

    def as_text(self, value: object) -> str:
        if isinstance(value, str):
            if not value.isascii() and _HALF_CHARACTER.search(value):
                raise self.error("the text holds half of a character, as a cut emoji leaves")
            return value.strip()
        if _is_missing(value):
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
        ignored: str = "",
    ) -> None:
        if not rows:
            raise EvalkitError(f"{name} has no items.")
        self.name = name
        self.rows = rows
        self.present = list(dict.fromkeys(column for row in rows for column in row.cells))
        self._columns = {field: self._named(columns, field) for field, columns in mapped.items()}
        left_out = self._named(ignored, "ignore") if ignored else []
        self.present = [column for column in self.present if column not in left_out]
        # One column serves one field, so that no text is read twice.
        taken = {column for columns in self._columns.values() for column in columns}
        # Columns that have another of a field's usual names.
        self._rivals: dict[str, list[str]] = {}
        for field in (field for field in fields if field not in mapped):
            found = [
                alias for alias in fields[field] if alias in self.present and alias not in taken
            ]
            filled = list(filter(self.has_values, found))
            self._columns[field], self._rivals[field] = (filled or found)[:1], filled[1:]
            taken.update(self._columns[field])

    def __getitem__(self, field: str) -> str | None:
        return next(iter(self._columns[field]), None)

    def columns(self, field: str) -> list[str]:
        """More than one only if the user has joined them."""
        return self._columns[field]

    def forget(self, field: str) -> None:
        self._columns[field] = []

    def check_rivals(self, field: str, differs: Callable[[str], bool]) -> None:
        """A sheet of results has both the right answer and the one given, under any two names."""
        if rival := next(filter(differs, self._rivals.get(field, [])), None):
            raise EvalkitError(
                f"{self.name}: {self[field]} and {rival} could each be the {field}, and they "
                f'differ. Say which it is: "{self.name}:{field}={self[field]}" or '
                f'"{self.name}:{field}={rival}".'
            )

    def has_values(self, column: str) -> bool:
        cells = (row.cells.get(column) for row in self.rows)
        return any(str(cell).strip() for cell in cells if not _is_missing(cell))

    def cell(self, row: Row, field: str) -> Any:
        return self.text(row, field) if len(self._columns[field]) > 1 else row.get(self[field])

    def text(self, row: Row, field: str) -> str:
        """Several columns, or a list of sentences, are read as paragraphs."""
        cells = [row.get(column) for column in self._columns[field]]
        parts = (part for cell in cells for part in (cell if isinstance(cell, list) else [cell]))
        return "\n\n".join(filter(None, map(row.as_text, parts)))

    def to_ignore(self, field: str) -> str:
        return f'To leave it out, use "{self.name}:ignore={self[field]}"'

    def require(self, field: str) -> str:
        if column := self[field]:
            return column
        raise self._missing(field, field)

    def labels(self, row: Row) -> dict[str, Any]:
        """What every kind of item has."""
        named = {field: " ".join(map(row.text, self._columns[field])) for field in COMMON_FIELDS}
        # A canary string asks that the text stays off the web.
        is_private = "canarystring" in row.cells or "canary" in row.cells
        return {**named, "origin": row.origin, "private": is_private}

    def _named(self, columns: str, field: str) -> list[str]:
        for name in columns.split("+"):
            if column_key(name) not in self.present:
                raise self._missing(repr(name), field)
        return list(dict.fromkeys(map(column_key, columns.split("+"))))

    def _missing(self, column: str, field: str) -> EvalkitError:
        return EvalkitError(
            f"{self.name} has no {column} column; it has {', '.join(self.present)[:200]}. "
            f'Name the column with "{self.name}:{field}=COLUMN". For another layout, make the '
            "rows in Python, and pass that list of dicts in the place of the file."
        )


def _is_missing(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))
