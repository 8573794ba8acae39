"""The one reader of users' files: CSV, TSV, JSON, JSONL, Parquet and xlsx, gzipped or not."""

import csv
import gzip
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import webencodings

from evalkit.data.rows import Line, Row, column_key
from evalkit.data.unread import is_prose
from evalkit.errors import EvalkitError, first_line

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
MAX_BYTES = 2**30
MAX_ROWS = 2_000_000
_TITLE_ROWS = 20
_WRAPPERS = ("data", "items", "rows", "records", "questions", "examples", "results")


class _Numeral(str):
    """A number in JSON, as it was written: `1e3` and `1.50` are choices, not values."""

    __slots__ = ()


JSON_AS_TEXT = json.JSONDecoder(parse_int=_Numeral, parse_float=_Numeral)


def typed(cell: Any) -> Any:
    """With its JSON numbers as numbers again, and a DataFrame's gaps as None."""
    match cell.tolist() if hasattr(cell, "tolist") else cell:
        case _Numeral() as numeral:
            return json.loads(numeral)
        case list(parts):
            return list(map(typed, parts))
        case dict(fields):
            return {name: typed(value) for name, value in fields.items()}
        case float(number) if math.isnan(number):
            return None
        case other:
            return other


@dataclass(frozen=True)
class Layout:
    """How a reader knows its header row, and what it makes of a table that has none."""

    names: frozenset[str]

    def is_header(self, cells: list[Any]) -> bool:
        return len(self.names.intersection(map(column_key, cells))) >= 2

    def guess_header(self, name: str, lines: list[list[Any]]) -> list[str] | None:
        return None


def read_rows(
    path: Path, layout: Layout, encoding: str | None = None, sheet: str | None = None
) -> list[Row]:
    is_zipped = path.suffix.lower() == ".gz"
    suffix = (Path(path.stem) if is_zipped else path).suffix.lower()
    if suffix not in SUFFIXES:
        raise EvalkitError(f"Cannot read {path}: save it as one of {', '.join(SUFFIXES)}.")
    try:
        _check_size(path, size=path.stat().st_size)
        with gzip.open(path) if is_zipped else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1) if is_zipped else file.read()
        _check_size(path, size=len(data))
        if suffix == ".parquet":
            return _parquet_rows(path, data)
        if suffix == ".xlsx":
            return _grid_rows(path, _sheet_lines(path, data, layout, sheet), layout)
        text = _decode(path, data, encoding)
        if "json" in suffix or (suffix == ".txt" and re.match(r"\s*\[?\s*\{", text)):
            return list(_json_rows(path, text, layout))
        return _grid_rows(path, _csv_lines(path, text, layout), layout)
    except EvalkitError:
        raise
    except json.JSONDecodeError as error:
        raise EvalkitError(f"{path} line {error.lineno}: not valid JSON ({error.msg}).") from error
    except Exception as error:
        raise EvalkitError(f"Cannot read {path}: {first_line(error)}.") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    try:
        _check_size(path, size=path.stat().st_size)
        return _decode(path, path.read_bytes(), encoding)
    except (OSError, LookupError) as error:
        raise EvalkitError(f"Cannot read {path}: {first_line(error)}.") from error


