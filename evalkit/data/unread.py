"""Text in a table that no item has. Leaving it out would change what is asked, unseen."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence

from evalkit.data.rows import Table
from evalkit.errors import EvalkitError

# Columns that say something about an item, or give its answer away.
_ABOUT_THE_ITEM = re.compile(
    r"explan|^exp$|rational|reason|solution|justif|analysis|feedback|comment|critique|remark|^notes?$"
    r"|^cot|reference|citation|source$|^src$|origin|url|link|licen[cs]e|author|annotat|generator|model"
    r"|meta|categor|cluster|subject|topic|domain|discipline|subfield|chapter|skill|difficulty|level"
    r"|^tags?$|type$|title$|name$|(^|.{3})u?id$|date$|time$|split$|app$|formula$|answertext$"
)
# Columns that are part of an item however little they hold, and text that is, in any column.
_OF_THE_ITEM = re.compile(r"(image|img|figure|table|prompt|instruction|chosen|rejected)s?\d*")
_FORMULA = re.compile(r"\w\s*=\s*[\w-]|\w\(\S*\)")
_WORDS = 4
# In scripts that put no spaces between words.
_LETTERS = 6


def is_about_the_item(column: str) -> bool:
    return bool(_ABOUT_THE_ITEM.search(column))


def is_prose(text: str) -> bool:
    words = len(text.split(maxsplit=_WORDS))
    if words >= _WORDS or (words > 1 and text.rstrip()[-1] in ".!:="):
        return True
    return not text.isascii() and sum(unicodedata.category(c) == "Lo" for c in text) >= _LETTERS


def is_within(part: str, whole: str) -> bool:
    return part in whole or "".join(part.split()) in "".join(whole.split())


def check_all_read(
    table: Table,
    used: Collection[str | None],
    contents: Sequence[object],
    field: str,
    is_for_a_grader: bool = False,
) -> list[str]:
    """`contents` are what each row became, and `field` could take more text. Gives notes.

    A user's own grader can read any column, so with one, unread text is never an error.
    """
    left_out = []
    for column in table.present:
        if column in used or column in (table["id"], table["category"]):
            continue
        is_needed = _OF_THE_ITEM.fullmatch(column)
        for row, content in zip(table.rows, contents, strict=True):
            texts = texts_in(row.cells.get(column))
            prose = [text for text in texts if is_needed or is_prose(text) or _FORMULA.search(text)]
            read = "\n".join(texts_in(content)) if prose else ""
            if all(is_within(text, read) for text in prose):
                continue
            if not is_about_the_item(column) and not is_for_a_grader:
                raise _unread(table, column, row.origin, field)
            left_out.append(column)
            break
    return [f"the model is not shown the text in {', '.join(left_out)}"] if left_out else []


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from texts_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from texts_in(part)
    elif hasattr(value, "tolist"):
        yield from texts_in(value.tolist())


def _unread(table: Table, column: str, origin: str, field: str) -> EvalkitError:
    both = "+".join(filter(None, [table[field], column]))
    return EvalkitError(
        f"{origin}: the column {column} holds text that the model would not be shown. If it is "
        f'part of the item, use "{table.name}:{field}={both}"; if not, '
        f'"{table.name}:ignore={column}".'
    )
