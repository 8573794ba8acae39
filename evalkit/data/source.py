"""Where items come from: `NAME_OR_FILE[:category+category][:setting=value]...`."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd

from evalkit.data.dataset import Dataset, Origin, Record
from evalkit.data.files import SUFFIXES, Layout, read_rows
from evalkit.data.hub import read_hub
from evalkit.data.rows import COMMON_FIELDS, Row, Table, column_key
from evalkit.errors import EvalkitError, unknown
from evalkit.identity.files import file_name
from evalkit.settings import PathLike, Settings, find_upwards

STARTER_SETS = ("starter", "starter_pairs", "starter_answers", "starter_sums", "starter_text")
_PARTS = ("config", "split", "sheet")
# These say how the same items are written, so they are no part of a name.
NOTATIONS = ("encoding", "answers", "labels", "ignore", "questions", "cells", "grader")
# The last of several pluses, so that C++ is a category.
_JOIN = re.compile(r"\+(?=[^+])")

# Dicts, a DataFrame or a `datasets.Dataset`.
type Rows = Iterable[Mapping[str, object]] | pd.DataFrame
type DataSource = PathLike | Rows


def bundled(folder: str) -> Path:
    """`evals` or `fixtures`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "_starter"
    return (installed if installed.is_dir() else package.parent) / folder


def _records(rows: object) -> list[Mapping[str, object]]:
    rows = rows.to_dict("records") if isinstance(rows, pd.DataFrame) else rows
    records = list(rows) if isinstance(rows, Iterable) else None
    if records is None or not all(isinstance(record, Mapping) for record in records):
        raise EvalkitError("Expected a name, a file, a Hub id, or a list of items or of dicts.")
    return records


@dataclass(frozen=True)
class Source:
    target: str
    categories: tuple[str, ...]
    options: dict[str, str]
    settings: Settings
    records: Sequence[Mapping[str, object]] | None = None

    @classmethod
    def parse(
        cls,
        spec: object,
        settings: Settings,
        categories: Iterable[str] | str = (),
        options: Mapping[str, str] = {},
    ) -> Self:
        """`spec` can also be rows in memory."""
        text, records = (
            (os.fspath(spec), None)
            if isinstance(spec, str | os.PathLike)
            else ("items", _records(spec))
        )
        # A colon before a slash is a drive letter's.
        target, *parts = [text] if os.path.isfile(text) else re.split(r":(?![\\/])", text)  # noqa: PTH113
        named = [name for part in parts if "=" not in part for name in _JOIN.split(part)]
        named += [categories] if isinstance(categories, str) else categories
        given = dict(part.split("=", 1) for part in parts if "=" in part)
        return cls(target, tuple(sorted(named)), {**given, **options}, settings, records)

    @property
    def path(self) -> Path | None:
        if self.target in STARTER_SETS:
            file, folder = f"{self.target}.jsonl", self.settings.eval_folder
            own = find_upwards(folder, f"fixtures/{file}") if folder else None
            return own or bundled("fixtures") / file
        if self.records is not None:
            return None
        path = Path(self.target).expanduser()
        return path if path.suffix.lower() in (*SUFFIXES, ".gz") or path.is_file() else None

    def dataset[R: Record](
        self, items: Iterable[R], built_in: Collection[str] = (), notes: Sequence[str] = ()
    ) -> Dataset[R]:
        """The items under their name, which no `built_in` set may be mistaken for."""
        path = self.path
        if self.records is not None:
            base = Dataset.name_for(items := list(items))
        elif path and self.target not in STARTER_SETS:
            base = file_name(path, self.settings.project, SUFFIXES, [*STARTER_SETS, *built_in])
        else:
            base = self.target
        options = {key: value for key, value in self.options.items() if key not in NOTATIONS}
        parts = [options[key] for key in _PARTS if key in options]
        columns = [f"{key}={options[key]}" for key in sorted(options) if key not in _PARTS]
        name = ":".join(filter(None, [base, *parts, *columns, "+".join(self.categories)]))
        origin = Origin(base, path.resolve() if path else None, self.categories, options)
        # GPQA's authors ask that its text is not published, from whichever copy it comes.
        if "gpqa" in base.lower():
            items = [replace(item, private=True) for item in items]
        dataset = Dataset(name, items, origin)
        dataset.notes = list(notes)
        return dataset

    def check_options(self, known: Iterable[str]) -> None:
        known = list(known)
        if strays := self.options.keys() - known:
            raise unknown(f"setting for {self.target}", min(strays), known or ["no settings"])

    def table(
        self,
        fields: Mapping[str, Sequence[str]],
        *,
        options: Sequence[str] = (),
        public: Iterable[str] = (),
        layout: type[Layout] = Layout,
    ) -> Table:
        """Read a user's file or Hub set. `public` names are offered if it is neither."""
        fields = {**fields, **COMMON_FIELDS}
        self.check_options([*fields, *options, *_PARTS, "encoding", "ignore"])
        mapped = {field: column for field, column in self.options.items() if field in fields}
        names = {alias for aliases in fields.values() for alias in aliases}
        names.update(column_key(part) for own in mapped.values() for part in own.split("+"))
        rows = self._rows(layout(frozenset(names)), public)
        return Table(self.target, rows, fields, mapped, self.options.get("ignore", ""))

    def _rows(self, layout: Layout, public: Iterable[str]) -> list[Row]:
        get = self.options.get
        if self.records is not None:
            return [Row.of(f"row {n}", row.items()) for n, row in enumerate(self.records, 1)]
        if path := self.path:
            if not path.is_file():
                raise EvalkitError(f"There is no file {path} (looking from {Path.cwd()}).")
            return read_rows(path, layout, get("encoding"), get("sheet"))
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.target):
            return read_hub(self.target, get("config"), get("split"), self.settings.data_dir)
        raise unknown("data set", self.target, public, ", a file, or a Hub id")
