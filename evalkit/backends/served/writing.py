"""One generated answer from a server. What may not be the model's own is never taken for one."""

from evalkit.backends.protocol import Answer, Generate
from evalkit.backends.served.failures import Passing, ServerError
from evalkit.backends.served.server import Server, Written
from evalkit.conversation import plain_text

# None is from servers that give no reason.
_ENDINGS = ("stop", "length", "eos", "eos_token", "end_turn", "stop_sequence", None)
_REFUSALS = ("refusal", "content_filter", "tool_calls")
# No tokenizer fits more words than this in a token.
_WORDS_PER_TOKEN = 2
# Some servers count the end token, or an answer's opening, beyond the limit.
_SLACK = 4
# A stand-in for a key, such as EMPTY, can be a word of an answer.
_SHORTEST_SECRET = 12
_MORE_ROOM = (
    "Give it a larger window, lower --max-new-tokens, or count such items with --truncate "
    "(truncate=True)."
)


def write(server: Server, request: Generate) -> tuple[Answer[str], str | None]:
    """The answer, and the name of the model that gave it."""
    # A server would apply the stops to the thinking too.
    stops = () if request.thinking else request.stop
    written = server.write(request, stops)
    if (
        stops
        and written.finish_reason != "length"
        and not request.answered(written.text or "").value
    ):
        # Stopped at once, stopped while thinking unasked, or empty: only the whole text tells.
        written = server.write(request, ())
    _check_is_an_answer(server, request, written)
    is_cut = _is_cut(request, written)
    answer = request.answered(written.text or "", is_cut)
    is_window_full = answer.hit_limit and _is_short(request, written)
    if is_window_full and not request.truncate:
        raise ServerError(
            f"The server cut the answer after {written.new_tokens:,} of {request.max_new_tokens:,} "
            f"tokens. {_MORE_ROOM}"
        )
    # A server that shifts its context writes on, without part of the prompt.
    length = (written.prompt_tokens or 0) + (written.new_tokens or 0)
    has_shifted = bool(server.window and length > server.window + _SLACK)
    if has_shifted and not request.truncate:
        raise ServerError(
            f"The prompt and its answer took {length:,} tokens, beyond the server's window of "
            f"{server.window:,}. {_MORE_ROOM}"
        )
    thinking = written.thinking.strip() or answer.thinking
    return answer._replace(
        truncated=is_window_full or has_shifted, thinking=thinking
    ), written.model


def _check_is_an_answer(server: Server, request: Generate, written: Written) -> None:
    if written.finish_reason in _REFUSALS:
        raise ServerError(f"The server gave no answer, for the reason {written.finish_reason!r}.")
    if written.finish_reason not in _ENDINGS:
        raise Passing(f"The server broke off its answer, as {written.finish_reason!r:.40}.")
    if not isinstance(written.text, str | None):
        raise ServerError("The server's answer is not text.")
    text = written.text or ""
    secrets = (own for own in server.client.address.secrets if len(own) >= _SHORTEST_SECRET)
    if any(secret in text + written.thinking for secret in secrets):
        raise ServerError("The server's reply repeats its key, so it is no model's answer.")
    # A model can spend all its tokens on thinking, or end its turn without a word.
    has_written = server.is_known and written.new_tokens
    has_text = text.strip() if request.chat else text
    if not (has_text or written.finish_reason == "length" or has_written):
        raise Passing("The server's reply was empty.")


def _is_cut(request: Generate, written: Written) -> bool:
    words = len(plain_text(request.prompt).split())
    if written.prompt_tokens and written.prompt_tokens * _WORDS_PER_TOKEN < words:
        raise ServerError(
            f"The server read only {written.prompt_tokens:,} tokens of a prompt of {words:,} words."
        )
    if (written.new_tokens or 0) > request.max_new_tokens + _SLACK:
        raise ServerError(
            f"The server wrote {written.new_tokens:,} tokens, where {request.max_new_tokens:,} "
            "were the limit."
        )
    if written.finish_reason is None:
        return (written.new_tokens or 0) >= request.max_new_tokens
    return written.finish_reason == "length"


def _is_short(request: Generate, written: Written) -> bool:
    count = written.new_tokens
    return count is not None and count < request.max_new_tokens - _SLACK
