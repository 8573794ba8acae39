"""Answers in JSON: valid, fitting any schema, and equal to any right answer."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from evalkit.data.problem import Problem
from evalkit.data.unread import is_about_the_item
from evalkit.digest import digest
from evalkit.errors import EvalkitError, first_line, near
from evalkit.graders.base import UNREADABLE, Mark, Matching
from evalkit.settings import PathLike

type SchemaSource = Mapping[str, object] | PathLike
_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n?(.*?)```", re.DOTALL | re.IGNORECASE)
# Keywords that have no validator of their own: notes, and those that another keyword reads.
_PASSIVE = {
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary"),
    *("$defs", "definitions", "$comment", "title", "description", "default", "examples"),
    *("deprecated", "readOnly", "writeOnly", "contentEncoding", "contentMediaType"),
    *("contentSchema", "then", "else", "minContains", "maxContains"),
    *("exclusiveMinimum", "exclusiveMaximum"),
    # The notes that pydantic, OpenAPI and Gemini add.
    *("discriminator", "example", "propertyOrdering"),
}


class Json(Matching):
    name = "json"
    needs = "valid JSON"
    columns = ("schema",)

    def __init__(self, schema: SchemaSource | None) -> None:
        self._schema = None if schema is None else _schema_text(schema)
        if self._schema:
            _validator(self._schema)

    @property
    def fingerprint(self) -> str:
        return digest(super().fingerprint, self._schema)

    def read(self, text: str, problem: Problem) -> str | None:
        """The whole text, or its one block of code."""
        blocks = _FENCED.findall(text)
        return _canonical(text) or (_canonical(blocks[0]) if len(blocks) == 1 else None)

    def golds(self, problem: Problem) -> list[str]:
        if isinstance(problem.answer, list | dict):
            return [_canonical(json.dumps(problem.answer)) or ""]
        return [] if problem.answer is None else super().golds(problem)

    def check_all(self, problems: Sequence[Problem]) -> list[str]:
        """With no answer, any object is right, so none may be missing by mistake."""
        notes = super().check_all(problems)
        unanswered = [problem for problem in problems if problem.answer is None]
        if unanswered and len(unanswered) < len(problems):
            raise EvalkitError(f"{unanswered[0].name} has no answer, and other items have one.")
        for problem in unanswered:
            for column, cell in problem.columns.items():
                if column != "schema" and _could_be_the_answer(column, cell, problem):
                    raise EvalkitError(
                        f"{problem.name} has JSON in {column}, and no answer. Add to the file's "
                        f'name ":answer={column}", or ":ignore={column}".'
                    )
        return (
            [*notes, "it has no right answers, so only their form is checked"]
            if unanswered
            else notes
        )

    def check(self, problem: Problem) -> None:
        if not all(self._fits(gold, problem) for gold in self.golds(problem)):
            raise EvalkitError(f"{problem.name}: the right answer does not fit the schema.")
        self._fits("null", problem)

    def mark(self, text: str, problem: Problem) -> Mark:
        if (reading := self.read(text, problem)) is None:
            return UNREADABLE
        golds = self.golds(problem)
        if golds:
            return Mark(float(reading in golds), reading)
        if self._schemas(problem):
            return Mark(float(self._fits(reading, problem)), reading)
        # Any number is valid JSON, and is not what was asked for.
        return Mark(float(reading[0] in "[{"), reading)

    def _schemas(self, problem: Problem) -> list[str]:
        own = problem.columns.get("schema")
        own = json.dumps(own) if isinstance(own, Mapping) else own
        return [schema for schema in (self._schema, own) if isinstance(schema, str) and schema]

    def _fits(self, reading: str, problem: Problem) -> bool:
        from referencing.exceptions import Unresolvable

        try:
            value = json.loads(reading)
            return all(_validator(schema).is_valid(value) for schema in self._schemas(problem))
        except Unresolvable as error:
            raise EvalkitError(
                f"The schema refers to {error.ref}, which it does not hold."
            ) from None
        except EvalkitError as error:
            raise EvalkitError(f"{problem.name}: {error}") from None


def _could_be_the_answer(column: str, cell: object, problem: Problem) -> bool:
    is_json = isinstance(cell, dict | list) or str(cell).lstrip().startswith(("{", "["))
    return is_json and str(cell).strip() not in problem.text and not is_about_the_item(column)


def _canonical(text: str) -> str | None:
    """The same for equal values, in any order of keys, and for 1 and 1.0."""

    def number(written: str) -> int | float:
        return int(value) if (value := float(written)).is_integer() else value

    with suppress(ValueError, RecursionError):
        value = json.loads(text, parse_float=number)
        return json.dumps(value, sort_keys=True, allow_nan=False)
    return None


def _schema_text(schema: SchemaSource) -> str:
    try:
        if isinstance(schema, str) and schema.lstrip().startswith("{"):
            schema = json.loads(schema)
        elif not isinstance(schema, Mapping):
            schema = json.loads(Path(schema).read_bytes())
        return json.dumps(schema, sort_keys=True)
    except (OSError, TypeError, ValueError) as error:
        raise EvalkitError(
            f"schema= takes a JSON Schema as a dict or a file: {first_line(error)}."
        ) from error


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    from jsonschema import SchemaError, validators
    from referencing import Registry

    try:
        schema = json.loads(text)
        kind = validators.validator_for(schema)
        kind.check_schema(schema)
    except (SchemaError, TypeError, ValueError) as error:
        raise EvalkitError(f"The schema is not valid: {first_line(error)}.") from None
    # Unknown keywords are ignored, so an example in a schema's place would accept anything.
    if not isinstance(schema, dict) or not schema.keys() & kind.VALIDATORS.keys():
        raise EvalkitError('The schema asks for nothing. It needs keywords such as "type".')
    _check_keywords(schema, kind)
    # An empty registry fetches nothing from the network.
    return kind(schema, registry=Registry())


def _check_keywords(schema: dict[str, Any], kind: Any) -> None:
    """A misspelt keyword, or one of another draft, would be ignored and so check nothing."""
    from referencing.jsonschema import specification_with

    draft = specification_with(kind.ID_OF(kind.META_SCHEMA))
    known = {*kind.VALIDATORS, *_PASSIVE}
    # Definitions can be kept under any name that a reference leads through.
    holders = set(re.findall(r'"\$ref": "#/([^/"]+)/', json.dumps(schema)))
    parts = [schema]
    while parts:
        part = parts.pop()
        for keyword in sorted(part.keys() - known - holders):
            if not keyword.startswith("x-"):
                raise EvalkitError(
                    f"The schema's keyword {keyword!r} is unknown in {draft.name}, and would check "
                    f'nothing.{near(keyword, known)} Begin a note of your own with "x-".'
                )
        parts += [own for own in draft.subresources_of(part) if isinstance(own, dict)]
