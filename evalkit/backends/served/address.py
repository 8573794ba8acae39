"""A served model's URL, which can have settings: `http://host/v1#name=NAME&revision=REVISION`."""

import base64
import os
import re
from dataclasses import dataclass, field
from typing import Self, TypeGuard
from urllib.parse import SplitResult, quote, unquote, urlsplit

from evalkit.errors import EvalkitError, unknown
from evalkit.text import without_password

_SETTINGS = ("name", "revision", "tokenizer", "key_env", "concurrency", "timeout")
_OPENAI = "https://api.openai.com/v1"


def is_url(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def with_settings(url: str, **settings: str | None) -> str:
    base, _, own = url.partition("#")
    written = _settings(own)
    new = {key: value for key, value in settings.items() if value and written.get(key) != value}
    if twice := new.keys() & written.keys():
        raise EvalkitError(f"The server's {min(twice)} is given twice: in its URL, and apart.")
    given = (f"{key}={quote(value, safe='/:@')}" for key, value in new.items())
    return f"{base}#{'&'.join(filter(None, [own, *given]))}".removesuffix("#")


def place_of(url: str) -> tuple[str, dict[str, str]]:
    """The server, spelled in one way, and those settings that say which weights it is."""
    parts = urlsplit(url)
    settings = _settings(parts.fragment)
    naming = {key: own for key, own in settings.items() if key in ("name", "revision")}
    return _base(parts).replace("//localhost", "//127.0.0.1"), naming


def check_has_scheme(source: str) -> None:
    if re.match(r"[^/]*(:\d+|[.@][^/]*)/(.*/)?v1/?(#|$)", source) and not os.path.exists(source):  # noqa: PTH110
        raise EvalkitError("A server's URL starts with http:// or https://.")


@dataclass(frozen=True)
class Address:
    # As the user wrote it, less any password.
    shown: str
    # Of the OpenAI-style routes.
    base: str
    settings: dict[str, str]
    authorization: str | None = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        try:
            parts = urlsplit(url)
            is_whole = bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_whole = False
        # Neither message shows it, since a URL that is not understood can hold a secret anywhere.
        if not is_whole or "@" in parts.path:
            raise EvalkitError(
                "A server's URL looks like http://127.0.0.1:8000/v1. In a password, write "
                "characters such as / and # as %2F and %23."
            )
        if parts.query:
            raise EvalkitError("A server's URL takes no query. For a key, add #key_env=VARIABLE.")
        settings = _settings(parts.fragment)
        return cls(without_password(url), _base(parts), settings, *_credentials(parts, settings))

    @property
    def root(self) -> str:
        """Of the server's own routes."""
        return self.base.removesuffix("/v1")

    @property
    def is_openais(self) -> bool:
        return _is_meant_for_openais_key(urlsplit(self.base))

    def number(self, setting: str) -> float | None:
        if (text := self.settings.get(setting)) is None:
            return None
        if not text.replace(".", "", 1).isdecimal() or not float(text):
            raise EvalkitError(f"{setting}= in a server's URL takes a number above 0.")
        return float(text)


def _settings(fragment: str) -> dict[str, str]:
    """A bare word is the model's name."""
    settings = {}
    for part in filter(None, fragment.split("&")):
        key, _, value = part.partition("=") if "=" in part else ("name", "", part)
        if key not in _SETTINGS:
            raise unknown("setting in a server's URL", key, _SETTINGS)
        if not value:
            raise EvalkitError(f"{key}= in a server's URL is empty. Give it a value, or remove it.")
        if key in settings:
            raise EvalkitError(f"A server's URL gives its {key} twice.")
        settings[key] = unquote(value)
    return settings


def _credentials(
    parts: SplitResult, settings: dict[str, str]
) -> tuple[str | None, tuple[str, ...]]:
    """The Authorization header, and the texts that no message may show."""
    if "key_env" in settings:
        if not (key := os.environ.get(settings["key_env"], "").strip()):
            raise EvalkitError("key_env= takes the name of an environment variable that is set.")
    elif parts.username is not None:
        user, password = unquote(parts.username), unquote(parts.password or "")
        encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
        return f"Basic {encoded}", (encoded, password or user)
    else:
        is_meant = _is_meant_for_openais_key(parts)
        key = os.environ.get("OPENAI_API_KEY", "").strip() if is_meant else ""
    if not (key.isascii() and key.isprintable()):
        raise EvalkitError("The server's key holds characters that no key has. Set it again.")
    return (f"Bearer {key}", (key,)) if key else (None, ())


def _is_meant_for_openais_key(parts: SplitResult) -> bool:
    """Where the `openai` client itself would send it."""
    return _origin(parts) == _origin(urlsplit(os.environ.get("OPENAI_BASE_URL") or _OPENAI))


def _base(parts: SplitResult) -> str:
    return f"{_origin(parts)}{parts.path.rstrip('/') or '/v1'}"


def _origin(parts: SplitResult) -> str:
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower()
