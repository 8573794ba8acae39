"""Data sets from the Hub, or from a folder of downloaded ones."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evalkit.data.dataset import Record
from evalkit.data.rows import Row
from evalkit.errors import EvalkitError, first_line
from evalkit.writing import write_atomically


def read_hub(name: str, config: str | None, split: str | None, data_dir: str | None) -> list[Row]:
    """With no `split`: the test split, or the only one."""
    if not data_dir:
        return _fetch(name, config, split)
    folder = copy_of(name, data_dir)
    # `datasets` caches a folder by its name and card, and would serve another folder's rows.
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return _read(name, str(folder), config, split, cache_dir=scratch)


def copy_of(name: str, data_dir: str) -> Path:
    folder = Path(data_dir, name).expanduser()
    if not folder.is_dir():
        raise EvalkitError(f"{folder} does not exist. {_download_hint(name, data_dir)}")
    return folder


@lru_cache(maxsize=16)
def _fetch(name: str, config: str | None, split: str | None) -> list[Row]:
    """Once a process: each prompt's test asks again, and must get the same version."""
    return _read(name, name, config, split)


def _read(
    name: str, location: str, config: str | None, split: str | None, **cache: str
) -> list[Row]:
    import datasets

    def load(**options: Any) -> Any:
        loaded = datasets.load_dataset(location, config, split=split, **cache, **options)
        if split:
            return loaded
        if "test" in loaded or len(loaded) == 1:
            return loaded["test" if "test" in loaded else next(iter(loaded))]
        raise EvalkitError(f'{name} has the splits {", ".join(loaded)}. Use "{name}:split=NAME".')

    try:
        with _no_progress_bars(datasets):
            data = load()
            records = _as_text(data, load) if data.info.builder_name == "csv" else data.to_list()
    except EvalkitError:
        raise
    except Exception as error:
        raise EvalkitError(
            f"Cannot load the data set {location}: {first_line(error)}. Check the name. If it is "
            f"gated or private, accept its terms at https://huggingface.co/datasets/{name} and run "
            f"`hf auth login`. {_download_hint(name, 'DIR')}"
        ) from error
    return [
        Row.of(f"{name} {data.split} row {number}", record.items(), str(data.split))
        for number, record in enumerate(records, 1)
    ]


def _as_text(data: Any, load: Callable[..., Any]) -> list[dict[str, str]]:
    """The CSV loader has turned the choice "None" into nothing, and "007" into 7.

    Without the Hub, `datasets` cannot find a load with other options in its cache. So the text is
    kept beside the first load's file, whose folder is this version's own.
    """
    import datasets

    kept = Path(data.cache_files[0]["filename"]).with_suffix(".evalkit-text.json")
    with suppress(OSError, ValueError):
        return json.loads(kept.read_bytes())
    text = datasets.Features({column: datasets.Value("string") for column in data.column_names})
    records = load(features=text, na_filter=False).to_list()
    # A cache that is read-only costs the next run a request, and nothing else.
    with suppress(EvalkitError):
        write_atomically(kept, json.dumps(records))
    return records


def convert[R: Record](rows: Sequence[Row], item: Callable[[Row], R]) -> list[R]:
    """The items of a public set, whose columns are known."""
    items = []
    for row in rows:
        try:
            items.append(replace(item(row), origin=row.origin))
        except (EvalkitError, LookupError, TypeError, ValueError) as error:
            problem = first_line(error).removeprefix(f"{row.origin}: ")
            raise row.error(f"not in this data set's published layout ({problem})") from error
    return items


def _download_hint(name: str, folder: str) -> str:
    return (
        f"Where the Hub can be reached, `hf download {name} --repo-type dataset --local-dir "
        f"{folder}/{name}` makes a copy to read with --data-dir {folder}."
    )


@contextmanager
def _no_progress_bars(datasets: Any) -> Iterator[None]:
    shown = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if shown:
            datasets.enable_progress_bars()
