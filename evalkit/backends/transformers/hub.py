"""Models' files from the Hub, or from its cache when it cannot be reached."""

from contextlib import suppress
from pathlib import Path
from types import ModuleType

from evalkit.errors import EvalkitError, first_line
from evalkit.settings import Uncaptured

TEXT = ("*.json", "*.txt", "*.model", "*.spm", "*.jinja", "*.tiktoken", "*.py")
WEIGHTS = ("*.safetensors", "*.bin")
# Often saved beside the weights, and of no effect on any score.
BYSTANDERS = ("trainer_state.json", "*results.json", "training_args.bin", "optimizer*", "evalkit*")
# Without one of these a model still loads, but with another template or other special tokens.
_SETTINGS = (
    "tokenizer*.json",
    "*tokens*.json",
    "chat_template.*",
    "generation_config.json",
    "adapter_*.json",
)
_DAY = 24 * 3600


def tokenizer_file(source: str) -> Path:
    """Of a folder or a Hub id, without its weights."""
    if (path := Path(source).expanduser()).exists():
        return path if path.is_file() else path / "tokenizer.json"
    name, _, revision = source.partition("@")
    return Path(_client().hf_hub_download(name, "tokenizer.json", revision=revision or None))


def is_hub_model(source: str) -> bool:
    name, _, revision = source.partition("@")
    for config in ("config.json", "adapter_config.json"):
        with suppress(Exception):
            return bool(_client().hf_hub_download(name, config, revision=revision or None))
    return False


def download(source: str, uncaptured: Uncaptured) -> Path:
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    name, _, revision = source.partition("@")
    try:
        is_new = not _client().try_to_load_from_cache(
            name, "tokenizer_config.json", revision=revision or None
        )
        for weights in WEIGHTS:
            with uncaptured() if is_new else disable_progress_bars():
                snapshot = _client().snapshot_download(
                    name,
                    revision=revision or None,
                    allow_patterns=[*TEXT, weights],
                    ignore_patterns=["*/*", "consolidated*", *BYSTANDERS],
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
    for config in ("adapter_config.json", "config.json"):
        # A name that is no Hub id is refused here too.
        with suppress(ValueError):
            file = _client().try_to_load_from_cache(name, config, revision=revision)
            if isinstance(file, str):
                folder = Path(file).parent
                return folder if _is_enough(folder, name, revision) else None
    return None


def _is_enough(folder: Path, name: str, revision: str | None) -> bool:
    """A download lists the model's files first, so one that broke off can be told."""
    client, listed = _client(), []
    with suppress(client.errors.CachedRepoTreeNotFoundError):
        listed = [Path(file.path) for file in client.get_cached_repo_tree(name, revision=revision)]
    settings = (file for file in listed if any(map(file.full_match, _SETTINGS)))
    has_weights = any(any(folder.glob(kind)) for kind in WEIGHTS)
    return has_weights and all((folder / file).exists() for file in settings)


def _client() -> ModuleType:
    """Imported late, since that is slow."""
    import huggingface_hub

    # httpcore2 overflows on a timeout of over 24 days, which is how some set-ups say "no limit".
    settings = huggingface_hub.constants
    settings.HF_HUB_ETAG_TIMEOUT = min(settings.HF_HUB_ETAG_TIMEOUT, _DAY)
    return huggingface_hub
