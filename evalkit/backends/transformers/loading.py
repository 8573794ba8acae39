"""Checkpoints into memory, refusing any that would run on made-up weights."""

import json
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoTokenizer

from evalkit.backends.transformers.armorm import ArmoRM, is_armorm
from evalkit.backends.transformers.chat import TokenizerTemplate
from evalkit.backends.transformers.checkpoint import Checkpoint, tensors_in
from evalkit.backends.transformers.engine import Engine
from evalkit.backends.transformers.heads import (
    SavedHead,
    check_is_language_model,
    check_no_head_is_dropped,
)
from evalkit.backends.transformers.kernels import pack_weights
from evalkit.backends.transformers.spec import HeadKind, Spec
from evalkit.errors import EvalkitError, first_line


def load_engine(spec: Spec) -> Engine:
    with explained(spec.checkpoint.source):
        model, tokenizer = load_pretrained(spec)
    pack_weights(model)
    return Engine(model, tokenizer, spec.head)


def wrap(model: Any, tokenizer: Any, head: HeadKind) -> Engine:
    """An engine for a model already in memory."""
    if tokenizer is None:
        if not (source := getattr(model, "name_or_path", "")):
            raise EvalkitError("This model came from no checkpoint: pass tokenizer= with it.")
        with explained(source):
            tokenizer = _tokenizer(source, trust_remote_code=False)
    return Engine(model, tokenizer, head)


def load_pretrained(spec: Spec, new_head: bool = False) -> tuple[Any, Any]:
    """The model and its tokenizer. With `new_head`, a one-output head is made, to be trained."""
    checkpoint = spec.checkpoint
    base = checkpoint.base or checkpoint
    remote = {"trust_remote_code": spec.trust_remote_code}
    config = AutoConfig.from_pretrained(base.folder, **remote)
    is_armo = spec.head == "classifier" and is_armorm(config)
    if not is_armo:
        _check_remote_code(config, spec)
    adapter_shapes = _adapter_shapes(checkpoint)
    saved_head = SavedHead.of(base) if spec.head == "classifier" and not new_head else SavedHead({})
    if spec.head == "classifier":
        heads = [s[0] for name, s in adapter_shapes.items() if name in _HEAD_WEIGHTS]
        outputs = 1 if new_head else next(iter(heads), saved_head.outputs)
        if outputs and outputs != config.num_labels:
            config.num_labels = outputs
    model, report = (
        ArmoRM if is_armo else _auto_class(spec.head, config, adapter_shapes)
    ).from_pretrained(
        base.folder,
        config=config,
        dtype=getattr(torch, spec.dtype),
        device_map=_device_map(spec),
        output_loading_info=True,
        **remote,
    )
    seen_to = {*saved_head.put_on(model), *adapter_shapes}
    missing, unused = (
        set(report["missing_keys"]) - seen_to,
        set(report["unexpected_keys"]) - seen_to,
    )
    if spec.head == "language":
        is_tied = getattr(config.get_text_config(), "tie_word_embeddings", False)
        check_is_language_model(checkpoint, unused, is_tied)
    elif not new_head:
        check_no_head_is_dropped(checkpoint.source, unused)
    if new_head:
        missing = {name for name in missing if name.startswith(f"{model.base_model_prefix}.")}
    if missing:
        mend = "it is not a language model"
        if spec.head == "classifier":
            mend = "it has no reward head: a language model judges as kind pairwise or implicit"
        raise EvalkitError(
            f"{checkpoint.source} has no weights for {', '.join(sorted(missing)[:3])}, which "
            f"would be random. It is incomplete, or {mend}."
        )
    if checkpoint.base:
        model = _with_adapter(model, checkpoint, adapter_shapes)
    tokenizer = _tokenizer_of(checkpoint, **remote)
    if policy := spec.tokenizer_from:
        own = tokenizer.get_vocab().items()
        tokenizer = _tokenizer_of(policy, **remote)
        # Chat tuning renames a few special tokens.
        if len(own & tokenizer.get_vocab().items()) < 0.99 * len(own):
            raise EvalkitError(
                f"{checkpoint.source} and {policy.source} have different vocabularies. The "
                "reference must be the model that the policy was trained from."
            )
    if is_armo:
        turn_break = TokenizerTemplate(tokenizer).frame.before_answer.rstrip()
        model.turn_break = tokenizer.encode(turn_break, add_special_tokens=False)
    _let_go_of_the_files(model)
    checkpoint.check_unchanged()
    if policy:
        policy.check_unchanged()
    return model, tokenizer


def _let_go_of_the_files(model: Any) -> None:
    """Weights that needed no conversion are still mapped from their file, and change with it."""
    for tensor in (*model.parameters(), *model.buffers()):
        # Memory that torch allocated itself can be resized, and a mapping cannot.
        if tensor.is_cpu and not tensor.untyped_storage().resizable():
            tensor.data = tensor.data.clone()


