"""Results files and baselines. Both are versioned, and every later release must read them."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from evalkit.digest import digest
from evalkit.errors import EvalkitError, first_line
from evalkit.gates.comparison import STORED_DECIMALS
from evalkit.gates.verdict import Verdict
from evalkit.provenance import ModelInfo, Setup
from evalkit.runs.run import Run, StoredResult, result_json
from evalkit.scores.result import Result
from evalkit.writing import write_atomically

RESULTS, BASELINE = "evalkit-results", "evalkit-baseline"
VERSION = 1
RESULTS_FILE = "results.json"


def save_results(run: Run, path: Path) -> None:
    document = {
        "format": RESULTS,
        "version": VERSION,
        "status": run.status,
        "created": run.created,
        "model": run.model and asdict(run.model),
        "baseline": run.baseline,
        "versions": run.versions,
        "notes": run.notes,
        "verdicts": [asdict(verdict) for verdict in run.verdicts],
        "results": [result_json(result) for result in run.results],
    }
    write_atomically(path, json.dumps(document, allow_nan=False) + "\n")


def save_baseline(run: Run, path: Path) -> None:
    document = {
        "format": BASELINE,
        "version": VERSION,
        "model": run.model and asdict(run.model),
        "results": _baseline_entries(run),
    }
    write_atomically(path, json.dumps(document, indent=1, sort_keys=True) + "\n")


def baseline_digest(run: Run) -> str:
    """The same for a results file and for the baseline promoted from it."""
    return digest(_baseline_entries(run))


def load_results(path: str | os.PathLike[str]) -> Run:
    """Read a results file, the report folder that holds one, or a baseline."""
    path = Path(path)
    path = path / RESULTS_FILE if path.is_dir() else path
    try:
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("format") not in (RESULTS, BASELINE):
            raise EvalkitError(f"{path} is not an evalkit results file or baseline.")
        if document["version"] > VERSION:
            raise EvalkitError(
                f"{path} has format version {document['version']}, which is newer than this "
                "evalkit. Upgrade pytest-evalkit."
            )
        return _run(document)
    except OSError as error:
        raise EvalkitError(
            f"Cannot read {path}: {error.strerror}. --report writes results, and `evalkit promote` "
            "makes a baseline of them."
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise EvalkitError(
            f"{path} is damaged ({first_line(error)}). Restore it, or run the evals again."
        ) from error


def _run(document: dict[str, Any]) -> Run:
    model = document["model"] and ModelInfo(**document["model"])
    if document["format"] == BASELINE:
        return Run("passed", model=model, results=list(map(_entry_result, document["results"])))
    return Run(
        **{key: document[key] for key in ("status", "created", "baseline", "versions", "notes")},
        model=model,
        results=[StoredResult.from_json(result) for result in document["results"]],
        verdicts=[Verdict.from_json(verdict) for verdict in document["verdicts"]],
    )


def _baseline_entries(run: Run) -> list[dict[str, Any]]:
    """Values in id order. The fingerprints vouch for the ids, so neither ids nor text are kept."""
    complete = [result for result in run.results if not result.partial]
    return [
        {
            "setup": asdict(result.setup),
            "total": len(result.plan),
            "values": {
                metric: _packed(result.scored[metric].iloc[result.id_order].tolist())
                for metric in result.metrics
            },
        }
        for result in sorted(complete, key=lambda result: (result.setup.title, result.setup.id))
    ]


def _packed(values: list[float]) -> str:
    """Right and wrong as a string of bits; other values rounded, after a space each."""
    rounded = [round(value, STORED_DECIMALS) + 0.0 for value in values]
    if set(rounded) <= {0, 1}:
        return "".join(f"{value:.0f}" for value in rounded)
    return "".join(f" {value:.10g}" for value in rounded)


def _entry_result(entry: dict[str, Any]) -> Result:
    ids = [f"{number:09}" for number in range(entry["total"])]
    values = {
        metric: list(map(float, text.split() if text.startswith(" ") else text))
        for metric, text in entry["values"].items()
    }
    rows = pd.DataFrame({"id": ids, "category": "", "cluster": ids, "question": "", **values})
    return StoredResult(Setup.from_json(entry["setup"]), rows, len(ids), list(values), [])
