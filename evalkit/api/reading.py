"""Scores of how a model reads whole texts. They need no labels."""

from numbers import Integral

from evalkit.api.collecting import collected
from evalkit.api.context import current
from evalkit.backends.opening import Loading, ModelSource, open_model
from evalkit.data.texts import TextSource, read_texts
from evalkit.errors import EvalkitError
from evalkit.settings import PathLike
from evalkit.tasks.divergence import DivergenceResult, Diverging
from evalkit.tasks.perplexity import PerplexityResult, Reading


def perplexity(
    model: ModelSource,
    texts: TextSource,
    window: int = 1024,
    *,
    limit: int | None = None,
    truncate: bool | None = None,
    data_dir: PathLike | None = None,
) -> PerplexityResult:
    """Bits per byte and perplexity on `wikitext`, a file, or a list of texts."""
    settings = current().settings.given(data_dir=data_dir, limit=limit, truncate=truncate)
    documents = read_texts(texts, settings).sample(settings.limit)
    task = Reading(open_model(model, settings), documents, _checked(window), settings.truncate)
    return collected(task, PerplexityResult, settings.early_stop)


def divergence(
    model: ModelSource,
    reference: ModelSource,
    texts: TextSource,
    window: int = 512,
    *,
    limit: int | None = None,
    truncate: bool | None = None,
    data_dir: PathLike | None = None,
) -> DivergenceResult:
    """KL(reference, model) and top-token agreement, on texts or on conversations' answers."""
    settings = current().settings.given(data_dir=data_dir, limit=limit, truncate=truncate)
    documents = read_texts(texts, settings).sample(settings.limit)
    candidate = open_model(model, settings)
    original = open_model(
        reference,
        settings,
        Loading(make_room=candidate.backend.release, trust_remote_code=settings.trust_remote_code),
    )
    task = Diverging(candidate, original, documents, _checked(window), settings.truncate)
    result = collected(task, DivergenceResult, early_stop=False)
    result.percentiles = task.percentiles()
    return result


def _checked(window: int) -> int:
    if not isinstance(window, Integral) or window < 2:
        raise EvalkitError("A window is a whole number of tokens, from 2 up.")
    return int(window)
