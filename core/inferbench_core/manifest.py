"""Reads a manifest as `kubectl apply` would, and names each mistake with its path and remedy."""

import difflib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, get_args

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from inferbench_core.schema import Json, Section, matches
from inferbench_core.spec import API_VERSION, KIND, Spec

MAX_MANIFEST_BYTES = 1 << 20
MAX_MANIFEST_VALUES = 100_000

# The name becomes a label's value.
NAME_RULE = matches(
    "[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?", "must be at most 63 lower-case letters, digits, dashes and dots"
)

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


@dataclass(frozen=True)
class Benchmark:
    resource: Json
    spec: Spec

    @property
    def name(self) -> str:
        return str(self.resource["metadata"]["name"])


def parse_spec(data: object) -> Spec:
    try:
        return Spec.model_validate(data, by_name=False)
    except ValidationError as error:
        raise ManifestError("\n".join(_explain(mistake) for mistake in error.errors())) from None


def parse_manifest(content: bytes) -> list[Benchmark]:
    """The benchmarks in a YAML or JSON file. Other kinds of resource are passed over."""
    if len(content) > MAX_MANIFEST_BYTES:
        raise ManifestError(f"the file is larger than the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
    try:
        documents = [document for document in yaml.load_all(content, _Loader) if isinstance(document, dict)]
        for count, _ in enumerate(_values(documents)):
            if count > MAX_MANIFEST_VALUES:
                raise ManifestError(f"with its aliases expanded, the file has more than {MAX_MANIFEST_VALUES:,} values")
    except yaml.YAMLError as error:
        raise ManifestError(f"not valid YAML: {error}") from None
    except RecursionError:
        raise ManifestError("the file is nested too deeply") from None
    benchmarks = [_parse_benchmark(document) for document in documents if document.get("kind") == KIND]
    if not benchmarks:
        raise ManifestError(f"kind: found no resource with `kind: {KIND}`")
    return benchmarks


def _parse_benchmark(resource: Json) -> Benchmark:
    if resource.get("apiVersion") != API_VERSION:
        raise ManifestError(f"apiVersion: must be {API_VERSION}")
    for key in resource.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}:
        raise ManifestError(f"{key}: unknown field; if it is a setting, indent it under spec")
    metadata = resource.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if not isinstance(name, str) or not NAME_RULE.holds(name):
        raise ManifestError(f"metadata.name: {NAME_RULE.message if name else 'is required'}")
    return Benchmark(resource, parse_spec(resource.get("spec") or {}))


def _explain(mistake: ErrorDetails) -> str:
    location = mistake["loc"]
    path = "spec" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    if mistake["type"] == "extra_forbidden":
        known = _fields_at(location[:-1])
        close = difflib.get_close_matches(str(location[-1]), known, n=1, cutoff=0.7)
        remedy = f"did you mean {close[0]}?" if close else f"the fields here are {', '.join(known)}"
        return f"{path}: unknown field; {remedy}"
    message = mistake["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{path}: {_REMEDIES.get(mistake['type'], message)}"


def _fields_at(location: tuple[int | str, ...]) -> list[str]:
    section: type[Section] = Spec
    for step in location:
        for field in section.model_fields.values():
            if field.alias == step:
                kinds = (field.annotation, *get_args(field.annotation))
                section = next(kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section))
                break
    return [str(field.alias) for field in section.model_fields.values()]


def _values(value: object) -> Iterator[object]:
    yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _values(child)


class _Loader(yaml.SafeLoader):
    """As for kubectl, a date stays text and a key may not be repeated."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise ManifestError(f"line {key.start_mark.line + 1}: {key.value} is given twice; keep one")
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def refuse(self, node: yaml.Node) -> None:
        raise ManifestError(
            f"line {node.start_mark.line + 1}: a resource cannot hold binary data or sets; remove the tag"
        )


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: str(node.value))
_Loader.add_constructor("tag:yaml.org,2002:binary", _Loader.refuse)
_Loader.add_constructor("tag:yaml.org,2002:set", _Loader.refuse)
