"""A run's plan and measurements, as immutable ConfigMaps that the benchmark owns."""

import base64
from typing import NamedTuple

from inferbench_core.measurement import MAX_STORED_BYTES, Measurement, MeasurementError, decode, stored_row_bytes
from inferbench_core.protocol import RunPlan
from inferbench_core.schema import Json
from inferbench_operator.identity import Family

PLAN_KEY = "plan.json"
MEASUREMENT_KEY = "measurement.json.gz"
RUN_ROW_BYTES = 2 << 20
# The rest of a ConfigMap is left for the gaps' histogram and the GPU samples.
MEASUREMENT_ROW_BYTES = MAX_STORED_BYTES - 200_000


class Stored(NamedTuple):
    measurement: Measurement
    row_bytes: int


def plan_config_map(family: Family, plan: RunPlan) -> Json:
    return _config_map(family.metadata("plan")) | {"data": {PLAN_KEY: plan.model_dump_json(exclude_none=True)}}


def measurement_config_map(family: Family, number: int, encoded: bytes) -> Json:
    data = {MEASUREMENT_KEY: base64.b64encode(encoded).decode()}
    return _config_map(family.metadata("measurement", number)) | {"binaryData": data}


def read_plan(config_map: Json) -> RunPlan:
    try:
        return RunPlan.model_validate_json(config_map["data"][PLAN_KEY])
    except (KeyError, ValueError) as error:
        raise MeasurementError("the run's plan is damaged, or was written by a newer inferbench") from error


def read_measurement(config_map: Json) -> Stored:
    measurement = decode(base64.b64decode(config_map.get("binaryData", {}).get(MEASUREMENT_KEY, "")))
    return Stored(measurement, stored_row_bytes(measurement.rows))


def row_allowance(used_bytes: int, measurements_left: int) -> int:
    """An even share of what is left, so that small points pass their room on to later ones."""
    return min(max(RUN_ROW_BYTES - used_bytes, 0) // measurements_left, MEASUREMENT_ROW_BYTES)


def _config_map(metadata: Json) -> Json:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True}