def _check_size(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise EvalkitError(f"{path} is over the limit of 1 GiB or {MAX_ROWS:,} rows. Split it.")


def _decode(path: Path, data: bytes, encoding: str | None) -> str:
    """UTF-8, or what a byte-order mark or the user says. Any guess would garble some files."""
    advice = f'Save it as UTF-8, or name its encoding, as in "{path}:encoding=cp1252".'
    try:
        text = (
            data.decode(encoding) if encoding else webencodings.decode(data, "utf-8", "strict")[0]
        )
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise EvalkitError(f"{path} line {line} is not {error.encoding} text. {advice}") from error
    if "\0" in text:
        raise EvalkitError(f"{path} has null bytes, as UTF-16 does. {advice}")
    return re.sub(r"\r+\n|\r", "\n", text.removeprefix("\ufeff"))


def _parquet_rows(path: Path, data: bytes) -> list[Row]:
    from pyarrow import parquet

    with parquet.ParquetFile(io.BytesIO(data)) as file:
        _check_size(path, rows=file.metadata.num_rows)
        records = file.read().to_pylist()
    return [Row.of(f"{path} row {n}", record.items()) for n, record in enumerate(records, 1)]


def _json_rows(path: Path, text: str, layout: Layout) -> Iterator[Row]:
    """Objects one after another, in a list, or in the one list of an enclosing object."""
    values = list(_json_values(text, 0, len(text)))
    if len(values) == 1 and isinstance(values[0][1], list):
        values = list(_json_values(text, text.index("[") + 1, text.rindex("]")))
    placed = [(f"{path} line {line}", value) for line, value in values]
    if len(values) == 1 and isinstance(outer := values[0][1], dict):
        lists = [key for key in _WRAPPERS if isinstance(outer.get(key), list)]
        if len(lists) == 1 and all(isinstance(row, dict) for row in outer[lists[0]]):
            # A passage or an instruction beside the rows belongs to each.
            common = {
                key: text
                for key, text in outer.items()
                if isinstance(text, str) and is_prose(text) and key != "description"
            }
            placed = [
                (f"{path} item {n}", common | row) for n, row in enumerate(outer[lists[0]], 1)
            ]
        elif outer and all(isinstance(value, dict) for value in outer.values()):
            placed = [(f"{path} item {key}", row) for key, row in _by_index(outer, layout).items()]
    _check_size(path, rows=len(placed))
    for origin, value in placed:
        if not isinstance(value, dict):
            raise EvalkitError(f"{origin}: expected a JSON object with named fields.")
        yield Row.of(origin, value.items())


def _by_index(outer: dict[str, dict[str, Any]], layout: Layout) -> dict[str, dict[str, Any]]:
    """pandas writes a table by column, or else by row, with its index as the keys."""
    if not layout.is_header(list(outer)):
        return outer
    index = dict.fromkeys(key for column in outer.values() for key in column)
    return {key: {name: column.get(key) for name, column in outer.items()} for key in index}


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


def _sheet_lines(path: Path, data: bytes, layout: Layout, name: str | None) -> list[Line]:
    from zipfile import ZipFile

    from evalkit.data.sheets import read_sheets

    with ZipFile(io.BytesIO(data)) as archive:
        _check_size(path, size=sum(member.file_size for member in archive.infolist()))
    sheets = read_sheets(data)
    named = [lines for title, lines in sheets.items() if name in (None, title)]
    headed = [s for s in named if any(layout.is_header(cells) for _, cells in s[:_TITLE_ROWS])]
    candidates = headed or [lines for lines in named if lines]
    if len(candidates) != 1 and (candidates or name):
        raise EvalkitError(
            f'{path} has the sheets {", ".join(sheets)}. Pick one: "{path}:sheet=NAME".'
        )
    return next(iter(candidates), [])


def _grid_rows(path: Path, lines: Sequence[Line], layout: Layout) -> list[Row]:
    lines = [(number, cells) for number, cells in lines if any(map(_filled, cells))]
    if not lines:
        return []
    at = next((i for i, (_, c) in enumerate(lines[:_TITLE_ROWS]) if layout.is_header(c)), None)
    if at is None and (guessed := layout.guess_header(str(path), [cells for _, cells in lines])):
        header, body = guessed, lines
    else:
        header, body = lines[at or 0][1], lines[(at or 0) + 1 :]
        for number, cells in lines[: at or 0]:
            if sum(map(_filled, cells)) >= max(sum(map(_filled, header)), 3):
                raise EvalkitError(f"{path} line {number}: a full row stands above the header.")
    width = max(index for index, name in enumerate(header) if _filled(name)) + 1
    # As a column, text above the header gets the note that any unread text does.
    above = " ".join(str(cell) for _, cells in lines[: at or 0] for cell in cells)
    title = [("sheet title", above)] if is_prose(above) else []
    rows = []
    for number, cells in body:
        origin = f"{path} line {number}"
        if any(map(_filled, cells[width:])):
            raise EvalkitError(
                f"{origin}: more cells than the {width} columns. Quote text that has a separator."
            )
        # Files joined end to end repeat their header.
        if cells != header:
            rows.append(Row.of(origin, [*zip(header, cells, strict=False), *title]))
    return rows


def _filled(cell: object) -> bool:
    return bool(str(cell).strip())
