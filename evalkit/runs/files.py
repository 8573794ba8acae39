"""Results files and baselines. Both are versioned, and every later release must read them."""

import json
from pathlib import Path

from evalkit.digest import digest
from evalkit.errors import EvalkitError, first_line
from evalkit.runs.baselines import baseline_entries, baseline_gates, entry_result, gates_from
from evalkit.runs.encoding import (
    Json,
    model_from,
    model_json,
    result_from,
    result_json,
    verdict_from,
    verdict_json,
)
from evalkit.runs.folder import BASELINE, PREVIOUS, RESULTS, RESULTS_FILE
from evalkit.runs.migration import baseline_from_v1, results_from_v1
from evalkit.runs.run import Run
from evalkit.settings import PathLike
from evalkit.writing import write_atomically

VERSION = 2


def results_text(run: Run) -> str:
    document = {
        "format": RESULTS,
        "version": VERSION,
        "status": run.status,
        "created": run.created,
        "model": model_json(run.model),
        "baseline": run.baseline,
        "versions": run.versions,
        "notes": run.notes,
        "reasons": run.reasons,
        "narrowed": run.narrowed,
        "measuring": run.measuring,
        "verdicts": list(map(verdict_json, run.verdicts)),
        **_sharing_items(list(map(result_json, run.results))),
    }
    return json.dumps(document, allow_nan=False) + "\n"


def save_baseline(run: Run, path: Path) -> None:
    document = {
        "format": BASELINE,
        "version": VERSION,
        "model": model_json(run.model),
        "gates": baseline_gates(run),
        **_sharing_items(baseline_entries(run)),
    }
    write_atomically(path, json.dumps(document, indent=1, sort_keys=True) + "\n")


def load_results(path: PathLike) -> Run:
    """Read a results file, the report folder that holds one, or a baseline."""
    path = Path(path)
    path = path / RESULTS_FILE if path.is_dir() else path
    try:
        text = path.read_bytes()
        document = json.loads(text) if b'"evalkit-' in text else None
        if not isinstance(document, dict) or document.get("format") not in (RESULTS, BASELINE):
            raise EvalkitError(f"{path} is not an evalkit results file or baseline.")
        if document["version"] > VERSION:
            raise EvalkitError(
                f"{path} has format version {document['version']}, which is newer than this "
                "evalkit. Upgrade pytest-evalkit."
            )
        return _run(_current(document))
    except OSError as error:
        if (earlier := path.with_name(PREVIOUS + path.name)).is_file():
            raise EvalkitError(
                f"The last run into {path.parent} did not finish, or scored nothing. The results "
                f"of the one before it are in {earlier}."
            ) from error
        raise EvalkitError(
            f"Cannot read {path}: {error.strerror}. --report writes results, and `evalkit promote` "
            "makes a baseline of them."
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise EvalkitError(
            f"{path} is damaged ({first_line(error)}). Restore it, or run the evals again."
        ) from error


def _sharing_items(results: list[Json]) -> Json:
    """A benchmark's items are stored once, however many prompts it ran under."""
    keys = [digest(result["items"])[:16] for result in results]
    return {
        "results": [result | {"items": key} for result, key in zip(results, keys, strict=True)],
        "item_sets": {key: result["items"] for result, key in zip(results, keys, strict=True)},
    }


def _current(document: Json) -> Json:
    """In today's shape, with each result's items in their place."""
    if document["version"] == 1:
        migrate = baseline_from_v1 if document["format"] == BASELINE else results_from_v1
        return migrate(document)
    sets = document["item_sets"]
    return document | {"results": [r | {"items": sets[r["items"]]} for r in document["results"]]}


def _run(document: Json) -> Run:
    model = model_from(document["model"])
    if document["format"] == BASELINE:
        results = list(map(entry_result, document["results"]))
        gates = gates_from(document["gates"], results)
        return Run("passed", model=model, results=results, stored_gates=gates)
    return Run(
        **{key: document[key] for key in ("status", "created", "baseline", "versions", "notes")},
        reasons=document.get("reasons", []),
        narrowed=document["narrowed"],
        measuring=document["measuring"],
        model=model,
        results=list(map(result_from, document["results"])),
        verdicts=list(map(verdict_from, document["verdicts"])),
    )
