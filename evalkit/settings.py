"""A run's settings. They are resolved where a call enters evalkit, and passed down from there."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

type PathLike = str | os.PathLike[str]
# Lets what is written inside it reach the terminal, while pytest is capturing output.
type Uncaptured = Callable[[], AbstractContextManager[object]]
_PROJECT_MARKS = (".git", "pyproject.toml")


def project_folders(start: Path) -> list[Path]:
    """`start` and the folders above it, up to the top of its project."""
    folders = []
    for folder in (start, *start.parents):
        folders.append(folder)
        if any((folder / mark).exists() for mark in _PROJECT_MARKS):
            break
    return folders


def find_upwards(start: Path, name: str) -> Path | None:
    paths = (folder / name for folder in project_folders(start))
    return next((path for path in paths if path.exists()), None)


@dataclass(frozen=True)
class Settings:
    """The defaults are those of a plain script."""

    data_dir: str | None = None
    limit: int | None = None
    # Where these are None, the benchmark and the model decide.
    shots: int | None = None
    chat: bool | None = None
    temperature: float | None = None
    max_new_tokens: int | None = None
    system: str | None = None
    thinking: bool = False
    samples: int = 1
    top_p: float = 1.0
    truncate: bool = False
    cache: bool = True
    trust_remote_code: bool = False
    early_stop: bool = False
    # Whether the run will score `type0_letter`, whose tokens `type0` computes anyway.
    wants_letters: bool = False
    # What to ask where a win rate's reference is a model.
    duel_prompts: str | None = None
    # The folder of the eval that is running, from which its project and fixtures are found.
    eval_folder: Path | None = None
    uncaptured: Uncaptured = field(default=nullcontext)

    def given(
        self,
        *,
        data_dir: PathLike | None = None,
        limit: int | None = None,
        truncate: bool | None = None,
        cache: bool = True,
    ) -> Self:
        """With a call's own arguments in the place of the run's."""
        return replace(
            self,
            data_dir=os.fspath(data_dir) if data_dir else self.data_dir,
            limit=self.limit if limit is None else limit,
            truncate=self.truncate if truncate is None else truncate,
            cache=self.cache and cache,
        )

    @property
    def project(self) -> Path:
        """Data files are named by their path from here."""
        start = self.eval_folder or Path.cwd()
        top = project_folders(start)[-1]
        if top != top.parent:
            return top
        evals = [folder for folder in (start, *start.parents) if folder.name == "evals"]
        return evals[0].parent if evals else Path.cwd()
