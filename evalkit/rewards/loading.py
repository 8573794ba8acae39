"""From what a user names or passes to the reward model of the right kind."""

import pkgutil
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from evalkit.backends.opening import Loading, ModelSource, open_model, open_reference, unwrapped
from evalkit.errors import EvalkitError, first_line, unknown
from evalkit.rewards.base import RewardModel
from evalkit.rewards.functions import RewardFunction, function_model
from evalkit.rewards.heads import Weights, head_model
from evalkit.rewards.implicit import Implicit
from evalkit.rewards.pairwise import LetterJudge
from evalkit.settings import PathLike, Settings

KINDS = ("bradley_terry", "pairwise", "absolute", "hybrid", "implicit", "function")
type RewardSource = RewardModel | ModelSource | RewardFunction


@dataclass(frozen=True)
class Reading:
    """How a model's outputs become a reward. With no `kind`, the rest and the head decide it."""

    kind: str | None = None
    reference: ModelSource | None = None
    template: PathLike | None = None
    attributes: Sequence[str] | None = None
    weights: Weights | None = None


def open_reward_model(
    source: RewardSource,
    settings: Settings,
    reading: Reading | None = None,
    how: Loading | None = None,
) -> RewardModel:
    if isinstance(source, RewardModel):
        return source
    source = unwrapped(source)
    reading, how = reading or Reading(), how or Loading()
    is_rlhflow = isinstance(source, str) and "pair-preference-model" in source
    kind = _kind(reading, is_rlhflow)
    if isinstance(source, str) and (kind == "function" or _names_code(source)):
        source = _imported(source)
    if callable(source) and not hasattr(source, "get_input_embeddings"):
        return function_model(source, kind, how.version)
    source = cast(ModelSource, source)
    if kind == "pairwise":
        template = reading.template or ("rlhflow" if is_rlhflow else "general")
        return LetterJudge(open_model(source, settings, how), template, settings.truncate)
    if reading.reference is not None:
        policy = open_model(source, settings, how)
        reference = open_reference(reading.reference, policy, settings, how)
        return Implicit(policy, reference, settings.truncate)
    classifier = open_model(source, settings, how, head="classifier")
    return head_model(classifier, kind, reading.attributes, reading.weights, settings.truncate)


def _names_code(source: str) -> bool:
    """`package.module:function`. No Hub id has a colon."""
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", source)) and not Path(source).exists()


def _kind(reading: Reading, is_rlhflow: bool) -> str | None:
    kind, reference, template = reading.kind, reading.reference, reading.template
    declared = reading.attributes or reading.weights
    if kind is None and (reference is not None or template or is_rlhflow):
        kind = "pairwise" if reference is None else "implicit"
    kind = re.sub(r"[- ]", "_", kind.lower()) if kind else None
    if kind and kind not in KINDS:
        raise unknown("kind of reward model", kind, KINDS)
    if (reference is not None) != (kind == "implicit"):
        raise EvalkitError(
            "An implicit reward, and no other kind, takes the model that the policy was trained "
            "from: --reward-reference (reference=)."
        )
    if (template and kind != "pairwise") or (declared and kind in ("pairwise", "implicit")):
        raise EvalkitError("A template is for the pairwise kind, and attributes are for a head.")
    return kind


def _imported(name: str) -> RewardFunction:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise EvalkitError(
            f"Cannot import the reward function {name}: {first_line(error)}. Write it as "
            "package.module:function."
        ) from error
