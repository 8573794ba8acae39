"""Multiple-choice benchmarks by name, file or Hub id."""

import os
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import TypeAlias

from evalkit.data.dataset import Dataset
from evalkit.data.hub import convert, read_hub
from evalkit.data.items import Item
from evalkit.data.public import PUBLIC, Public
from evalkit.data.questions import read_questions
from evalkit.data.source import Source

Benchmark: TypeAlias = Dataset[Item]


def load_benchmark(
    name_or_file: str | os.PathLike[str] | Sequence[Item],
    data_dir: str | os.PathLike[str] | None = None,
    *,
    categories: Iterable[str] | str = (),
    **settings: str,
) -> Benchmark:
    """`settings` name columns (`question="Frage"`) or settle ambiguities (`answers="from1"`)."""
    if given := Dataset.given(name_or_file, Item):
        return given
    source = Source.parse(name_or_file, data_dir, categories, **settings)
    public = PUBLIC.get(source.target)
    if public is None:
        items = read_questions(source, public=["starter", *PUBLIC])
        return Dataset(source.name, items).select(source.categories)
    source.check_settings(["split"])
    splits = [source.settings["split"]] if "split" in source.settings else public.scored
    load = partial(_public_items, public, source.data_dir)
    examples = cache(partial(load, [public.examples])) if public.examples else None
    benchmark = Dataset(source.name, load(splits), examples)
    return benchmark.select(source.categories, public.groups)


def _public_items(public: Public, data_dir: str | None, splits: Sequence[str]) -> list[Item]:
    items = []
    for split in splits:
        items += convert(read_hub(public.hub_id, public.config, split, data_dir), public.item)
    return items
