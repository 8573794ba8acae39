"""The work that `speed.py` times. Each side runs in a process of its own."""

import logging
import os
import resource
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
import transformers

import evalkit
from evalkit import progress
from evalkit.backends.transformers.kernels import onednn_layout, onednn_product

Pairs = list[tuple[str, str]]
WARM_UP = ("Warm up. " * 120, " Go")


class Timing(NamedTuple):
    seconds: float
    values: list[Any]
    tokens: int = 0
    # Of the linear layers and the output head, at two for each multiply-add.
    operations: float = 0
    peak_megabytes: float = 0


def start() -> None:
    os.environ["TQDM_DISABLE"] = "1"
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    progress.QUIET_SECONDS = float("inf")


def timed(work: Callable[[], list[Any]], **counts: Any) -> Timing:
    started = time.perf_counter()
    values = work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Timing(time.perf_counter() - started, values, peak_megabytes=peak, **counts)


@cache
def own_model(name: str, dtype: str) -> Any:
    model = evalkit.load_model(name, "cpu", dtype, cache=False)
    model.loglikelihood([WARM_UP])
    return model


def _evalkit_run(model: Any, requests: list[Any]) -> Timing:
    built = model.backend.uncached.engine.model
    # Of a layer's experts, a token meets only some.
    used = getattr(built.config, "num_experts_per_tok", 1) / getattr(built.config, "num_experts", 1)
    weights = built.base_model.layers.named_parameters()
    body = sum(own.numel() * (used if ".experts." in name else 1) for name, own in weights)
    fed: list[int] = []
    read: list[int] = []
    embeddings, head = built.get_input_embeddings(), built.get_output_embeddings()
    with (
        embeddings.register_forward_pre_hook(lambda _, args: fed.append(args[0].numel())),
        head.register_forward_hook(lambda _, __, logits: read.append(logits.numel())),
    ):
        timing = timed(lambda: [answer.value for answer in model.ask(requests, "", fresh=True)])
    operations = 2 * (body * sum(fed) + head.in_features * sum(read))
    return timing._replace(tokens=sum(fed), operations=operations)


def evalkit_likelihoods(name: str, dtype: str, pairs: Pairs) -> Timing:
    return _evalkit_run(own_model(name, dtype), [evalkit.Loglikelihood(*pair) for pair in pairs])


@cache
def harness_model(name: str, dtype: str) -> Any:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    harness = HFLM(name, dtype=dtype, device="cpu")
    harness.loglikelihood([Instance("loglikelihood", {}, WARM_UP, 0)], disable_tqdm=True)
    return harness


def _harness_run(name: str, dtype: str, job: str, arguments: list[Any], batch_size: int) -> Timing:
    from lm_eval.api.instance import Instance

    harness = harness_model(name, dtype)
    harness.batch_size_per_gpu = batch_size
    requests = [Instance(job, {}, own, n) for n, own in enumerate(arguments)]
    fed: list[int] = []
    embeddings = harness.model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, args: fed.append(args[0].numel())):
        timing = timed(lambda: getattr(harness, job)(requests, disable_tqdm=True))
    return timing._replace(tokens=sum(fed))


def harness_likelihoods(name: str, dtype: str, pairs: Pairs, batch_size: int) -> Timing:
    timing = _harness_run(name, dtype, "loglikelihood", pairs, batch_size)
    return timing._replace(values=[value for value, _ in timing.values])


def gsm8k_work(name: str, data_dir: str | None) -> dict[str, tuple[list[str], list[str]]]:
    """Prompts as the model reads them, and their stop strings."""
    from harness import gsm8k_task

    task = gsm8k_task("gsm8k-cot.yaml", data_dir)
    task.build_all_requests(limit=48)
    questions = task.dataset["test"]["question"]
    solved = task.dataset["train"].select(range(8))
    examples = "".join(
        f"Question: {row['question']}\nAnswer: {row['answer']}\n\n" for row in solved
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def chat(texts: list[str]) -> list[str]:
        turns = [[{"role": "user", "content": text}] for text in texts]
        return tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)

    requests = [instance.args for instance in task.instances]
    return {
        "gsm8k 8-shot": (chat([f"{examples}Question: {q}\nAnswer:" for q in questions[:48]]), []),
        "gsm8k bare": (chat(questions[:64]), []),
        "gsm8k_cot": ([prompt for prompt, _ in requests], requests[0][1]["until"]),
    }


