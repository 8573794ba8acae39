"""Evals inside a transformers or TRL trainer."""

import inspect
import random
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

import numpy as np
import torch
from torch import distributed
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import CallbackHandler

from evalkit.backends.opening import Tokenizer
from evalkit.errors import EvalkitError, first_line
from evalkit.gates.thresholds import Thresholds
from evalkit.gates.thresholds_file import read_thresholds
from evalkit.runs.files import load_results
from evalkit.runs.run import Run
from evalkit.runs.tracking import CALLBACK_FOLDER
from evalkit.settings import PathLike, Settings
from evalkit.text import printable
from evalkit.train.examiner import START, Eval, Examiner

# MLflow takes no other characters in a name.
_UNLOGGABLE = re.compile(r"[^\w./-]+")


class EvalCallback(TrainerCallback):
    """Scores the live model before training, every `every` steps, and at the last step.

    A benchmark is whatever `evaluate` takes, or a function of the model that computes scores. With
    `stop`, training ends once `patience` evaluations in a row have failed a gate.
    """

    def __init__(
        self,
        benchmarks: Eval | Sequence[Eval],
        every: int = 500,
        *,
        prompt: PathLike = "type0",
        baseline: PathLike | None = START,
        thresholds: PathLike | None = None,
        stop: bool = False,
        patience: int = 1,
        output: PathLike | None = None,
        tokenizer: Tokenizer | None = None,
        limit: int | None = None,
        shots: int | None = None,
        chat: bool | None = None,
        system: str | None = None,
        max_new_tokens: int | None = None,
        data_dir: PathLike | None = None,
    ) -> None:
        is_several = isinstance(benchmarks, Sequence) and not isinstance(benchmarks, str)
        evals = cast(Sequence[Eval], benchmarks if is_several else [benchmarks])
        if not evals or not all(isinstance(n, int) and n > 0 for n in (every, patience)):
            raise EvalkitError("EvalCallback needs a benchmark, and every and patience from 1 up.")
        settings = Settings(shots=shots, chat=chat, system=system, max_new_tokens=max_new_tokens)
        self._examiner = Examiner(
            evals,
            prompt,
            settings.given(data_dir=data_dir, limit=limit),
            read_thresholds(Path(thresholds), [str(prompt)]) if thresholds else Thresholds(),
            baseline if baseline in (None, START) else load_results(baseline),
            str(baseline),
        )
        self._every, self._output, self._tokenizer = every, output, tokenizer
        self._patience = patience if stop else None
        self._has_baseline = baseline is not None
        self._failures = 0
        # The last evaluation, on the main process; and on all, the step at which it ended training.
        self.last: Run | None = None
        self.stopped_at: int | None = None
        self._status = ""

    @property
    def passed(self) -> bool:
        """Whether the last evaluation was made, checked something, and failed no gate."""
        return self._status == "passed"

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if args.fsdp or args.deepspeed:
            raise EvalkitError(
                "EvalCallback needs the whole model on one process, and FSDP and DeepSpeed can "
                "shard it. Score the saved checkpoints with `evalkit track`."
            )
        self._handler = _calling_handler()
        others = (own for own in self._handler.callbacks if isinstance(own, EvalCallback))
        if sum(own._folder(args) == self._folder(args) for own in others) > 1:
            raise EvalkitError("Two EvalCallbacks would write to one folder. Give one an output=.")
        self._failures, self.stopped_at = 0, None
        self._on_main_process(args, state, control, is_beginning=True)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if state.global_step % self._every == 0 or state.global_step >= state.max_steps:
            self._on_main_process(args, state, control, is_beginning=False)

    def _folder(self, args: TrainingArguments) -> Path:
        return Path(self._output or Path(args.output_dir or "", CALLBACK_FOLDER)).absolute()

    def _on_main_process(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        is_beginning: bool,
    ) -> None:
        """The others wait for its verdict, or for its error, so that none is left hanging."""
        status, fault = "", None
        if state.is_world_process_zero:
            try:
                status = self._evaluate(args, state, control, is_beginning)
            except Exception as error:
                status, fault = "failed", error
        shared: list[Any] = [status, None if fault is None else first_line(fault)]
        if distributed.is_available() and distributed.is_initialized():
            distributed.broadcast_object_list(shared)
        self._status, message = shared
        if is_beginning:
            if message is not None:
                raise fault or EvalkitError(f"The evals failed on the main process: {message}.")
            return
        # A fault that shows only later must not cost the run its training.
        if fault:
            _say(f"step {state.global_step} could not be scored: {message}")
            with suppress(EvalkitError):
                self._examiner.note_fault(state.global_step, f"{message}.")
        self._failures = self._failures + 1 if self._status == "failed" else 0
        if self._patience and self._failures >= self._patience:
            control.should_training_stop, self.stopped_at = True, state.global_step
            if state.is_world_process_zero:
                _say(f"stopping the training at step {state.global_step}")

    def _evaluate(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        is_beginning: bool,
    ) -> str:
        """Gives the run's status."""
        step, handler = state.global_step, self._handler
        self.last = None
        if is_beginning:
            evaluations = state.max_steps // self._every + 1
            self._examiner.begin(self._folder(args), Path(args.output_dir or ""), step, evaluations)
            if step:
                return ""
        processor = self._tokenizer or handler.processing_class
        with _undisturbed(handler.model):
            run = self._examiner.examine(
                handler.model, getattr(processor, "tokenizer", processor), step
            )
        if self._patience and not self._has_baseline and run.status == "measured":
            raise EvalkitError(
                f"stop=True has nothing to hold {run.results[0].title} to. Give it a baseline, or "
                "thresholds that apply to it."
            )
        self.last = run
        logs = {
            f"eval_{_UNLOGGABLE.sub('_', score.title.replace(' ', '/'))}": float(score)
            for result in run.results
            for score in result.shown_scores
        }
        state.log_history.append(logs | {"step": step})
        # Not `trainer.log`, which would cancel the loss that is due to be logged at this step.
        handler.call_event("on_log", args, state, copy(control), logs=logs)
        for verdict in (verdict for verdict in run.verdicts if verdict.blocks):
            _say(f"at step {step}, {verdict.explanation[0]}")
        return run.status


def _calling_handler() -> Any:
    """transformers tells a callback nothing of the other callbacks, which are the reporters."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), CallbackHandler):
        frame = frame.f_back
    if not frame:
        raise EvalkitError("Pass an EvalCallback to a trainer, as in callbacks=[callback].")
    return frame.f_locals["self"]


@contextmanager
def _undisturbed(model: Any) -> Iterator[None]:
    """Out of the trainer's autocast, as a saved checkpoint is scored, and with no draw taken."""
    states = random.getstate(), np.random.get_state()
    cards = {weight.device for weight in model.parameters() if weight.is_cuda}
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(cards))
        stack.callback(random.setstate, states[0])
        stack.callback(np.random.set_state, states[1])
        if original := vars(model).get("_original_forward"):
            stack.enter_context(patch.object(model, "forward", original))
        yield


def _say(line: str) -> None:
    print(printable(f"evalkit: {line}."), file=sys.stderr, flush=True)
