"""Which engine a server is, and which of its models is meant."""

from evalkit.backends.served.client import Client, Json
from evalkit.backends.served.failures import ServerError, unless_missing
from evalkit.backends.served.llama_cpp import LlamaCpp
from evalkit.backends.served.ollama import Ollama
from evalkit.backends.served.server import Server, cards_of
from evalkit.backends.served.sglang import Sglang
from evalkit.backends.served.transformers_serve import TransformersServe
from evalkit.backends.served.vllm import Vllm
from evalkit.errors import EvalkitError, unknown
from evalkit.text import listed

_BY_OWNER: dict[str, type[Server]] = {"vllm": Vllm, "llamacpp": LlamaCpp, "sglang": Sglang}


def detect(client: Client) -> Server:
    address = client.address
    name = address.settings.get("name")
    try:
        cards = cards_of(client)
    except ServerError as error:
        # Some hosted APIs list no models, or not to every key.
        if not (name and error.is_missing_route):
            raise
        return Server(client, {"id": name})
    card = _chosen(cards, name, address.shown)
    if engine := _BY_OWNER.get(card.get("owned_by", "")):
        return engine(client, card)
    if isinstance(card.get("status"), dict):
        return TransformersServe(client, card)
    # All of Ollama's names have a tag.
    if ":" not in card["id"]:
        return Server(client, card)
    version = unless_missing(lambda: client.get(f"{address.root}/api/version"))
    return Ollama(client, card) if version else Server(client, card)


def _chosen(cards: list[Json], name: str | None, url: str) -> Json:
    """Checked here, since llama-server answers to any name."""
    ids = [card["id"] for card in cards]
    if not name:
        if len(cards) != 1:
            raise EvalkitError(
                f"{url} serves {listed(ids, 10) or 'no model'}. Name one with --served-name "
                "(name=), or add #NAME to the URL."
            )
        return cards[0]
    for card in cards:
        if {name, f"{name}:latest"} & {card["id"], *(card.get("aliases") or ())}:
            return card
    raise unknown(f"model at {url}", name, sorted(ids, key=lambda id: name not in id)[:20])
