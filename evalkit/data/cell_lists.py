"""A list held in a cell, as JSON or as Python or numpy print it. It is parsed, never run."""

import ast
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from tokenize import STRING, generate_tokens
from typing import Any

from evalkit.data.files import JSON_AS_TEXT
from evalkit.data.rows import Row, Table
from evalkit.data.source import Source
from evalkit.errors import EvalkitError


def list_from_text(row: Row, text: str) -> Any:
    value = parsed(text)
    if not isinstance(value, list | dict):
        raise row.error('write the choices as a list, like ["red", "blue"], or one to a column')
    return value


def parsed(text: str) -> object:
    """None if it cannot be read."""
    try:
        return JSON_AS_TEXT.decode(text)
    except ValueError:
        pass
    try:
        return _python_literal(text)
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return None


def _python_literal(text: str) -> object:
    whole = ast.parse(text, mode="eval").body
    if not isinstance(whole, ast.List | ast.Tuple):
        return ast.literal_eval(whole)
    literals = list(map(ast.literal_eval, whole.elts))
    if any(isinstance(literal, list | tuple | set) for literal in literals):
        return None
    # Python joins texts that have no comma between them. numpy writes none at all.
    if re.search(r"""["']\s*["']""", text):
        tokens = generate_tokens(io.StringIO(text).readline)
        texts = [ast.literal_eval(token.string) for token in tokens if token.type == STRING]
        constants = [node.value for node in ast.walk(whole) if isinstance(node, ast.Constant)]
        if len(texts) > sum(isinstance(constant, str) for constant in constants):
            return texts if literals == ["".join(texts)] else None
    lines = text.encode().splitlines()
    # Numbers stay as they were written.
    return [
        literal
        if isinstance(literal, str | dict)
        else lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode()
        for node, literal in zip(whole.elts, literals, strict=True)
    ]


def with_lists(
    source: Source, table: Table, columns: Sequence[str], every_row: bool = True
) -> Sequence[Row]:
    """In a CSV cell or a sheet, several answers look just like one answer that is a list.

    Unless the user says which they are, that is an error: if `every_row` has one, or else if any.
    """
    setting = source.options.get("cells")
    has_types = re.search(r"\.(json|ndjson|parquet)", source.target, re.IGNORECASE)
    if setting == "text" or (has_types and not setting):
        return table.rows
    lists = [
        {column: texts for column in columns if (texts := _texts_listed(row.get(column)))}
        for row in table.rows
    ]
    if setting == "lists":
        both = zip(table.rows, lists, strict=True)
        return [replace(row, cells=row.cells | own) for row, own in both]
    if setting or (all if every_row else any)(lists):
        raise EvalkitError(
            f"{table.name}: cells that hold a list could be several answers or one. Say which: "
            f'"{table.name}:cells=lists" or "{table.name}:cells=text".'
        )
    return table.rows


def _texts_listed(cell: object) -> list[str]:
    is_listed = isinstance(cell, str) and re.match(r"""\s*\[\s*["']""", cell)
    value = parsed(str(cell).strip()) if is_listed else None
    return value if isinstance(value, list) and all(isinstance(v, str) for v in value) else []
