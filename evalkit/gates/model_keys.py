"""Which model a `[models."NAME"]` section is about, however either is spelled."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path

from evalkit.backends.served.address import is_url, place_of, with_settings
from evalkit.backends.transformers.checkpoint import holds_model
from evalkit.errors import EvalkitError

PATTERN, EXACT, EXACT_REVISION = 1, 2, 3
_SNAPSHOT = re.compile(r"models--([^/]+)--([^/]+)/snapshots/([^/]+)$")


def closeness(key: str, model: str, roots: Sequence[Path]) -> int:
    """0 if the key is about another model. A relative key can start from any of `roots`."""
    if is_url(key) or is_url(model):
        return _closeness_of_servers(key, model) if is_url(key) and is_url(model) else 0
    key = os.path.normpath(Path(key).expanduser())
    names = [name.lower() for name in _names(model)]
    folder = Path(model).expanduser()
    paths = {Path(os.path.abspath(folder)), folder.resolve()} if folder.is_dir() else set()  # noqa: PTH100
    if key.lower() in names or any((root / key).resolve() in paths for root in roots):
        return EXACT_REVISION if "@" in key else EXACT
    # A folder of checkpoints stands for them all.
    holders = {(root / key).resolve() for root in roots if not holds_model(root / key)}
    if any(holders.intersection(path.parents) for path in paths):
        return PATTERN
    # Brackets are far more often part of a run's name than a class of characters.
    for pattern in {key, key.replace("[", "[[]")}:
        by_name = any(fnmatchcase(name, pattern.lower()) for name in names)
        if by_name or any(_covers(pattern, root, paths) for root in roots if paths):
            return PATTERN
    return 0


def _closeness_of_servers(key: str, model: str) -> int:
    """A key with no name or revision is about any at that URL."""
    (place, wanted), (server, naming) = place_of(key), place_of(model)
    if any(_untagged(naming.get(setting, "")) != _untagged(own) for setting, own in wanted.items()):
        return 0
    if place == server:
        return EXACT + len(wanted)
    return (
        PATTERN
        if fnmatchcase(server, place) or fnmatchcase(server, place.removesuffix("/v1"))
        else 0
    )


def served_names(url: str, name: str) -> list[str]:
    """All that a section can call a served model."""
    has_name = "name" in place_of(url)[1]
    return [url if has_name else with_settings(url, name=name), name, _untagged(name)]


def _untagged(name: str) -> str:
    """Ollama's default tag can be left out."""
    return name.removesuffix(":latest")


def _names(model: str) -> Iterator[str]:
    path = Path(os.path.normpath(model))
    yield from (path.as_posix(), path.name)
    if path.is_dir():
        yield path.resolve().name
        if snapshot := _SNAPSHOT.search(path.resolve().as_posix()):
            yield from (
                f"{snapshot[1]}/{snapshot[2]}",
                f"{snapshot[1]}/{snapshot[2]}@{snapshot[3]}",
            )
    elif "@" in model:
        yield from _names(model.partition("@")[0])
    else:
        yield f"{model}@main"


def _covers(pattern: str, root: Path, paths: Collection[Path]) -> bool:
    whole = os.path.normpath(Path(glob.escape(str(root)), pattern))
    if any(fnmatchcase(str(path), whole) for path in paths) and os.sep in pattern:
        return True
    # Through links, in either direction. A star also covers what lies deeper.
    matches = {Path(match).resolve() for match in glob.iglob(whole)}  # noqa: PTH207
    covered = {own for path in paths for own in (path, *path.parents)}
    return bool(matches & (covered if pattern.endswith("*") else set(paths)))


def check_spelling(name: str, keys: Collection[str]) -> None:
    """Hub ids and model names cannot be checked on reading, so near misses are caught in use.

    Names that differ in a number or by a whole word, as sizes and fine-tunes do, are different.
    """

    def shape(text: str) -> tuple[list[str], int]:
        return re.findall(r"\d+", text), len(re.findall(r"[^\W_]+", text))

    alike = [key for key in keys if shape(key) == shape(name) and not Path(key).exists()]
    if near := get_close_matches(name, alike, n=1, cutoff=0.93):
        raise EvalkitError(
            f"There are floors for {near[0]!r} and none for {name!r}. Mend the spelling, or give "
            "both a floor."
        )
