"""`transformers serve`."""

import json
from functools import cached_property

from evalkit.backends.protocol import Generate
from evalkit.backends.served.client import Json
from evalkit.backends.served.server import Server

_NEUTRAL = {"top_k": 0, "min_p": None, "typical_p": 1.0, "num_beams": 1, "no_repeat_ngram_size": 0}


class TransformersServe(Server):
    is_known = True
    concurrency = 8

    @cached_property
    def engine(self) -> str:
        return "transformers serve"

    def _decoding(self, request: Generate) -> Json:
        # Without `do_sample` it is greedy at any temperature.
        config = _NEUTRAL | {"do_sample": bool(request.temperature), "repetition_penalty": 1.0}
        decoding = super()._decoding(request) | {"generation_config": json.dumps(config)}
        del decoding["presence_penalty"]
        return decoding
