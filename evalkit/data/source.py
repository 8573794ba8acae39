"""Where items come from: `NAME_OR_FILE[:category+category][:setting=value]...`."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from evalkit import context
from evalkit.data.files import SUFFIXES, Layout, read_rows
from evalkit.data.hub import read_hub
from evalkit.data.rows import COMMON_FIELDS, Row, Table, column_key
from evalkit.errors import EvalkitError, unknown

STARTER_SETS = ("starter", "starter_pairs", "starter_answers")
_SETTINGS = ("config", "split", "sheet", "encoding")


def bundled(folder: str) -> Path:
    """`evals` or `fixtures`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "_starter"
    return (installed if installed.is_dir() else package.parent) / folder


def _records(rows: Any) -> list[Mapping[str, Any]]:
    rows = rows.to_dict("records") if hasattr(rows, "iloc") else rows
    records = list(rows) if isinstance(rows, Iterable) else [rows]
    if not all(isinstance(record, Mapping) for record in records):
        raise EvalkitError("Expected a name, a file, a Hub id, or a list of items or of dicts.")
    return records


@dataclass(frozen=True)
class Source:
    target: str
    categories: tuple[str, ...]
    settings: dict[str, str]
    data_dir: str | None
    records: Sequence[Mapping[str, Any]] | None = None

    @classmethod
    def parse(
        cls,
        spec: Any,
        data_dir: str | os.PathLike[str] | None = None,
        categories: Iterable[str] | str = (),
        **settings: str,
    ) -> Self:
        """`spec` can also be rows in memory: dicts, a DataFrame or a `datasets.Dataset`."""
        records = None if isinstance(spec, str | os.PathLike) else _records(spec)
        text = os.fspath(spec) if records is None else "items"
        # A colon before a slash is a drive letter's.
        target, *parts = [text] if os.path.isfile(text) else re.split(r":(?![\\/])", text)  # noqa: PTH113
        named = [name for part in parts if "=" not in part for name in part.split("+")]
        named += [categories] if isinstance(categories, str) else categories
        given = dict(part.split("=", 1) for part in parts if "=" in part)
        folder = os.fspath(data_dir) if data_dir else context.current().data_dir
        return cls(target, tuple(sorted(named)), given | settings, folder, records)

    @property
    def path(self) -> Path | None:
        if self.target in STARTER_SETS:
            file = f"{self.target}.jsonl"
            return context.current().find_fixture(file) or bundled("fixtures") / file
        path = Path(self.target).expanduser()
        return path if path.suffix.lower() in SUFFIXES or path.is_file() else None

    @property
    def name(self) -> str:
        """The name in tables, thresholds and baselines. It holds no machine's paths."""
        parts = [self.settings[key] for key in ("config", "split", "sheet") if key in self.settings]
        stem = self.path.stem if self.path else self.target
        return ":".join(filter(None, [stem, *parts, "+".join(self.categories)]))

    def check_settings(self, known: Iterable[str]) -> None:
        known = list(known)
        for setting in self.settings.keys() - known:
            raise unknown(f"setting for {self.target}", setting, known or ["no settings"])

    def table(
        self,
        fields: Mapping[str, Sequence[str]],
        *,
        settings: Sequence[str] = (),
        public: Iterable[str] = (),
        layout: type[Layout] = Layout,
    ) -> Table:
        """Read a user's file or Hub set. `public` names are offered if it is neither."""
        fields = {**fields, **COMMON_FIELDS}
        self.check_settings([*fields, *settings, *_SETTINGS])
        mapped = {field: column for field, column in self.settings.items() if field in fields}
        names = {alias for aliases in fields.values() for alias in aliases}
        names.update(map(column_key, mapped.values()))
        return Table(self.target, self._rows(layout(frozenset(names)), public), fields, mapped)

    def _rows(self, layout: Layout, public: Iterable[str]) -> list[Row]:
        get = self.settings.get
        if self.records is not None:
            return [Row.of(f"row {n}", row.items()) for n, row in enumerate(self.records, 1)]
        if path := self.path:
            if not path.is_file():
                raise EvalkitError(f"There is no file {path} (looking from {Path.cwd()}).")
            return read_rows(path, layout, get("encoding"), get("sheet"))
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.target):
            return read_hub(self.target, get("config"), get("split"), self.data_dir)
        raise unknown("data set", self.target, public, ", a file, or a Hub id")
