"""Multiple-choice benchmarks by name, file or Hub id."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial

from evalkit.data.dataset import Dataset
from evalkit.data.hub import convert, read_hub
from evalkit.data.items import Item
from evalkit.data.public import GPQA_COLUMNS, PUBLIC, Public
from evalkit.data.questions import question_table, read_questions
from evalkit.data.source import DataSource, Source
from evalkit.settings import Settings

type Benchmark = Dataset[Item]
type BenchmarkSource = DataSource | Sequence[Item]


def read_benchmark(
    spec: BenchmarkSource,
    settings: Settings,
    categories: Iterable[str] | str = (),
    options: Mapping[str, str] = {},
) -> Benchmark:
    if given := Dataset.given(spec, Item):
        return given
    return benchmark_from(Source.parse(spec, settings, categories, options))


def benchmark_from(source: Source) -> Benchmark:
    public = PUBLIC.get(source.target)
    if public is None:
        table = question_table(source, public=["starter", *PUBLIC])
        if GPQA_COLUMNS.issubset(table.present):
            items, notes = convert(table.rows, PUBLIC["gpqa"].item), list[str]()
        else:
            items, notes = read_questions(table, source.options.get("answers"))
        return source.dataset(items, PUBLIC, notes).select(source.categories)
    source.check_options(["split"])
    splits = [source.options["split"]] if "split" in source.options else public.scored
    load = partial(_public_items, public, source.settings.data_dir)
    benchmark = source.dataset(load(splits))
    if public.examples:
        benchmark.examples = cache(partial(load, [public.examples]))
    return benchmark.select(source.categories, public.groups)


def _public_items(public: Public, data_dir: str | None, splits: Sequence[str]) -> list[Item]:
    items = []
    for split in splits:
        items += convert(read_hub(public.hub_id, public.config, split, data_dir), public.item)
    return items
