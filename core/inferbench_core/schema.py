"""This module has the base classes, rules and field types from which the resources' models are built.

Each rule is written once and enforced twice: by Python, and by the API server through the generated CRD.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, core_schema

Json = dict[str, Any]
T = TypeVar("T")


class Model(BaseModel):
    """This is the base of immutable models whose fields have camel-case names in JSON."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        allow_inf_nan=False,
        defer_build=True,
        frozen=True,
        serialize_by_alias=True,
        validate_by_name=True,
    )

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class Rule:
    """A validation rule is given twice: in CEL for `kubectl apply`, and as a Python predicate for everything else.

    If `cel` is None, the API server does not check the rule. `inferbench plan` and the operator still do, and the
    operator starts no pod for a spec that breaks it.
    """

    cel: str | None
    holds: Callable[[Any], object]
    message: str
    explain: Callable[[Any], str] | None = None
    """This says what in the value breaks the rule. Only Python adds that to the message."""

    def check(self, value: T) -> T:
        if not self.holds(value):
            raise ValueError(f"{self.message}: {self.explain(value)}" if self.explain else self.message)
        return value

    def add_to(self, schema: Json) -> Json:
        """Return the JSON Schema with this rule added to its CEL validations, if the rule has a CEL form."""
        if not self.cel:
            return schema
        rules = [*schema.get("x-kubernetes-validations", []), {"rule": self.cel, "message": self.message}]
        return schema | {"x-kubernetes-validations": rules}

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self.check, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        return self.add_to(handler(schema))


def matches(pattern: str, message: str) -> Rule:
    """Return a rule that the whole of a string must match the pattern."""
    return Rule(f"self.matches(r'^({pattern})$')", re.compile(pattern).fullmatch, message)


def between(least: float, most: float) -> Rule:
    """Return a rule that a number must be from `least` to `most`.

    The schema's own `minimum` and `maximum` will not do, as the API server truncates them when the value is an integer.
    """
    return Rule(
        f"self >= {least} && self <= {float(most)}",
        lambda value: least <= value <= most,
        f"must be from {least} to {most}",
    )


def at_most_one(*fields: str) -> Rule:
    """Return a rule that at most one of these fields may be set."""
    return Rule(
        f"[{', '.join(f'has(self.{field})' for field in fields)}].filter(given, given).size() <= 1",
        lambda section: sum(getattr(section, field) is not None for field in fields) <= 1,
        f"give only one of the fields {', '.join(fields[:-1])} and {fields[-1]}",
    )


def unique_names(noun: str) -> Rule:
    """Return a rule that no two entries of a list may have the same name. `noun` says what an entry is."""
    return Rule(
        "self.all(one, self.exists_one(other, other.name == one.name))",
        lambda entries: len({entry.name for entry in entries}) == len(entries),
        f"each {noun} needs a name of its own",
    )


class SpecSection(Model):
    """This is the base of every part of a spec. Like the API server, it refuses unknown fields and converts no
    types."""

    model_config = ConfigDict(extra="forbid", strict=True)
    rules: ClassVar[list[Rule]] = []

    @model_validator(mode="before")
    @classmethod
    def drop_nulls(cls, data: Any) -> Any:
        """Treat a field that is null, such as `slo:` with nothing after it, as absent. The API server does the same."""
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data

    @model_validator(mode="after")
    def check_rules(self) -> Self:
        for rule in self.rules:
            rule.check(self)
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        reference = handler(schema)
        definition = handler.resolve_ref_schema(reference)
        definition.pop("x-kubernetes-validations", None)  # pydantic calls this once for each use of the class
        for rule in cls.rules:
            definition |= rule.add_to(definition)
        return reference


MAX_CONCURRENCY = 16_384
LONGEST_DURATION = "720h"
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h)"
DURATION_PATTERN = f"^(?:{_DURATION_PART}){{1,4}}$"


def seconds(duration: str) -> float:
    """Convert a duration such as `1h30m` to seconds."""
    return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in re.findall(_DURATION_PART, duration))


def microseconds(duration: str) -> int:
    return round(seconds(duration) * 1e6)


def _duration_from(least: str) -> Rule:
    """Return a rule that a duration must have a unit, and be from `least` to `LONGEST_DURATION`."""
    # Before Kubernetes 1.34, `type(self) == string` would be estimated at a twentieth of the whole CRD's cost budget.
    # The unit is checked first, because a conversion that fails puts CEL's own error in front of the message.
    return Rule(
        "type(self) in [string] && (self.endsWith('s') || self.endsWith('m') || self.endsWith('h'))"
        f" && duration(self) >= duration('{least}') && duration(self) <= duration('{LONGEST_DURATION}')",
        lambda text: (
            re.fullmatch(DURATION_PATTERN, text) and seconds(least) <= seconds(text) <= seconds(LONGEST_DURATION)
        ),
        f"must be a duration with its unit, such as 200ms, 30s or 1h30m, from {least} to {LONGEST_DURATION}",
    )


# A bare number passes the type check, so that the rule can tell its author what is missing.
_DurationText = Annotated[
    str, BeforeValidator(str), WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": DURATION_PATTERN})
]
Duration = Annotated[_DurationText, _duration_from("1ms")]
DurationOrZero = Annotated[_DurationText, _duration_from("0s")]
Share = Annotated[
    float,
    Rule("self >= 0.0 && self <= 1.0", lambda share: 0 <= share <= 1, "must be from 0 to 1: write 99% as 0.99"),
]
Name = Annotated[
    str,
    Field(max_length=63),
    matches("[a-z0-9]([-a-z0-9]*[a-z0-9])?", "must be lower-case letters, digits and dashes, such as long-prompts"),
]
Words = Annotated[list[Annotated[str, Field(max_length=4096)]], Field(max_length=128)]
ImageName = Annotated[str, Field(max_length=512), matches(r"\S+", "must be an image name without spaces")]
