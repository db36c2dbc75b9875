"""Validates a section of a manifest, and names each mistake with its path and remedy."""

import difflib
from collections.abc import Iterator
from typing import TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from inferbench_core.schema import Section
from inferbench_core.spec import Spec

S = TypeVar("S", bound=Section)

_REMEDIES = {
    "missing": "is required",
    "string_type": "must be text: put the value in quotes",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "list_type": "must be a list: write [a, b], or start each entry with a dash",
    "model_type": "must be a map of fields, such as {key: value}",
    "dict_type": "must be a map of fields, such as {key: value}",
}


class ManifestError(Exception):
    """What is wrong with a manifest, a line for each mistake."""


def validated(section: type[S], data: object, path: str = "spec") -> S:
    try:
        return section.model_validate(data, by_name=False)
    except ValidationError as error:
        raise ManifestError("\n".join(_explain(mistake, section, path) for mistake in error.errors())) from None


def parse_spec(data: object) -> Spec:
    return validated(Spec, data)


def _explain(mistake: ErrorDetails, section: type[Section], path: str) -> str:
    location = mistake["loc"]
    path += "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    if mistake["type"] == "extra_forbidden":
        known = _fields_at(section, location[:-1])
        close = difflib.get_close_matches(str(location[-1]), known, n=1, cutoff=0.7)
        remedy = f"did you mean {close[0]}?" if close else f"the fields here are {', '.join(known)}"
        return f"{path}: unknown field; {remedy}"
    message = mistake["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{path}: {_REMEDIES.get(mistake['type'], message)}"


def _fields_at(section: type[Section], location: tuple[int | str, ...]) -> list[str]:
    for step in location:
        for field in section.model_fields.values():
            if field.alias == step:
                section = next(_sections_in(field.annotation))
                break
    return [str(field.alias) for field in section.model_fields.values()]


def _sections_in(annotation: object) -> Iterator[type[Section]]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)
