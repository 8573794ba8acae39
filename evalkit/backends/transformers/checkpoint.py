"""A model's files, on disk or on the Hub, and their content hash."""

import hashlib
import json
import math
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
from safetensors import SafetensorError, safe_open

from evalkit.backends.transformers.hub import BYSTANDERS, TEXT, WEIGHTS, download
from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.settings import Uncaptured

BASE = ":base="
_FLOATS = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}
_LAYOUTS = ("adapter_config.json", "model.safetensors", "model.safetensors.index.json")


@dataclass(frozen=True)
class Checkpoint:
    source: str
    folder: Path
    base: Checkpoint | None
    digest: str
    stamps: dict[Path, tuple[int, int]]

    @classmethod
    def find(cls, source: str, uncaptured: Uncaptured = nullcontext) -> Checkpoint:
        """`source` is a folder, or a Hub id with an optional `@revision`.

        An adapter's can end in `:base=` and another such source.
        """
        source, _, named_base = source.partition(BASE)
        folder = Path(source).expanduser()
        _check_is_no_file(source, folder)
        folder = folder.resolve() if folder.is_dir() else download(source, uncaptured)
        if not holds_model(folder):
            raise EvalkitError(
                f"{source} has no config.json or adapter_config.json. Name the folder that "
                "save_pretrained wrote."
            )
        if Path(source).expanduser().is_dir():
            _check_saved_once(source, folder)
        is_adapter = (folder / "adapter_config.json").exists()
        if named_base and not is_adapter:
            raise EvalkitError(f"{source} is no adapter, so it takes no base.")
        base = cls._base_of(source, folder, named_base, uncaptured) if is_adapter else None
        # Every byte is read each time: size and mtime can be kept while the weights change.
        try:
            stamps = _stamps(folder)
            with ThreadPoolExecutor() as pool:
                hashes = list(pool.map(_hash_file, stamps))
        except OSError as error:
            raise EvalkitError(f"Cannot read {source}: {error}.") from error
        content = digest([file.name for file in stamps], hashes, base.digest if base else None)
        return cls(source, folder, base, content, stamps)

    @classmethod
    def _base_of(cls, source: str, folder: Path, named: str, uncaptured: Uncaptured) -> Checkpoint:
        base = named or _base_source(source, folder)
        try:
            return cls.find(base, uncaptured)
        except EvalkitError as error:
            raise EvalkitError(
                f'The adapter {source} needs its base model. Say where that is, as in "{source}'
                f'{BASE}FOLDER". {error}'
            ) from error

    def found_here(self) -> Checkpoint:
        """The same checkpoint, as another machine has it."""
        here = self.find(self.whereabouts)
        if here.digest != self.digest:
            raise EvalkitError(f"A replica's copy of {self.source} differs from this machine's.")
        return here

    @property
    def whereabouts(self) -> str:
        """A source that finds it again."""
        own = str(self.folder) if self.folder.is_dir() else self.source
        return f"{own}{BASE}{self.base.whereabouts}" if self.base else own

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
        for own in (config, config.get("text_config") or {}):
            if stated := own.get("dtype") or own.get("torch_dtype"):
                return stated
        sizes: Counter[str] = Counter()
        for file in filter(lambda file: file.suffix == ".safetensors", self._weight_files):
            for entry in tensors_in(file).values():
                sizes[entry["dtype"]] += math.prod(entry["shape"])
        saved = (_FLOATS[name] for name, _ in sizes.most_common() if name in _FLOATS)
        return next(saved, "float32")

    @property
    def quantisation(self) -> dict[str, Any] | None:
        if self.base:
            return self.base.quantisation
        config = _read_json(self.folder / "config.json")
        return config.get("quantization_config") or config.get("compression_config")

    @property
    def tokenizer_folder(self) -> Path:
        inherits = self.base and not any(self.folder.glob("tokenizer*"))
        return self.base.tokenizer_folder if self.base and inherits else self.folder

    @property
    def size(self) -> int:
        return sum(self.stamps[file][0] for file in self._weight_files)

    @property
    def _weight_files(self) -> list[Path]:
        """Those that are loaded. The same weights can lie beside them in another format."""
        layouts = ("model*.safetensors", "pytorch_model*.bin")
        found = ([file for file in self.stamps if file.match(layout)] for layout in layouts)
        return next(filter(None, found), [])

    def check_unchanged(self) -> None:
        """Weights loaded after the files changed would be cached under the old hash."""
        if _stamps(self.folder) != self.stamps:
            raise EvalkitError(f"{self.source} changed on disk during the run. Run again.")
        if self.base:
            self.base.check_unchanged()


def tensors_in(file: Path) -> dict[str, dict[str, Any]]:
    """The dtype and shape of each tensor in a safetensors file, read without torch."""
    try:
        with safe_open(file, "numpy") as tensors:
            slices = {name: tensors.get_slice(name) for name in tensors.offset_keys()}
            return {
                name: {"dtype": own.get_dtype(), "shape": own.get_shape()}
                for name, own in slices.items()
            }
    except SafetensorError as error:
        raise EvalkitError(f"Cannot read {file}: {error}. Is it still being written?") from error


def _check_is_no_file(source: str, path: Path) -> None:
    holds_gguf = path.is_dir() and not holds_model(path) and any(path.glob("*.gguf"))
    if (
        path.suffix.lower() == ".gguf"
        or holds_gguf
        or (source.lower().endswith("-gguf") and not path.exists())
    ):
        raise EvalkitError(
            f"{source} is GGUF, which llama.cpp runs. Start `llama-server -m FILE --port 8080`, "
            "and pass http://127.0.0.1:8080/v1."
        )
    if path.is_file():
        raise EvalkitError(f"{source} is a file. Name the folder that save_pretrained wrote.")
    if not path.exists() and (
        path.is_absolute() or source.startswith(".") or source.partition("@")[0].count("/") > 1
    ):
        raise EvalkitError(f"There is no folder {source} (looking from {Path.cwd()}).")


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
    files = {file for pattern in (*TEXT, *WEIGHTS) for file in folder.glob(pattern)}
    wanted = sorted(file for file in files if not any(map(file.match, BYSTANDERS)))
    return {file: (file.stat().st_size, file.stat().st_ctime_ns) for file in wanted}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise EvalkitError(f"Cannot read {path}: {error}. Is it still being written?") from error


def _base_source(source: str, folder: Path) -> str:
    config = _read_json(folder / "adapter_config.json")
    base = config.get("base_model_name_or_path")
    if not base or Path(base).resolve() == folder:
        raise EvalkitError(f'{source} does not name its base model. Add "{BASE}FOLDER" to it.')
    pinned = config.get("revision") and not Path(base).is_dir()
    return f"{base}@{config['revision']}" if pinned else base
