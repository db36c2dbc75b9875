"""Reads a manifest, and points its paths and claims at this machine's files."""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import click

from inferbench_core import locations
from inferbench_core.manifest import MAX_MANIFEST_BYTES, Benchmark, ManifestError, parse_manifest
from inferbench_core.spec import Spec


class BadInputError(click.ClickException):
    exit_code = 2


def read_benchmarks(file: BinaryIO) -> list[Benchmark]:
    try:
        return parse_manifest(file.read(MAX_MANIFEST_BYTES + 1))
    except ManifestError as error:
        mistakes = "".join(f"\n  {line}" for line in str(error).splitlines())
        raise BadInputError(f"not a valid benchmark:{mistakes}") from None


def localize(spec: Spec, folder: Path, claims: Mapping[str, Path]) -> Spec:
    """Relative paths start at `folder`, the manifest's own."""
    changes = {
        field: _local(f"spec.model.{field}", location, folder, claims)
        for field in ("source", "tokenizer")
        if (location := getattr(spec.model, field))
    }
    return spec.replace(model=spec.model.replace(**changes))


def _local(field: str, location: str, folder: Path, claims: Mapping[str, Path]) -> str:
    if claim := locations.claim(location):
        if claim.name not in claims:
            raise BadInputError(f"{field}: there is no claim outside a cluster; add --claim {claim.name}=FOLDER")
        path = claims[claim.name] / claim.path
    else:
        path = folder / Path(location).expanduser()
        if not locations.is_path(location) and not path.exists():
            return location  # a hub id
    if not path.exists():
        raise BadInputError(f"{field}: {path.absolute()} does not exist")
    return str(path.absolute())
