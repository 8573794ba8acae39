"""`datasets.load_dataset` for other people's code: from local copies, and trusting no script."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evalkit.data.hub import copy_of
from evalkit.errors import EvalkitError


def datasets_from(data_dir: str | None) -> Callable[..., Any]:
    import datasets

    load_dataset = datasets.load_dataset

    class Splits(datasets.DatasetDict):  # type: ignore[misc]
        """lm-eval opens the split of examples even where it takes none."""

        def __missing__(self, split: str) -> Any:
            return next(iter(self.values())).select([])

    @cache
    def local(folder: Path, name: str | None) -> Any:
        # `datasets` caches a folder by its name and card, and would serve another folder's rows.
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            options = {
                "cache_dir": scratch,
                "keep_in_memory": True,
                "verification_mode": "no_checks",
            }
            if files := _files_at_hand(folder, name):
                return load_dataset("parquet", data_files=files, **options)
            return load_dataset(str(folder), name, **options)

    def load(path: str, name: str | None = None, **options: Any) -> Any:
        options.pop("trust_remote_code", None)
        is_the_users = Path(path).exists() or ("/" not in path and "data_files" in options)
        if is_the_users or not data_dir:
            return load_dataset(path, name, **options)
        if strays := options.keys() - {"split"}:
            raise EvalkitError(f"{path} is loaded with {min(strays)}, which a copy cannot follow.")
        folder = copy_of(path, data_dir)
        if name and name not in (configs := _configs(folder)) and "all" in configs:
            # MMLU has a config for each subject, and one with them all.
            splits = {key: _of_subject(own, name) for key, own in local(folder, "all").items()}
        else:
            splits = local(folder, name)
        return Splits(splits)[options["split"]] if "split" in options else Splits(splits)

    return load


def _of_subject(rows: Any, subject: str) -> Any:
    subjects = rows.data.column("subject").to_pylist()
    return rows.select([at for at, own in enumerate(subjects) if own == subject])


def _configs(folder: Path) -> dict[str, Any]:
    """The files of each, as its card lists them."""
    from huggingface_hub import metadata_load

    card = metadata_load(folder / "README.md") if (folder / "README.md").exists() else None
    return {own["config_name"]: own.get("data_files") for own in (card or {}).get("configs", [])}


def _files_at_hand(folder: Path, name: str | None) -> dict[str, list[str]]:
    """Of a set in Parquet. A card can list splits that were not copied."""
    listed = _configs(folder).get(name or "default")
    if not isinstance(listed, list) or not all(isinstance(own.get("path"), str) for own in listed):
        return {}
    files = {own["split"]: sorted(map(str, folder.glob(own["path"]))) for own in listed}
    is_parquet = all(file.endswith(".parquet") for own in files.values() for file in own)
    return {split: own for split, own in files.items() if own and is_parquet}
