"""A model's files, on disk or on the Hub, and their content hash."""

from __future__ import annotations

import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from evalkit.digest import digest
from evalkit.errors import EvalkitError, first_line
from evalkit.settings import Uncaptured

_TEXT = ("*.json", "*.txt", "*.model", "*.spm", "*.jinja", "*.tiktoken", "*.py")
_WEIGHTS = ("*.safetensors", "*.bin")
_LAYOUTS = ("adapter_config.json", "model.safetensors", "model.safetensors.index.json")
# Often saved beside the weights, and of no effect on any score.
_BYSTANDERS = ("trainer_state.json", "*results.json", "training_args.bin", "optimizer*", "evalkit*")


@dataclass(frozen=True)
class Checkpoint:
    source: str
    folder: Path
    base: Checkpoint | None
    digest: str
    stamps: dict[Path, tuple[int, int]]

    @classmethod
    def find(cls, source: str, uncaptured: Uncaptured = nullcontext) -> Checkpoint:
        """`source` is a folder, or a Hub id with an optional `@revision`."""
        folder = Path(source).expanduser()
        folder = folder.resolve() if folder.is_dir() else _download(source, uncaptured)
        if not holds_model(folder):
            raise EvalkitError(
                f"{source} has no config.json or adapter_config.json. Name the folder that "
                "save_pretrained wrote."
            )
        if Path(source).expanduser().is_dir():
            _check_saved_once(source, folder)
        is_adapter = (folder / "adapter_config.json").exists()
        base = cls.find(_base_source(source, folder), uncaptured) if is_adapter else None
        # Every byte is read each time: size and mtime can be kept while the weights change.
        try:
            stamps = _stamps(folder)
            with ThreadPoolExecutor() as pool:
                hashes = list(pool.map(_hash_file, stamps))
        except OSError as error:
            raise EvalkitError(f"Cannot read {source}: {error}.") from error
        content = digest([file.name for file in stamps], hashes, base.digest if base else None)
        return cls(source, folder, base, content, stamps)

    def found_here(self) -> Checkpoint:
        """The same checkpoint, as another machine has it."""
        here = self.find(str(self.folder) if self.folder.is_dir() else self.source)
        if here.digest != self.digest:
            raise EvalkitError(f"A replica's copy of {self.source} differs from this machine's.")
        return here

    @property
    def is_local(self) -> bool:
        return Path(self.source).expanduser().is_dir()

    @property
    def has_reward_head(self) -> bool:
        if self.base:
            is_own = _read_json(self.folder / "adapter_config.json").get("task_type") == "SEQ_CLS"
            return is_own or self.base.has_reward_head
        classes = _read_json(self.folder / "config.json").get("architectures") or []
        return any(re.search("Classification|Regression|Reward", name) for name in classes)

    @property
    def dtype(self) -> str:
        if self.base:
            return self.base.dtype
        config = _read_json(self.folder / "config.json")
        return config.get("dtype") or config.get("torch_dtype") or "float32"

    @property
    def tokenizer_folder(self) -> Path:
        inherits = self.base and not any(self.folder.glob("tokenizer*"))
        return self.base.tokenizer_folder if self.base and inherits else self.folder

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.stamps.values())

    def check_unchanged(self) -> None:
        """Weights loaded after the files changed would be cached under the old hash."""
        if _stamps(self.folder) != self.stamps:
            raise EvalkitError(f"{self.source} changed on disk during the run. Run again.")
        if self.base:
            self.base.check_unchanged()


def holds_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("config.json", "adapter_config.json"))


def _check_saved_once(source: str, folder: Path) -> None:
    """A save in another layout leaves the last one's files, and those may be the ones loaded."""
    saves = [name for name in _LAYOUTS if (folder / name).exists()]
    if len(saves) > 1:
        raise EvalkitError(
            f"{source} has both {saves[0]} and {saves[1]}, which can be different "
            "models. Remove the older save, or save to a new folder."
        )


def _stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    files = {file for pattern in (*_TEXT, *_WEIGHTS) for file in folder.glob(pattern)}
    wanted = sorted(file for file in files if not any(map(file.match, _BYSTANDERS)))
    return {file: (file.stat().st_size, file.stat().st_ctime_ns) for file in wanted}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def tokenizer_file(source: str) -> Path:
    """Of a folder or a Hub id, without its weights."""
    from huggingface_hub import hf_hub_download

    if (path := Path(source).expanduser()).exists():
        return path if path.is_file() else path / "tokenizer.json"
    name, _, revision = source.partition("@")
    return Path(hf_hub_download(name, "tokenizer.json", revision=revision or None))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise EvalkitError(f"Cannot read {path}: {error}. Is it still being written?") from error


def _base_source(source: str, folder: Path) -> str:
    config = _read_json(folder / "adapter_config.json")
    base = config.get("base_model_name_or_path")
    if not base or Path(base).resolve() == folder:
        raise EvalkitError(f"{source}: set base_model_name_or_path in its adapter_config.json.")
    pinned = config.get("revision") and not Path(base).is_dir()
    return f"{base}@{config['revision']}" if pinned else base


def _download(source: str, uncaptured: Uncaptured) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    name, _, revision = source.partition("@")
    try:
        is_new = not try_to_load_from_cache(
            name, "tokenizer_config.json", revision=revision or None
        )
        for weights in _WEIGHTS:
            with uncaptured() if is_new else disable_progress_bars():
                snapshot = snapshot_download(
                    name,
                    revision=revision or None,
                    allow_patterns=[*_TEXT, weights],
                    ignore_patterns=["*/*", "consolidated*", *_BYSTANDERS],
                )
            if any(Path(snapshot).glob(weights)):
                break
    except Exception as error:
        # transformers caches only the files that it read, which are enough but not all.
        if folder := _cached(name, revision or None):
            return folder
        raise EvalkitError(
            f"{source} is not a folder, and the Hub did not give it ({first_line(error)}). Check "
            "the spelling and the network. For a gated or private model, run `hf auth login`."
        ) from error
    return Path(snapshot)


def _cached(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for config in ("adapter_config.json", "config.json"):
        # A name that is no Hub id is refused here too.
        with suppress(ValueError):
            if isinstance(file := try_to_load_from_cache(name, config, revision=revision), str):
                folder = Path(file).parent
                return folder if any(any(folder.glob(kind)) for kind in _WEIGHTS) else None
    return None
