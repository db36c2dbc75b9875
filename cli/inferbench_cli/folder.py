"""A results folder: the resource with its status, a row for each request, and the measurements behind both."""

import json
from collections.abc import Sequence
from pathlib import Path

from inferbench_core.measurement import Measurement, encode
from inferbench_core.schema import Json
from inferbench_core.status import Status

RESULT = "result.json"
REQUESTS = "requests.parquet"
MEASUREMENTS = "measurements"
ENGINE_LOG = "engine.log"


def would_lose_something(folder: Path) -> bool:
    """A run of inferbench's that measured nothing is no loss."""
    if any((folder / MEASUREMENTS).glob("*.json.gz")):
        return True
    return not (folder / MEASUREMENTS).is_dir() and any(
        (folder / name).exists() for name in (RESULT, REQUESTS, ENGINE_LOG)
    )


def clear(folder: Path) -> None:
    """Removes only what an earlier run wrote."""
    (folder / MEASUREMENTS).mkdir(parents=True, exist_ok=True)
    for path in [*(folder / MEASUREMENTS).glob("*.json.gz"), folder / RESULT, folder / REQUESTS, folder / ENGINE_LOG]:
        path.unlink(missing_ok=True)


def write_result(folder: Path, resource: Json, status: Status) -> None:
    _write(folder / RESULT, json.dumps(resource | {"status": status.to_json()}, indent=2).encode() + b"\n")


def write_measurement(folder: Path, number: int, measurement: Measurement) -> None:
    _write(folder / MEASUREMENTS / f"{number:04}.json.gz", encode(measurement))


def write_requests(folder: Path, measurements: Sequence[Measurement]) -> None:
    from inferbench_cli.frames import requests_frame  # pandas takes a second and 100 MiB, so not while measuring

    if measurements:
        _write(folder / REQUESTS, requests_frame(measurements).to_parquet(index=False))


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all, even if the disk fills."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)
