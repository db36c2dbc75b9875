"""Scrapes the exporter while a point runs. Whatever goes wrong here never fails a benchmark."""

import asyncio
import time

import httpx

from inferbench_core.measurement import Telemetry
from inferbench_core.protocol import Exporter
from inferbench_loadgen import dcgm
from inferbench_loadgen.errors import describe
from inferbench_loadgen.metrics import Metrics

SCRAPE_EVERY_S = 0.5
MAX_PAGE_BYTES = 8 << 20


class Sampler:
    def __init__(self, exporter: Exporter | None, metrics: Metrics) -> None:
        self._exporter, self._metrics = exporter, metrics
        self._scrapes: list[dcgm.Scrape] = []
        self._problem = "no dcgm-exporter was found beside the engine"

    async def run(self) -> None:
        """Until it is cancelled."""
        if not (exporter := self._exporter):
            return
        self._problem = "the point ended before the exporter answered"
        async with httpx.AsyncClient(timeout=5, trust_env=False, verify=False) as client:  # plain HTTP, to a pod
            while True:
                try:
                    page = await _fetch(client, exporter.url)
                    self._scrapes.append(dcgm.read_page(page, exporter.namespace, exporter.pod, time.time_ns()))
                    self._metrics.observe_gpus(self._scrapes[-1])
                except (httpx.HTTPError, ValueError) as error:
                    self._problem = f"the exporter at {exporter.url} could not be read: {describe(error)}"
                await asyncio.sleep(SCRAPE_EVERY_S)

    def telemetry(self, start_ns: int, end_ns: int) -> Telemetry:
        return dcgm.telemetry(self._scrapes, start_ns, end_ns) if self._scrapes else Telemetry(problem=self._problem)


async def _fetch(client: httpx.AsyncClient, url: str) -> str:
    page = bytearray()
    async with client.stream("GET", url) as response:
        async for data in response.raise_for_status().aiter_bytes():
            page += data
            if len(page) > MAX_PAGE_BYTES:
                raise ValueError(f"its page is larger than {MAX_PAGE_BYTES >> 20} MiB")
    return page.decode(errors="replace")
