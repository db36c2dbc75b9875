"""Serves the operator's /metrics page, with its own health and the series of the benchmarks."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from inferbench_operator.runtime.scrape_page import Benchmarks

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
OUTCOMES = ("success", "conflict", "error")
DEFAULT_MAX_SCRAPE_MIB = 10


class Metrics:
    """This holds the benchmarks' metrics and those of the reconcile loop."""

    def __init__(self, max_scrape_mib: int = DEFAULT_MAX_SCRAPE_MIB) -> None:
        self._registry = registry = CollectorRegistry()
        self.benchmarks = Benchmarks(max_scrape_mib << 20)
        ProcessCollector(registry=registry)
        self.active_loops = Gauge("inferbench_operator_active_loops", "Resources with work left.", registry=registry)
        self._passes = Counter("inferbench_operator_reconciles", "Reconcile passes.", ["outcome"], registry=registry)
        self._durations = Histogram(
            "inferbench_operator_reconcile_duration_seconds",
            "How long a reconcile pass took.",
            buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 120),
            registry=registry,
        )
        for outcome in OUTCOMES:
            self._passes.labels(outcome)  # start at 0, so that increase() sees the first pass

    def observe_pass(self, outcome: str, seconds: float) -> None:
        self._passes.labels(outcome).inc()
        self._durations.observe(seconds)

    def render(self) -> Iterator[bytes]:
        """Yield the page in Prometheus's text format, in pieces. Only one thread at a time may run this."""
        yield from self.benchmarks.render()
        yield generate_latest(self._registry)


@contextlib.asynccontextmanager
async def serving(metrics: Metrics, port: int, host: str | None = None) -> AsyncIterator[None]:
    """Serve /metrics while the context is open. With no host, listen on every IPv4 and IPv6 address."""
    rendering = ThreadPoolExecutor(1)  # so that scrapes take neither the event loop nor the passes' threads

    async def page(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE})
        response.force_close()  # on its way out, Kopf would wait for an idle connection's task
        parts = metrics.render()
        with contextlib.suppress(ConnectionError):  # the scraper gave up
            await response.prepare(request)
            while part := await asyncio.get_running_loop().run_in_executor(rendering, next, parts, b""):
                await response.write(part)
        return response

    application = web.Application()
    application.router.add_get("/metrics", page)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield
    finally:
        await runner.cleanup()
        rendering.shutdown(wait=False, cancel_futures=True)
