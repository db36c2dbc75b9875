"""Reads the engine's own GPUs off a dcgm-exporter's page."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from inferbench_core.measurement import GpuSample, Telemetry

UTILIZATION = "DCGM_FI_DEV_GPU_UTIL"
MEMORY = "DCGM_FI_DEV_FB_USED"
POWER = "DCGM_FI_DEV_POWER_USAGE"
ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"  # it moves at each refresh, even when the gauges do not

# DCGM writes "no value" as a number from here up. An energy counter really gets there.
BLANK_GAUGE = 2147483632
MAX_STORED_REFRESHES = 600


class Scrape(NamedTuple):
    at_ns: int
    values_by_uuid: dict[str, dict[str, float]]
    simulated: bool


def read_page(page: str, namespace: str, pod: str, at_ns: int) -> Scrape:
    wanted = tuple(name + "{" for name in (UTILIZATION, MEMORY, POWER, ENERGY))
    lines = [line for line in page.splitlines() if line.startswith(wanted) and f'"{pod}"' in line]
    values: dict[str, dict[str, float]] = {}
    simulated = False
    for family in text_string_to_metric_families("\n".join(lines)):
        for sample in family.samples:
            labels = sample.labels
            owner = labels.get("namespace", labels.get("pod_namespace")), labels.get("pod", labels.get("pod_name"))
            uuid = labels.get("UUID", labels.get("uuid"))
            if (
                uuid
                and owner == (namespace, pod)
                and 0 <= sample.value < (math.inf if sample.name == ENERGY else BLANK_GAUGE)
            ):
                values.setdefault(uuid, {})[sample.name] = sample.value
                simulated |= labels.get("simulated") == "true"
    return Scrape(at_ns, values, simulated)


def telemetry(scrapes: Sequence[Scrape], start_ns: int, end_ns: int) -> Telemetry:
    """A page has no timestamps and may be 30 s old, so only values that changed inside the window are of it."""
    if not any(scrape.values_by_uuid for scrape in scrapes):
        return Telemetry(problem="the exporter lists no GPU for the engine's pod; set DCGM_EXPORTER_KUBERNETES=true")
    inside = [scrape for scrape in scrapes if start_ns <= scrape.at_ns <= end_ns and scrape.values_by_uuid]
    fresh = [scrape for before, scrape in pairwise(inside) if scrape.values_by_uuid != before.values_by_uuid]
    if not fresh:
        return Telemetry(
            problem="the exporter did not refresh inside the window; measure longer, or lower DCGM_EXPORTER_INTERVAL"
        )
    fullest = max(fresh, key=lambda scrape: max(values.get(MEMORY, 0) for values in scrape.values_by_uuid.values()))
    stride = math.ceil(len(fresh) / MAX_STORED_REFRESHES)
    samples = [
        GpuSample(
            at_us=(scrape.at_ns - start_ns) // 1000,
            uuid=uuid,
            utilization_percent=values.get(UTILIZATION),
            memory_mib=values.get(MEMORY),
            power_watts=values.get(POWER),
        )
        for index, scrape in enumerate(fresh)
        if index % stride == 0 or scrape is fullest
        for uuid, values in scrape.values_by_uuid.items()
    ]
    return Telemetry(samples=samples, simulated=any(scrape.simulated for scrape in fresh))
