"""Lining up the items of two results, of which a few may have been edited."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from evalkit.digest import as_token
from evalkit.errors import EvalkitError
from evalkit.identity.fingerprint import unverified
from evalkit.results.outcomes import Outcomes
from evalkit.results.setup import Setup
from evalkit.text import listed

LEAST_IN_COMMON = 0.9
UNMATCHED = -1
# Made from the items. In order: other items explain every later difference.
_MEANINGS = {
    "items": "different items; check --limit, the categories and the data's version",
    "text": "items whose text differs",
    "gold": "different gold labels or reference answers",
    "prompt": "a different prompt, examples or generation settings",
}


@dataclass(frozen=True)
class Match:
    # For each of the candidate's items, its row in the baseline, or UNMATCHED.
    rows: NDArray[np.intp]
    # Lines that name the items changed, added and removed.
    edits: list[str] = field(default_factory=list)


def difference(candidate: Setup, baseline: Setup) -> str | None:
    """How the two differ, if they do. A fingerprint with no meaning here goes by its name."""
    if _is_mended(candidate, baseline):
        return "scores from an evalkit that read this model's chat template or window otherwise"
    declared = candidate.fingerprints.keys() | baseline.fingerprints.keys()
    for part in (*sorted(declared - _MEANINGS.keys()), *_MEANINGS):
        now, then = candidate.fingerprints.get(part), baseline.fingerprints.get(part)
        is_as_in_v1 = part in candidate.v1_fingerprints and candidate.v1_fingerprints[part] == then
        was_as_in_v1 = part in baseline.v1_fingerprints and baseline.v1_fingerprints[part] == now
        if now == then or is_as_in_v1 or was_as_in_v1:
            continue
        if reason := unverified(now or "") or unverified(then or ""):
            return f"a {part} that may differ, since it depends on {reason}; state a version for it"
        return _MEANINGS.get(part, f"a different {part}")
    return None


def has_enough_in_common(candidate: Outcomes, baseline: Outcomes) -> bool:
    return _is_enough(same_items(candidate, baseline), candidate, baseline)


def match_items(candidate: Outcomes, baseline: Outcomes) -> Match:
    baseline.advance(1.0)
    reason = difference(candidate.setup, baseline.setup)
    if not reason:
        rows = np.empty(candidate.total, np.intp)
        rows[candidate.id_order] = baseline.id_order
        return Match(rows)
    rows = same_items(candidate, baseline)
    if _is_enough(rows, candidate, baseline):
        return Match(rows, _edits(rows, candidate, baseline))
    raise EvalkitError(_refusal(reason, rows, candidate, baseline))


def _is_mended(candidate: Setup, baseline: Setup) -> bool:
    return (candidate.mended and baseline.from_v1) or (candidate.from_v1 and baseline.mended)


def same_items(candidate: Outcomes, baseline: Outcomes) -> NDArray[np.intp]:
    """By fingerprint, so that a new id or place changes nothing. Repeats pair off in id order."""
    if _is_mended(candidate.setup, baseline.setup):
        return np.full(candidate.total, UNMATCHED, np.intp)
    waiting: dict[str, deque[int]] = defaultdict(deque)
    earlier, later = baseline.plan.fingerprint.tolist(), candidate.plan.fingerprint.tolist()
    for row in baseline.id_order:
        waiting[earlier[row]].append(row)
    rows = np.full(len(later), UNMATCHED, np.intp)
    for row in candidate.id_order:
        if later[row] and waiting[later[row]]:
            rows[row] = waiting[later[row]].popleft()
    return rows


def _is_enough(rows: NDArray[np.intp], candidate: Outcomes, baseline: Outcomes) -> bool:
    """A sample need not have the baseline's other items."""
    total = candidate.total if candidate.setup.sampled else max(candidate.total, baseline.total)
    return bool((rows != UNMATCHED).sum() / total >= LEAST_IN_COMMON)


def _edits(rows: NDArray[np.intp], candidate: Outcomes, baseline: Outcomes) -> list[str]:
    gone = set(map(as_token, baseline.plan.id.drop(rows[rows != UNMATCHED])))
    changed: list[str] = []
    added: list[str] = []
    for row in np.flatnonzero(rows == UNMATCHED).tolist():
        id = as_token(candidate.plan.id.iat[row])
        (changed if id in gone else added).append(candidate.name_of(row))
        gone.discard(id)
    is_sample = candidate.setup.sampled and candidate.total < baseline.total
    edits = {"changed": changed, "added": added, "removed": [] if is_sample else sorted(gone)}
    return [f"{len(items):,} {edit}: {listed(items)}" for edit, items in edits.items() if items]


def _refusal(reason: str, rows: NDArray[np.intp], candidate: Outcomes, baseline: Outcomes) -> str:
    is_sample = set(map(as_token, candidate.plan.id)) < set(map(as_token, baseline.plan.id))
    if reason == _MEANINGS["items"] and is_sample and candidate.setup.sampled:
        reason = "a different prompt, text or gold labels for these items"
    elif candidate.total != baseline.total:
        reason += f" ({baseline.total:,} there, {candidate.total:,} here)"
    lines = [f"Cannot compare {candidate.title}: the baseline has {reason}."]
    if in_common := int((rows != UNMATCHED).sum()):
        lines.append(f"{in_common:,} items are unchanged, which is under nine in ten.")
        lines += [f"{edit}." for edit in _edits(rows, candidate, baseline)]
    elif not (baseline.plan.fingerprint.iat[0] and candidate.plan.fingerprint.iat[0]):
        lines.append("A file of format version 1 compares only on exactly the same items.")
    lines.append(
        "Use the same settings, or run the baseline's own model with these and --measure, and "
        "promote that run."
    )
    return " ".join(lines)