def evalkit_answers(name: str, prompts: list[str], stops: list[str], tokens: int) -> Timing:
    requests = [evalkit.Generate(prompt, tokens, stop=stops, chat=False) for prompt in prompts]
    return _evalkit_run(own_model(name, "float32"), requests)


def harness_answers(
    name: str, prompts: list[str], stops: list[str], tokens: int, batch_size: int
) -> Timing:
    settings = {"until": stops, "max_gen_toks": tokens, "do_sample": False}
    return _harness_run(
        name, "float32", "generate_until", [(p, settings) for p in prompts], batch_size
    )


def ceiling(dtype: str) -> float:
    """The best rate, in operations a second, of one large matrix product."""
    inputs, weight = (torch.randn(2048, 2048).to(getattr(torch, dtype)) for _ in range(2))
    packed = onednn_layout(weight, 2048)
    products = [
        lambda: inputs @ weight.T,
        lambda: onednn_product()(inputs, packed, None, "none", [], ""),
    ]
    return 2 * 2048**3 / min(timed(product).seconds for product in products * 8)


def save_reward_model(name: str, folder: str) -> None:
    """Real layers under a random head: the same work as a trained reward model."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, pad_token="<|endoftext|>")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=1, pad_token_id=tokenizer.pad_token_id
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@cache
def _pretrained(auto: str, name: str, padding_side: str) -> tuple[Any, Any]:
    model = getattr(transformers, auto).from_pretrained(name, dtype=torch.float32)
    model(torch.ones(1, 384, dtype=torch.long))
    return model, transformers.AutoTokenizer.from_pretrained(name, padding_side=padding_side)


def _batches(rows: list[Any], size: int) -> list[list[Any]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _loop_rewards(folder: str, rows: Pairs, batch_size: int) -> list[float]:
    model, tokenizer = _pretrained("AutoModelForSequenceClassification", folder, "right")
    scores = []
    for batch in _batches(rows, batch_size):
        turns = [
            [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
            for prompt, answer in batch
        ]
        inputs = tokenizer.apply_chat_template(turns, padding=True, return_tensors="pt")
        scores += model(**inputs).logits[:, 0].tolist()
    return scores


def loop_rewards(folder: str, rows: Pairs, batch_size: int) -> Timing:
    _loop_rewards(folder, [("Warm", "up")], 1)
    return timed(lambda: _loop_rewards(folder, rows, batch_size))


def evalkit_rewards(folder: str, rows: Pairs) -> Timing:
    judge = evalkit.load_reward_model(folder, device="cpu", cache=False)
    judge.score(*zip(WARM_UP, strict=True))
    return timed(lambda: judge.score(*zip(*rows, strict=True)))


def loop_duel(name: str, folder: str, references: Pairs, tokens: int, batch_size: int) -> Timing:
    model, tokenizer = _pretrained("AutoModelForCausalLM", name, "left")
    _loop_rewards(folder, [("Warm", "up")], 1)
    prompts = [prompt for prompt, _ in references]

    def generate() -> list[str]:
        answers = []
        for batch in _batches(prompts, batch_size):
            turns = [[{"role": "user", "content": prompt}] for prompt in batch]
            inputs = tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, padding=True, return_tensors="pt"
            )
            output = model.generate(**inputs, max_new_tokens=tokens, do_sample=False)
            new = output[:, inputs["input_ids"].shape[1] :]
            answers += map(str.strip, tokenizer.batch_decode(new, skip_special_tokens=True))
        return answers

    generation = timed(generate)
    rows = [*zip(prompts, generation.values, strict=True), *references]
    # Each stage gets its own best batch size.
    scoring = min(loop_rewards(folder, rows, size) for size in (1, 8))
    own, other = _batches(scoring.values, len(prompts))
    leads = torch.sigmoid(torch.tensor(own) - torch.tensor(other)).tolist()
    return Timing(generation.seconds + scoring.seconds, leads)


def evalkit_duel(name: str, folder: str, references: Pairs, tokens: int) -> Timing:
    judge = evalkit.load_reward_model(folder, device="cpu", cache=False)
    # As an earlier checkpoint's run would leave them.
    judge.score(*zip(*references, strict=True))
    model = own_model(name, "float32")

    def duel() -> list[float]:
        result = evalkit.head_to_head(model, dict(references), judge, max_new_tokens=tokens)
        return result.items.win_probability.tolist()

    return timed(duel)
