"""Documents to be read whole: WikiText, a user's file, or a list."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from evalkit.conversation import Prompt, plain_text
from evalkit.data.dataset import Dataset, Record
from evalkit.data.exchanges import PROMPT_FIELDS
from evalkit.data.files import read_text
from evalkit.data.hub import convert, read_hub
from evalkit.data.rows import Row, Table
from evalkit.data.source import DataSource, Source
from evalkit.data.turns import text_or_turns
from evalkit.data.unread import check_all_read
from evalkit.digest import digest
from evalkit.settings import Settings
from evalkit.text import excerpt

type TextSource = DataSource | Sequence[Prompt]
PUBLIC_TEXTS = {"wikitext": ("EleutherAI/wikitext_document_level", "wikitext-2-raw-v1")}
_FIELDS = {
    "text": ("text", "content", "document", "page", "messages", "conversation", "conversations"),
    "system": PROMPT_FIELDS["system"],
}
_PLAIN_SUFFIXES = (".txt", ".md")
# In characters. A plain file has no documents of its own, and intervals need several.
_PASSAGE, _LONGEST = 8_000, 100_000


@dataclass(frozen=True)
class Document(Record):
    body: Prompt

    @property
    def content(self) -> object:
        return self.body

    @property
    def gold(self) -> object:
        return None

    @property
    def text(self) -> str:
        return excerpt(plain_text(self.body), 200)


def read_texts(spec: TextSource, settings: Settings) -> Dataset[Document]:
    if isinstance(spec, list | tuple) and all(isinstance(own, str | list) for own in spec):
        spec = [{"text": own} for own in spec]
    source = Source.parse(spec, settings)
    if source.target in PUBLIC_TEXTS:
        rows = read_hub(*PUBLIC_TEXTS[source.target], "test", settings.data_dir)
        return source.dataset(convert(rows, lambda row: Document(row.get("page"))))
    notes: list[str] = []
    if (path := source.path) and path.suffix.lower() in _PLAIN_SUFFIXES and os.path.isfile(path):  # noqa: PTH113
        source.check_options(["encoding"])
        # Editors differ on how a file ends.
        pieces = _pieces(read_text(path, source.options.get("encoding")).rstrip(), _PASSAGE)
        documents = [Document(own, origin=f"{path} part {n}") for n, own in enumerate(pieces, 1)]
    else:
        table = source.table(_FIELDS, public=["starter_text", *PUBLIC_TEXTS])
        by_row = [_parts(table, row) for row in table.rows]
        documents = [part for own in by_row for part in own]
        contents = [[part.body for part in own] for own in by_row]
        notes = check_all_read(table, table.columns("text"), contents, "text")
    return source.dataset(documents, PUBLIC_TEXTS, notes).select(source.categories)


def _parts(table: Table, row: Row) -> list[Document]:
    table.require("text")
    cell = table.cell(row, "text")
    body = text_or_turns(row, cell)
    if not body:
        raise row.error("the text is empty")
    if not isinstance(body, str):
        if body[0]["role"] == "assistant" or all(turn["role"] != "assistant" for turn in body):
            raise row.error("a conversation needs an assistant's turn that follows another")
        if (system := table.text(row, "system")) and body[0]["role"] != "system":
            body = [{"role": "system", "content": system}, *body]
        return [Document(body, **table.labels(row))]
    whole = Document(str(cell), **table.labels(row))
    if len(body) <= _LONGEST:
        return [whole]
    return [
        replace(whole, body=own, cluster=digest(body)[:12]) for own in _pieces(str(cell), _LONGEST)
    ]


def _pieces(text: str, most: int) -> Iterator[str]:
    """Cut between paragraphs, or else lines or words. No character is lost."""
    start = 0
    while start < len(text):
        stop = start + most
        if stop < len(text):
            cuts = (text.rfind(gap, start + most // 2, stop) for gap in ("\n\n", "\n", " "))
            stop = next((cut for cut in cuts if cut > 0), stop)
        if text[start:stop].strip():
            yield text[start:stop]
        start = stop
