"""A workbook's cells as a reader sees them. Only the cells that exist cost anything."""

import io
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from openpyxl import load_workbook
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.rich_text import CellRichText
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._reader import WorkSheetParser

from evalkit.data.rows import Line, Unreadable

type Sheets = dict[str, list[Line]]
_PLAIN = "0123456789+-\N{MINUS SIGN}=()"
_SHIFTED = {
    "superscript": ("^", str.maketrans(_PLAIN, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾")),
    "subscript": ("_", str.maketrans(_PLAIN, "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎")),
}


def read_sheets(data: bytes) -> Sheets:
    """The lines of each sheet that hold anything, by its name."""
    book = load_workbook(io.BytesIO(data), read_only=True, rich_text=True)
    return {sheet.title: _lines(sheet) for sheet in book.worksheets}


def _lines(sheet: Any) -> list[Line]:
    lines = []
    with _parser(sheet, data_only=True) as values, _parser(sheet, data_only=False) as formulas:
        for (number, row), (_, stored) in zip(values.parse(), formulas.parse(), strict=True):
            filled = {
                cell["column"]: _cell(ReadOnlyCell(sheet, **cell), own["data_type"])
                for cell, own in zip(row, stored, strict=True)
                if own["value"] is not None
            }
            if filled:
                lines.append((number, [filled.get(at + 1, "") for at in range(max(filled))]))
    for merged in values.merged_cells.mergeCell if values.merged_cells else []:
        _fill_down(lines, merged.ref)
    return lines


@contextmanager
def _parser(sheet: Any, data_only: bool) -> Iterator[WorkSheetParser]:
    """openpyxl's full mode makes every cell up to the last, and its other loses text's format."""
    with sheet._get_source() as source:
        yield WorkSheetParser(source, sheet._shared_strings, data_only, rich_text=True)


def _fill_down(lines: list[Line], merged: str) -> None:
    """A merged cell belongs to each of its rows. Across columns it is still one cell."""
    left, top, _, bottom = range_boundaries(merged)
    start, stop = (bisect_right(lines, row, key=lambda line: line[0]) for row in (top, bottom))
    if start and lines[start - 1][0] == top and left <= len(first := lines[start - 1][1]):
        for _, cells in lines[start:stop]:
            cells += [""] * (left - len(cells))
            cells[left - 1] = first[left - 1]


def _cell(cell: Any, stored_type: str) -> object:
    value = cell.value
    if isinstance(value, CellRichText):
        if any(getattr(getattr(run, "font", None), "strike", False) for run in value):
            return _struck_out(cell)
        value = "".join(map(_run, value))
    if value is not None and cell.font.strike:
        return _struck_out(cell)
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


def _struck_out(cell: Any) -> Unreadable:
    return Unreadable(f"cell {cell.coordinate} holds text that is struck out. Delete it")


def _run(run: Any) -> str:
    """A stretch of a cell's text. Raised or lowered, 103 is 10³ and xn is x^(n)."""
    text, shift = str(run), getattr(getattr(run, "font", None), "vertAlign", None)
    if shift not in _SHIFTED or not text.strip():
        return text
    mark, characters = _SHIFTED[shift]
    if set(text.strip()) <= set(_PLAIN):
        return text.translate(characters)
    return text.replace(text.strip(), f"{mark}({text.strip()})")