@contextmanager
def explained(source: str) -> Iterator[None]:
    """Load quietly, and turn the many errors of the libraries underneath into one."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except EvalkitError:
        raise
    except Exception as error:
        mend = "Check that it is complete, not still being written, and fits in memory."
        if "trust_remote_code" in str(error):
            mend = "If you trust its code, pass --trust-remote-code (trust_remote_code=True)."
        elif isinstance(error, ImportError):
            mend = "Install the package that it needs, or serve it and pass the URL."
        raise EvalkitError(f"Cannot load {source}: {first_line(error)}. {mend}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


_HEAD_WEIGHTS = ("score.weight", "classifier.weight", "classifier.out_proj.weight")


def _auto_class(head: HeadKind, config: Any, adapted: Collection[str] = ()) -> Any:
    """`adapted` are the names of an adapter's tensors."""
    if head == "classifier":
        return transformers.AutoModelForSequenceClassification
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    # A multimodal model can have no class for text alone, and its adapter can be for the whole.
    is_whole = type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or any(
        "language_model." in name for name in adapted
    )
    if is_whole and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _check_remote_code(config: Any, spec: Spec) -> None:
    """Untrusted, a custom class gives way to its family's stock one, which computes otherwise."""
    custom = getattr(config, "auto_map", {}).get(_auto_class(spec.head, config).__name__, "")
    if custom and not spec.trust_remote_code and not hasattr(transformers, custom.split(".")[-1]):
        raise ValueError(f"it needs its own class {custom}, and trust_remote_code is off")


def _tokenizer_of(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    tokenizer = _tokenizer(str(checkpoint.tokenizer_folder), trust_remote_code)
    # An adapter can inherit its base's tokenizer and still bring a template.
    template = checkpoint.folder / "chat_template.jinja"
    if checkpoint.tokenizer_folder != checkpoint.folder and template.exists():
        tokenizer.chat_template = template.read_text("utf-8")
    # A multimodal checkpoint can keep it for its processor.
    processors = checkpoint.tokenizer_folder / "chat_template.json"
    if not tokenizer.chat_template and processors.exists():
        tokenizer.chat_template = json.loads(processors.read_bytes()).get("chat_template")
    return tokenizer


def _tokenizer(source: str, trust_remote_code: bool) -> Any:
    # Beside a tekken.json, mistral-common's tokenizer would be chosen, which has no template.
    options = {"mistral_format": False} if Path(source, "tekken.json").exists() else {}
    tokenizer = AutoTokenizer.from_pretrained(
        source, trust_remote_code=trust_remote_code, **options
    )
    # With no tokenizer files, transformers can build one that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise EvalkitError(f"{source} has no tokenizer files. Save the tokenizer beside the model.")
    return tokenizer


def _device_map(spec: Spec) -> str:
    """Let accelerate spread a model over the cards only if one card cannot hold it."""
    if spec.device != "cuda" or torch.cuda.device_count() < 2:
        return spec.device
    free, _ = torch.cuda.mem_get_info()
    base = spec.checkpoint.base or spec.checkpoint
    widening = getattr(torch, spec.dtype).itemsize / getattr(torch, base.dtype).itemsize
    return "auto" if base.size * widening > 0.8 * free else "cuda"


def _adapter_shapes(checkpoint: Checkpoint) -> dict[str, list[int]]:
    """The shape of each tensor in an adapter, under the base model's name for it."""
    if not checkpoint.base:
        return {}
    if (file := checkpoint.folder / "adapter_model.safetensors").exists():
        shapes = {name: entry["shape"] for name, entry in tensors_in(file).items()}
    else:
        saved = torch.load(file.with_suffix(".bin"), "cpu", weights_only=True)
        shapes = {name: list(tensor.shape) for name, tensor in saved.items()}
    wrapping = re.compile(r"^base_model\.model\.|\.base_layer|\.token_adapter")
    return {wrapping.sub("", name): shape for name, shape in shapes.items()}


def _with_adapter(model: Any, checkpoint: Checkpoint, shapes: dict[str, list[int]]) -> Any:
    import peft

    embeddings = model.get_input_embeddings()
    name = next(name for name, module in model.named_modules() if module is embeddings)
    # An adapter trained with added tokens carries the larger embeddings.
    rows = shapes.get(f"{name}.weight", embeddings.weight.shape)[0]
    if rows != embeddings.weight.shape[0]:
        model.resize_token_embeddings(rows, mean_resizing=False)
    config = peft.PeftConfig.from_pretrained(str(checkpoint.folder))
    config.base_model_name_or_path = model.name_or_path
    model = peft.get_peft_model(model, config)
    with warnings.catch_warnings(action="ignore"):
        report = model.load_adapter(str(checkpoint.folder), "default")
    # peft reports these as unexpected although it has loaded their tensors by another name.
    twins = re.compile("modules_to_save|original_module|^prompt_embeddings$")
    if strays := [*report.missing_keys, *filterfalse(twins.search, report.unexpected_keys)]:
        raise EvalkitError(
            f"The adapter {checkpoint.source} does not fit its base model, at {strays[0]}. "
            "Check base_model_name_or_path and target_modules in adapter_config.json."
        )
    return model
