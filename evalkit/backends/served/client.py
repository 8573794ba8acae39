"""JSON to and from a server, through the `openai` client. No secret leaves in an error."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import openai

from evalkit.backends.served.address import Address
from evalkit.backends.served.failures import Passing, ServerError, TimedOut, Unreachable
from evalkit.errors import first_line

type Json = dict[str, Any]
# In seconds. A request can wait behind others, and a slow server writes two tokens a second.
_TO_CONNECT, _TO_LOOK_UP, _TO_START, _FOR_EACH_TOKEN = 10, 60, 600, 0.5
_PASSING = (408, 409, 429, 500, 502, 503, 504, 529)
_PLAIN_HEADERS = (
    "host",
    "accept",
    "accept-encoding",
    "content-length",
    "content-type",
    "user-agent",
)
_HOW_TO_SIGN_IN = " To send a key, add #key_env=VARIABLE to the URL."


class Client:
    def __init__(self, address: Address) -> None:
        self.address = address
        # Counts the times that the server was gone. It can come back with other weights.
        self.outages = 0
        hooks = {"request": [self._sign]}
        self._client = openai.OpenAI(
            base_url=address.base,
            api_key="none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks=hooks),
        )

    def get(self, url: str) -> Json:
        return self._sent("get", url, _TO_LOOK_UP)

    def post(self, url: str, body: Mapping[str, object], new_tokens: int = 0) -> Json:
        return self._sent("post", url, _TO_START + _FOR_EACH_TOKEN * new_tokens, body=body)

    def _sent(self, method: str, url: str, seconds: float, **body: object) -> Json:
        seconds = self.address.number("timeout") or seconds
        options = {"timeout": openai.Timeout(seconds, connect=min(seconds, _TO_CONNECT))}
        try:
            reply = getattr(self._client, method)(url, cast_to=object, options=options, **body)
        except openai.APITimeoutError:
            raise TimedOut(f"{url} gave no reply in {seconds:g} s.") from None
        except openai.APIConnectionError as error:
            self.outages += 1
            cause = self._scrubbed(first_line(error.__cause__ or error))
            raise Unreachable(f"Cannot reach {url}: {cause}.") from None
        except openai.APIStatusError as error:
            raise self._refusal(url, error) from None
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise Passing(f"{url} did not reply with a JSON object.", status=200)
        if reply.get("error"):
            raise Passing(f"{url} replied with an error: {self._said(reply)}.", status=200)
        return reply

    def _sign(self, request: Any) -> None:
        """The client would send OpenAI's organisation and headers from the environment anywhere."""
        for name in list(request.headers):
            if name == "authorization" or not (self.address.is_openais or name in _PLAIN_HEADERS):
                del request.headers[name]
        if self.address.authorization:
            request.headers["Authorization"] = self.address.authorization

    def _refusal(self, url: str, error: openai.APIStatusError) -> ServerError:
        status = error.status_code
        message = f"{url} replied {status}: {self._said(error.body)}."
        if status in _PASSING and error.code != "insufficient_quota":
            return Passing(message, status, _seconds(error.response.headers.get("retry-after", "")))
        advice = _HOW_TO_SIGN_IN if status == 401 and not self.address.authorization else ""
        return ServerError(message + advice, status, error.param)

    def _said(self, body: object) -> str:
        while isinstance(body, dict) and (keys := body.keys() & {"error", "message", "detail"}):
            body = body[max(keys)]
        return self._scrubbed(str(body or "no reason"))[:400].rstrip(". \n")

    def _scrubbed(self, text: str) -> str:
        for secret in self.address.secrets:
            text = text.replace(secret, "***")
        return text


def _seconds(retry_after: str) -> float:
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
