"""Checks of what an answer says: that it follows a JSON Schema, or holds a hidden code."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NoReturn

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema


def check_schema(text: str) -> str:
    try:
        schema = json.loads(text, parse_constant=_refuse)
        if not isinstance(schema, dict):
            raise ValueError("it is no object")
        jsonschema.validators.validator_for(schema).check_schema(schema)
        resolver = referencing.Registry().resolver_with_root(referencing.jsonschema.DRAFT202012.create_resource(schema))
        for reference in _references(schema):
            resolver.lookup(reference)
    except referencing.exceptions.Unresolvable as error:
        raise ValueError(f"has a $ref that is not inside the schema: {error.ref}") from None
    except jsonschema.SchemaError as error:
        raise ValueError(f"must be a JSON Schema: at {error.json_path}, {error.message}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"must be a JSON Schema, as JSON text: {error}") from None
    return text


def schema_check(text: str) -> Callable[[str], bool]:
    schema = json.loads(text)
    # With a registry of its own, the validator fetches no reference.
    validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())

    def follows(answer: str) -> bool:
        try:
            return bool(validator.is_valid(json.loads(answer, parse_constant=_refuse)))
        except (ValueError, RecursionError):
            return False

    return follows


def holds_code(answer: str, code: list[str]) -> bool:
    """The code's words in order, in any letter case and with any punctuation between them."""
    return bool(re.search(r"[\W_]*".join(code), answer, re.IGNORECASE))


def _references(value: object) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("$ref"), str):
        yield value["$ref"]
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _references(child)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
