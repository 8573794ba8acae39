"""Evals inside a transformers or TRL trainer."""

import inspect
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

import numpy as np
import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import CallbackHandler

from evalkit.backends.opening import Tokenizer
from evalkit.errors import EvalkitError, first_line
from evalkit.gates.thresholds import Thresholds
from evalkit.gates.thresholds_file import read_thresholds
from evalkit.runs.files import load_results
from evalkit.runs.folder import final_step, step_folder, steps_begun, steps_reported, would_replace
from evalkit.runs.run import Run
from evalkit.runs.tracking import CALLBACK_FOLDER, folder_of_steps
from evalkit.settings import PathLike, Settings
from evalkit.text import printable
from evalkit.train.examiner import START, Eval, Examiner, as_logs
from evalkit.train.processes import on_main_process


class EvalCallback(TrainerCallback):
    """Scores the live model before training, every `every` steps, and as training leaves it.

    A benchmark is whatever `evaluate` takes, or a function of the model that computes scores and
    may return those to gate. With `stop`, training ends once `patience` evaluations in a row have
    failed a gate.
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
        stored = None if baseline is None or baseline == START else Path(baseline)
        self._examiner = Examiner(
            evals,
            prompt,
            settings.given(data_dir=data_dir, limit=limit),
            read_thresholds(Path(thresholds), [str(prompt)]) if thresholds else Thresholds(),
            _read_baseline(stored) if stored else baseline,
            str(baseline),
        )
        self._every, self._output, self._tokenizer = every, output, tokenizer
        self._patience = patience if stop else None
        self._has_baseline = baseline is not None
        self._baseline_path = stored.absolute() if stored else None
        self._failures = 0
        self._scored_step: int | None = None
        # The last evaluation, on the main process; and on all, the step at which it ended training.
        self.last: Run | None = None
        self.stopped_at: int | None = None
        self._status = ""

    @property
    def passed(self) -> bool:
        """Whether the weights that training left were scored, held to a gate, and failed none."""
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
        others = [own for own in self._handler.callbacks if isinstance(own, EvalCallback)]
        if sum(own._folder(args) == self._folder(args) for own in others) > 1:
            raise EvalkitError("Two EvalCallbacks would write to one folder. Give one an output=.")
        self.last, self.stopped_at, self._status, self._scored_step = None, None, "", None
        step = state.global_step

        def begin() -> int:
            for baseline in filter(None, (own._baseline_path for own in others)):
                _check_kept(baseline, self._folder(args), _first_step_written(args, state))
            evaluations = state.max_steps // self._every + 1
            self._examiner.begin(self._folder(args), Path(args.output_dir or ""), evaluations)
            return self._examiner.go_on_from(step, state.log_history)

        self._failures = on_main_process(state, begin)
        if not step:
            self._status = on_main_process(state, partial(self._evaluate, 0))
            self._log(args, state, control)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        step = state.global_step
        if step % self._every and step < state.max_steps:
            return
        self._score(state, step)
        self._log(args, state, control)
        self._failures = self._failures + 1 if self._status == "failed" else 0
        if self._patience and self._failures >= self._patience:
            control.should_training_stop, self.stopped_at = True, step
            if state.is_world_process_zero:
                _say(f"stopping the training at step {step}")

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        """Another callback can end the training, and the trainer can go back to earlier weights.

        Nothing is logged, since the reporters have closed their runs.
        """
        step = state.global_step
        if args.load_best_model_at_end and state.best_model_checkpoint:
            # Not `best_global_step`, which can be a step that was evaluated and never saved.
            step = int(Path(state.best_model_checkpoint).name.rpartition("-")[2])
        if step != self._scored_step:
            self._score(state, step)
        on_main_process(state, partial(self._end, step))

    def _end(self, step: int) -> None:
        if self.last and self.last.status == "measured":
            _say(
                "`passed` is False, because no baseline or threshold checked the model. Give "
                f"EvalCallback a baseline, or thresholds that apply to {self.last.results[0].title}"
            )
        # A full disk must not cost the run its training.
        try:
            self._examiner.note_end(step)
        except EvalkitError as error:
            _say(f"the final step could not be noted: {first_line(error)}")

    def _folder(self, args: TrainingArguments) -> Path:
        return Path(self._output or Path(args.output_dir or "", CALLBACK_FOLDER)).absolute()

    def _score(self, state: TrainerState, step: int) -> None:
        def status() -> str:
            # A fault that shows only now must not cost the run its training.
            try:
                return self._evaluate(step)
            except Exception as error:
                _say(f"step {step} could not be scored: {first_line(error)}")
                with suppress(EvalkitError):
                    self._examiner.note_fault(step, f"{first_line(error)}.")
                return "failed"

        self._status, self._scored_step = on_main_process(state, status), step

    def _evaluate(self, step: int) -> str:
        """Gives the run's status."""
        self.last, handler = None, self._handler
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
        for verdict in (verdict for verdict in run.verdicts if verdict.blocks):
            _say(f"at step {step}, {verdict.explanation[0]}")
        return run.status

    def _log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl) -> None:
        def log() -> None:
            if self.last:
                logs = as_logs(self.last)
                state.log_history.append(logs | {"step": state.global_step})
                # Not `trainer.log`, which would cancel the loss that is due at this step.
                self._handler.call_event("on_log", args, state, copy(control), logs=logs)

        on_main_process(state, log)


def _read_baseline(path: Path) -> Run:
    if folder := folder_of_steps(path):
        step = final_step(folder)
        example = step_folder(folder, steps_reported(folder)[-1] if step is None else step)
        raise EvalkitError(
            f"{path} holds a training's steps. Name one as the baseline, such as {example}."
        )
    return load_results(path)


def _first_step_written(args: TrainingArguments, state: TrainerState) -> int:
    """A resumed run leaves its earlier steps alone, but for one that it may end on."""
    if not state.global_step:
        return 0
    if args.load_best_model_at_end:
        return 1
    return state.global_step + 1 if state.global_step < state.max_steps else state.global_step


def _check_kept(baseline: Path, folder: Path, first_step: int) -> None:
    for step in steps_begun(folder):
        if step >= first_step and would_replace(step_folder(folder, step), baseline):
            raise EvalkitError(
                f"Training into {folder} would replace the baseline {baseline}. Copy the baseline "
                "out of that folder, or give EvalCallback another output=."
            )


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
