"""Where weights or a tokenizer are: on the hub, at a path, or on a PersistentVolumeClaim."""

from typing import NamedTuple

# No part of a path on a claim may be "..", which would leave the claim's mount.
_PART = r"(\.?[^/.][^/]*|\.\.[^/]+)"
PATTERN = rf"pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/{_PART})*/?|[^-:\s][^:]*(:[^/]+)?"


class Claim(NamedTuple):
    name: str
    path: str


def claim(location: str | None) -> Claim | None:
    if location is None or not location.startswith("pvc://"):
        return None
    name, _, path = location.removeprefix("pvc://").partition("/")
    return Claim(name, path)


def is_path(location: str) -> bool:
    return location.startswith(("/", ".", "~")) or location.endswith((".gguf", ".json"))


def mounted(location: str, mount_point: str) -> str:
    """The location as a process sees it, given where its claim (if it has one) is mounted."""
    on_claim = claim(location)
    return f"{mount_point}/{on_claim.path}".rstrip("/") if on_claim else location
