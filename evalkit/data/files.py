"""The one reader of users' files: CSV, TSV, JSON, JSONL, Parquet and xlsx."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalkit.data.rows import Row, Unreadable, column_key
from evalkit.errors import EvalkitError, first_line

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
MAX_BYTES = 2**30
MAX_ROWS = 2_000_000
_TITLE_ROWS = 20

Line = tuple[int, list[Any]]
# Numbers stay as they were written: `1e3` and `1.50` are choices, not values.
JSON_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str)


@dataclass(frozen=True)
class Layout:
    """How a reader knows its header row, and what it makes of a table that has none."""

    names: frozenset[str]

    def is_header(self, cells: list[Any]) -> bool:
        return len(self.names.intersection(map(column_key, cells))) >= 2

    def guess_header(self, lines: list[list[Any]]) -> list[str] | None:
        return None


def read_rows(
    path: Path, layout: Layout, encoding: str | None = None, sheet: str | None = None
) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise EvalkitError(f"Cannot read {path}: save it as one of {', '.join(SUFFIXES)}.")
    try:
        _check_size(path, size=path.stat().st_size)
        if suffix == ".parquet":
            return _parquet_rows(path)
        if suffix == ".xlsx":
            return _grid_rows(path, _sheet_lines(path, layout, sheet), layout)
        text = _decode(path.read_bytes(), encoding)
        if "json" in suffix:
            return list(_json_rows(path, text))
        return _grid_rows(path, _csv_lines(path, text, layout), layout)
    except EvalkitError:
        raise
    except json.JSONDecodeError as error:
        raise EvalkitError(f"{path} line {error.lineno}: not valid JSON ({error.msg}).") from error
    except Exception as error:
        raise EvalkitError(f"Cannot read {path}: {first_line(error)}.") from error


def _check_size(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise EvalkitError(f"{path} is over the limit of 1 GiB or {MAX_ROWS:,} rows. Split it.")


def _decode(data: bytes, encoding: str | None) -> str:
    from bs4.dammit import UnicodeDammit

    if encoding:
        text = data.decode(encoding)
    else:
        text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    return re.sub(r"\r+\n|\r", "\n", text.removeprefix("\ufeff"))


def _parquet_rows(path: Path) -> list[Row]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        _check_size(path, rows=file.metadata.num_rows)
        records = file.read().to_pylist()
    return [Row.of(f"{path} row {n}", record.items()) for n, record in enumerate(records, 1)]


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    """Objects one after another, in a list, or in the one list of an enclosing object."""
    values = list(_json_values(text, 0, len(text)))
    if len(values) == 1 and isinstance(values[0][1], list):
        values = list(_json_values(text, text.index("[") + 1, text.rindex("]")))
    placed = [(f"{path} line {line}", value) for line, value in values]
    if len(values) == 1 and isinstance(outer := values[0][1], dict):
        lists = [key for key, value in outer.items() if isinstance(value, list)]
        if len(lists) == 1 and lists[0] in ("data", "items", "rows", "records", "questions"):
            placed = [(f"{path} item {n}", value) for n, value in enumerate(outer[lists[0]], 1)]
    _check_size(path, rows=len(placed))
    for origin, value in placed:
        if not isinstance(value, dict):
            raise EvalkitError(f"{origin}: expected a JSON object with named fields.")
        yield Row.of(origin, value.items())


def _json_values(text: str, start: int, stop: int) -> Iterator[tuple[int, Any]]:
    next_value = re.compile(r"[^\s,\ufeff]").search
    line, counted = 1, 0
    while found := next_value(text, start, stop):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        value, start = JSON_AS_TEXT.raw_decode(text, counted)
        yield line, value


def _csv_lines(path: Path, text: str, layout: Layout) -> list[Line]:
    csv.field_size_limit(MAX_BYTES)

    def reader(delimiter: str, strict: bool) -> Any:
        return csv.reader(
            io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
        )

    def fit(delimiter: str) -> tuple[bool, int]:
        """Whether a header shows, and else how many rows agree on their width."""
        first = [cells for _, cells in zip(range(200), reader(delimiter, False), strict=False)]
        widths = Counter(len(cells) for cells in first if len(cells) > 1)
        return any(map(layout.is_header, first[:_TITLE_ROWS])), max(widths.values(), default=0)

    rows = reader(max(",;\t|", key=fit), strict=True)
    lines: list[Line] = []
    start = 1
    try:
        for cells in rows:
            lines.append((start, cells))
            start = rows.line_num + 1
            _check_size(path, rows=len(lines))
    except csv.Error as error:
        raise EvalkitError(
            f"{path} line {start}: {error}. Put the cell in quotes, and double the quotes in it."
        ) from error
    return lines


def _sheet_lines(path: Path, layout: Layout, name: str | None) -> list[Line]:
    from zipfile import ZipFile

    from openpyxl import load_workbook

    with ZipFile(path) as archive:
        _check_size(path, size=sum(member.file_size for member in archive.infolist()))
    values, formulas = load_workbook(path, data_only=True), load_workbook(path)
    sheets = {
        sheet.title: [
            (row[0].row, [_cell(c, formulas[sheet.title][c.coordinate].data_type) for c in row])
            for row in sheet.iter_rows()
        ]
        for sheet in values.worksheets
        if name in (None, sheet.title)
    }
    headed = [s for s in sheets.values() if any(layout.is_header(c) for _, c in s[:_TITLE_ROWS])]
    candidates = headed or [lines for lines in sheets.values() if lines]
    if len(candidates) != 1 and (candidates or name):
        raise EvalkitError(
            f'{path} has the sheets {", ".join(values.sheetnames)}. Pick one: "{path}:sheet=NAME".'
        )
    return next(iter(candidates), [])


def _cell(cell: Any, stored_type: str) -> object:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if cell.data_type == "e" or (value is None and stored_type == "f"):
        lost = "a formula with no result"
    elif value is None or isinstance(value, str) or cell.number_format in ("General", "@"):
        return "" if value is None else re.sub(r"(_x000D_|\r)\n", "\n", str(value))
    elif cell.number_format == "0" and isinstance(value, int):
        return str(value)
    else:
        lost = f"a number or date that shows as {cell.number_format!r}"
    return Unreadable(f"cell {cell.coordinate} holds {lost}. Format it as Text and type it again")


def _grid_rows(path: Path, lines: Sequence[Line], layout: Layout) -> list[Row]:
    lines = [(number, cells) for number, cells in lines if any(map(_filled, cells))]
    if not lines:
        return []
    at = next((i for i, (_, c) in enumerate(lines[:_TITLE_ROWS]) if layout.is_header(c)), None)
    if at is None and (guessed := layout.guess_header([cells for _, cells in lines])):
        header, body = guessed, lines
    else:
        header, body = lines[at or 0][1], lines[(at or 0) + 1 :]
        for number, cells in lines[: at or 0]:
            if sum(map(_filled, cells)) >= max(sum(map(_filled, header)), 3):
                raise EvalkitError(f"{path} line {number}: a full row stands above the header.")
    width = max(index for index, name in enumerate(header) if _filled(name)) + 1
    rows = []
    for number, cells in body:
        origin = f"{path} line {number}"
        if any(map(_filled, cells[width:])):
            raise EvalkitError(
                f"{origin}: more cells than the {width} columns. Quote text that has a separator."
            )
        # Files joined end to end repeat their header.
        if cells != header:
            rows.append(Row.of(origin, zip(header, cells, strict=False)))
    return rows


def _filled(cell: object) -> bool:
    return bool(str(cell).strip())
