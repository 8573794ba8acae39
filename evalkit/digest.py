"""Content hashes: the same in every process and on every machine."""

import json

import xxhash


def digest(*parts: object) -> str:
    """A 128-bit hash of JSON-like values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def draw(*parts: object) -> float:
    """A uniform number in [0, 1) fixed by `parts`, so no item's luck depends on its neighbours."""
    return int(digest(*parts)[:13], 16) / 16**13
