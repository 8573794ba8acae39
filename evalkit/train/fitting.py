"""What both recipes do with Trainer: load, configure, resume and save."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import Trainer, TrainingArguments, set_seed

from evalkit.backends.tokens import Ids, Tokens
from evalkit.backends.transformers.encoder import TokenizerEncoder
from evalkit.backends.transformers.loading import explained, load_pretrained
from evalkit.backends.transformers.spec import HeadKind, Spec
from evalkit.backends.transformers.windows import window_of
from evalkit.digest import digest
from evalkit.errors import EvalkitError, RequestError, first_line
from evalkit.train.settings import TrainingSettings
from evalkit.writing import write_atomically

RECORD = "evalkit-training.json"
_FAILED_WRITE = re.compile(
    "No space left|quota exceeded|File too large|unexpected pos|write failed"
)
Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Start:
    """The model that training starts from."""

    model: Any
    encoder: TokenizerEncoder
    digest: str

    @classmethod
    def load(cls, source: str, head: HeadKind, settings: TrainingSettings) -> Start:
        set_seed(settings.seed)
        # Updates of 1e-5 vanish in 16-bit weights. Trainer moves the model to its device.
        spec = Spec.resolve(source, head, "cpu", "float32", settings.trust_remote_code)
        if spec.checkpoint.base:
            raise EvalkitError(f"{source} is an adapter. Merge it into its base model first.")
        with explained(source):
            model, tokenizer = load_pretrained(spec, new_head=head == "classifier")
        if model.config.is_encoder_decoder:
            raise EvalkitError(f"{source} is an encoder-decoder, which the recipes do not train.")
        return cls(
            model,
            TokenizerEncoder(tokenizer, window_of(model.config, tokenizer)),
            spec.checkpoint.digest,
        )


def encoded(encode: Callable[[], list[Tokens]], names: Sequence[str]) -> list[Tokens]:
    try:
        requests = encode()
    except RequestError as error:
        raise EvalkitError(f"{names[error.index]} {error.problem}") from None
    if cut := {name for name, request in zip(names, requests, strict=True) if request.truncated}:
        print(f"Cut {len(cut):,} items to fit the model's window.")
    return requests


def padded(rows: Sequence[Ids], value: int = 0) -> Tensor:
    """On the right, where it changes nothing for the tokens before it."""
    tensors = [torch.from_numpy(row).long() for row in rows]
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=value)


class RowLossTrainer(Trainer):
    """Every row weighs the same in an update, however the batches fall."""

    def __init__(self, row_losses: Callable[[Any, Batch], Tensor], **arguments: Any) -> None:
        # With a loss function set, Trainer counts the `labels` of a whole update, and leaves the
        # division to us.
        super().__init__(compute_loss_func=row_losses, **arguments)
        self._row_losses = row_losses

    def compute_loss(
        self,
        model: Any,
        inputs: Batch,
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Tensor:
        losses = self._row_losses(model, inputs)
        if not losses.isfinite().all():
            raise EvalkitError("The loss is no longer finite. Lower --learning-rate.")
        return losses.sum() / (num_items_in_batch or len(losses))

    def _get_num_items_in_batch(self, batch_samples: list[Batch], device: Any) -> int:
        # Trainer's own count is of tokens, and for a causal model it skips each row's first.
        return sum(len(batch["labels"]) for batch in batch_samples)


def fit(
    start: Start,
    rows: Sequence[Any],
    collate: Callable[[list[Any]], Batch],
    row_losses: Callable[[Any, Batch], Tensor],
    output: Path,
    settings: TrainingSettings,
    before: Callable[[], None] = lambda: None,
) -> None:
    """Train, or resume the run in `output`. `before` runs once the folder is known to be ours."""
    data = digest([[tensor.tolist() for tensor in collate([row]).values()] for row in rows])
    _claim(output, {**asdict(settings), "data_dir": None, "model": start.digest, "data": data})
    before()
    on_gpu = torch.cuda.is_available()
    eight_bit = on_gpu and find_spec("bitsandbytes") is not None
    if not eight_bit:
        print("Using plain AdamW: 8-bit AdamW needs a CUDA GPU and the `train` extra.")
    updates = math.ceil(len(rows) / (settings.batch_size * settings.gradient_accumulation))
    arguments = TrainingArguments(
        output_dir=str(output),
        learning_rate=settings.learning_rate,
        num_train_epochs=settings.epochs,
        per_device_train_batch_size=settings.batch_size,
        gradient_accumulation_steps=settings.gradient_accumulation,
        optim="adamw_bnb_8bit" if eight_bit else "adamw_torch_fused",
        adam_beta1=settings.adam_beta1,
        adam_beta2=settings.adam_beta2,
        adam_epsilon=settings.adam_epsilon,
        lr_scheduler_type="linear",
        # Below 1, this is a share of all steps.
        warmup_steps=settings.warmup,
        seed=settings.seed,
        save_steps=math.ceil(updates * settings.epochs / settings.checkpoints),
        logging_steps=max(int(updates * settings.epochs / 20), 1),
        bf16=on_gpu and torch.cuda.is_bf16_supported(),
        dataloader_pin_memory=on_gpu,
        remove_unused_columns=False,
        report_to="none",
    )
    # One card: DataParallel would multiply the batch, and split the positions that we ask for.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    use_cache = getattr(start.model.config, "use_cache", None)
    trainer = RowLossTrainer(
        row_losses,
        model=start.model,
        args=arguments,
        train_dataset=rows,
        data_collator=collate,
        processing_class=start.encoder.tokenizer,
    )
    # Trainer turns this off, and would save it so.
    start.model.config.use_cache = True if use_cache is None else use_cache
    with _saving_in(output):
        trainer.train(resume_from_checkpoint=_last_whole_checkpoint(output))
        trainer.save_model()
    print(f"Saved the model in {output}.")


@contextmanager
def _saving_in(output: Path) -> Iterator[None]:
    """torch, safetensors and tokenizers each tell of a full disk in an error of their own."""
    try:
        yield
    except Exception as error:
        if not _FAILED_WRITE.search(str(error)):
            raise
        raise EvalkitError(
            f"Cannot save in {output}: {first_line(error)}. Free some space, and repeat the "
            "command to resume."
        ) from error


def _claim(output: Path, record: dict[str, Any]) -> None:
    """Resume only the same run, and write over nothing else."""
    if (output / RECORD).exists():
        earlier = json.loads((output / RECORD).read_bytes())
        if changed := [key for key in record if earlier.get(key) != record[key]]:
            raise EvalkitError(
                f"{output} holds a run with another {', '.join(changed)}. Repeat its command to "
                "resume it, or choose a new --output."
            )
    elif output.exists() and any(output.iterdir()):
        raise EvalkitError(f"{output} is not empty. Choose a new --output.")
    write_atomically(output / RECORD, json.dumps(record, indent=1) + "\n")


def _last_whole_checkpoint(output: Path) -> str | None:
    """Trainer writes its state last, so a checkpoint without it was cut short."""
    folders = {int(path.name.rpartition("-")[2]): path for path in output.glob("checkpoint-*[0-9]")}
    for _, folder in sorted(folders.items(), reverse=True):
        try:
            json.loads((folder / "trainer_state.json").read_bytes())
        except OSError, ValueError:
            continue
        print(f"Resuming from {folder}.")
        return str(folder)
    return None
