"""Tiny random models and tokenizers, and the one-by-one passes that evalkit must equal."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

SPECIALS = ["<s>", "</s>", "<pad>", "<sep>"]
VOCABULARY = 300
CHAT = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
LETTER_MERGES = [("Ġ", letter) for letter in "ABCDE"]
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 2048,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}


def tokenizer(merges=LETTER_MERGES, wrap=None, pair=None, chat=CHAT, words=True, **special):
    """One token a byte, apart from `merges`. `wrap` adds special tokens, as in "<s> $A"."""
    pieces = [*SPECIALS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    core = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, list(merges)))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=words)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(SPECIALS)
    if wrap:
        specials = [(token, n) for n, token in enumerate(SPECIALS)]
        core.post_processor = processors.TemplateProcessing(wrap, pair, specials)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=chat, **special
    )


def model(family="llama", auto="AutoModelForCausalLM", seed=0, sizes=SIZES, **settings):
    config = transformers.AutoConfig.for_model(family, **{**sizes, **settings})
    torch.manual_seed(seed)
    built = getattr(transformers, auto).from_config(config, attn_implementation="eager")
    # Fresh weights are so small that a wrong mask would hardly show.
    with torch.no_grad():
        for parameter in built.parameters():
            if parameter.ndim > 1:
                parameter.normal_(0, 0.2)
    return built.eval()


def classifier(family="llama", **settings):
    return model(family, "AutoModelForSequenceClassification", **{"num_labels": 1, **settings})


def save(folder, built=None, own_tokenizer=None):
    (built or model()).save_pretrained(folder)
    (own_tokenizer or shared_tokenizer()).save_pretrained(folder)
    return folder


@cache
def shared_tokenizer():
    return tokenizer()


@torch.no_grad()
def log_likelihood(built, context, answer):
    logits = built(torch.tensor([[*context, *answer[:-1]]]), use_cache=False).logits[0]
    log_probs = logits[-len(answer) :].float().log_softmax(-1)
    return log_probs[range(len(answer)), answer].sum().item()


def text_log_likelihood(built, context, continuation, own_tokenizer=None):
    encode = (own_tokenizer or shared_tokenizer()).encode
    return log_likelihood(built, encode(context), encode(continuation))


def reciting(own_tokenizer, text):
    """A model that follows each token of `text` with the next."""
    built = model()
    tokens = own_tokenizer.encode(text)
    with torch.no_grad():
        for weight in built.model.layers.parameters():
            weight.zero_()
        built.lm_head.weight.zero_()
        built.model.embed_tokens.weight[tokens[:-1]] = torch.eye(32)[: len(tokens) - 1]
        built.lm_head.weight[tokens[1:]] = torch.eye(32)[: len(tokens) - 1]
    return built
