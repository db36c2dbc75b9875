"""The HTTP API of the load generator's pod.

Each call is idempotent, so an operator that restarts can simply call again.
"""

import asyncio
import contextlib
import hmac
import logging
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError

from inferbench_core.comparison.baseline import Reference
from inferbench_core.failures.engine_log import MAX_LOG_BYTES
from inferbench_core.failures.errors import failure_of
from inferbench_core.measurement.encoding import encode, fit_rows
from inferbench_core.measurement.protocol import (
    LAST_SCRAPE_WAIT_S,
    Assignment,
    Closing,
    EndSignal,
    LoadgenState,
    LogText,
    Signal,
    Span,
    Target,
)
from inferbench_core.redaction import redact_keys
from inferbench_core.status.benchmark_status import StoredArtifacts
from inferbench_core.status.reasons import FailureReason
from inferbench_loadgen import priority
from inferbench_loadgen.generator import Generator, OtherPods
from inferbench_loadgen.server.access import check_engine_key, keys_in
from inferbench_storage.archive import Archive

log = logging.getLogger(__name__)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

OPEN_PATHS = ("/healthz", "/metrics")
LONG_POLL_S = 3
RECONNECT_PAUSE_S = 1
SCRAPER_HEADER = "X-Prometheus-Scrape-Timeout-Seconds"
MAX_SCRAPERS = 16
SCRAPER_MEMORY_S = 120


class Service:
    """Runs the generator's steps in the background, one at a time, and keeps the last measurement."""

    def __init__(
        self,
        generator: Generator,
        token: str,
        archive: Archive | None = None,
        fetch_baseline: Callable[[], Reference] = Reference,
    ) -> None:
        self._generator, self._token, self._archive, self._fetch_baseline = generator, token, archive, fetch_baseline
        self._baseline = Reference()
        self._state = LoadgenState()
        self._target: Target | None = None
        self._stored = b""
        self._last_use_s = time.monotonic()
        self._scraped_s: dict[str | None, float] = {}  # by the scraper's address
        self._sampling: asyncio.Future[None] = asyncio.Future()
        self._waiting: asyncio.Future[None] = asyncio.Future()  # done while the step waits for a signal
        self._start_ns: asyncio.Future[int] = asyncio.Future()
        self._whole_span: asyncio.Future[Span | None] = asyncio.Future()
        self._pages = ThreadPoolExecutor(1, initializer=priority.lower)
        self._step = asyncio.create_task(self._run_step(self._prepare))

    def app(self) -> web.Application:
        app = web.Application(middlewares=[self._authorize], client_max_size=8 * MAX_LOG_BYTES)
        app.router.add_get("/healthz", self._get_health)
        app.router.add_get("/metrics", self._get_metrics)
        app.router.add_get("/state", self._get_state)
        app.router.add_put("/target", self._put_target)
        app.router.add_put("/point", self._put_point)
        app.router.add_put("/signal", self._put_signal)
        app.router.add_put("/end", self._put_end)
        app.router.add_get("/measurement", self._get_measurement)
        app.router.add_post("/redaction", self._post_redaction)
        app.router.add_get("/baseline", self._get_baseline)
        app.router.add_put("/parts", self._put_parts)
        app.router.add_put("/archive", self._put_archive)
        return app

    def idle_seconds(self) -> float:
        """Return for how long it has been waiting for the operator."""
        return time.monotonic() - self._last_use_s if self._step.done() or self._waiting.done() else 0

    async def close(self) -> None:
        self._step.cancel()
        await asyncio.wait([self._step])
        self._generator.close()

    async def until_scraped_again(self) -> None:
        """Wait until each recent scraper has come once more, so that Prometheus sees the last requests of the last
        point.
        """
        ended_s = time.monotonic()
        while time.monotonic() < ended_s + LAST_SCRAPE_WAIT_S:
            if not any(ended_s - SCRAPER_MEMORY_S < at_s < ended_s for at_s in self._scraped_s.values()):
                return
            await asyncio.sleep(0.2)

    @web.middleware
    async def _authorize(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in OPEN_PATHS:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                raise web.HTTPUnauthorized(text="this needs the run's token")
            self._last_use_s = time.monotonic()
        try:
            return await handler(request)
        except ValidationError as error:
            raise web.HTTPBadRequest(text=str(error)) from error

    async def _get_health(self, request: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def _get_metrics(self, request: web.Request) -> web.Response:
        has_room = request.remote in self._scraped_s or len(self._scraped_s) < MAX_SCRAPERS
        if SCRAPER_HEADER in request.headers and has_room:  # a person with curl does not come again
            self._scraped_s[request.remote] = time.monotonic()
        page = await asyncio.get_running_loop().run_in_executor(
            self._pages, generate_latest, self._generator.metrics.registry
        )
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _get_state(self, request: web.Request) -> web.Response:
        """Return the state. With `?wait`, first wait briefly for the running step, so the caller learns of its end at
        once.
        """
        if "wait" in request.query:
            await asyncio.wait([self._step, self._waiting], timeout=LONG_POLL_S, return_when=asyncio.FIRST_COMPLETED)
        state = self._state.replace(busy=not self._step.done(), progress=self._generator.progress)
        return web.json_response(text=state.model_dump_json())

    async def _put_target(self, request: web.Request) -> web.Response:
        """Connect to the servers, unless that is done. If they could not be reached the last time, try again."""
        target, failure = Target.model_validate_json(await request.read()), self._state.failure
        spec = self._generator.spec
        # An engine keeps its addresses for a whole attempt, and whoever has the token must not be sent its key.
        if self._target and spec.engine and spec.api_key_secret and target.urls != self._target.urls:
            raise web.HTTPConflict(text="already bound to another server")
        if failure and failure.reason == FailureReason.UNREACHABLE and not self._state.bound:
            self._state = self._state.replace(failure=None)
            self._begin_step(lambda: self._bind(target, RECONNECT_PAUSE_S))
        elif target != self._target:
            self._begin_step(lambda: self._bind(target))
            self._state = self._state.replace(bound=False)
        self._target = target
        return web.Response(status=202)

    async def _put_point(self, request: web.Request) -> web.Response:
        """Begin a point. If pods share it, answer only once this one has taken its first sample of the engine."""
        assignment = Assignment.model_validate_json(await request.read())
        if not self._state.bound:
            raise web.HTTPConflict(text="not bound to a server yet")
        if assignment.point != self._state.point or assignment.retry > self._state.retry:
            self._begin_step(lambda: self._measure(assignment))
            self._state = LoadgenState(
                ready=self._state.ready,
                bound=True,
                point=assignment.point,
                retry=assignment.retry,
                artifacts=self._state.artifacts,
            )
            self._stored = b""
            self._sampling, self._start_ns, self._whole_span = asyncio.Future(), asyncio.Future(), asyncio.Future()
        if assignment.pods > 1:
            await asyncio.wait([self._step, self._sampling], return_when=asyncio.FIRST_COMPLETED)
        return web.Response(status=202)

    async def _put_signal(self, request: web.Request) -> web.Response:
        """Set the time at which this pod starts its point, so that several pods start together."""
        signal = Signal.model_validate_json(await request.read())
        if signal.point != self._state.point or not self._state.armed:
            raise web.HTTPConflict(text="not armed for this point")
        if not self._state.signalled:
            self._start_ns.set_result(time.time_ns() + round(signal.delay_s * 1e9))
            self._state, self._waiting = self._state.replace(signalled=True), asyncio.Future()
        return web.Response(status=202)

    async def _put_end(self, request: web.Request) -> web.Response:
        """Let this pod complete its measurement, now that every pod has sent its share of the point."""
        signal = EndSignal.model_validate_json(await request.read())
        if (signal.point, signal.retry) != (self._state.point, self._state.retry) or not self._state.sent:
            raise web.HTTPConflict(text="this point's load has not been sent")
        if not self._state.ended:
            self._whole_span.set_result(signal.span)
            self._state, self._waiting = self._state.replace(ended=True), asyncio.Future()
        return web.Response(status=202)

    async def _get_measurement(self, request: web.Request) -> web.Response:
        if not self._state.measured:
            raise web.HTTPNotFound(text="no point has ended")
        return web.Response(body=self._stored, content_type="application/gzip")

    async def _post_redaction(self, request: web.Request) -> web.Response:
        """Return the given log without the secrets, which this pod knows and the operator does not."""
        text = LogText.model_validate_json(await request.read()).text
        return web.Response(text=await asyncio.to_thread(redact_keys, text, keys_in(os.environ)))

    async def _get_baseline(self, request: web.Request) -> web.Response:
        if not self._state.ready:
            raise web.HTTPNotFound(text="not fetched yet")
        return web.json_response(text=self._baseline.model_dump_json(exclude_defaults=True))

    async def _put_parts(self, request: web.Request) -> web.Response:
        """Try once more to write the measurements that the artifact store has refused so far."""
        if self._archive:
            await asyncio.to_thread(self._archive.try_flush)
        return web.Response(status=204)

    async def _put_archive(self, request: web.Request) -> web.Response:
        """Complete the artifacts. The run has ended, so a step that is still running is cancelled."""
        closing = Closing.model_validate_json(await request.read())
        if not self._archive:
            raise web.HTTPConflict(text="this run has no artifacts")
        if not self._state.artifacts:
            self._step.cancel()
            self._step, self._waiting = asyncio.create_task(self._complete(self._archive, closing)), asyncio.Future()
            self._state = self._state.replace(artifacts=StoredArtifacts(url=self._archive.url), armed=False, sent=False)
        return web.Response(status=202)

    def _begin_step(self, step: Callable[[], Awaitable[None]]) -> None:
        if not self._step.done() or self._state.failure:
            raise web.HTTPConflict(text="the last step has not succeeded")
        self._step = asyncio.create_task(self._run_step(step))

    async def _run_step(self, step: Callable[[], Awaitable[None]]) -> None:
        """Run a step, and record any error as the run's failure."""
        try:
            await step()
        except Exception as error:
            log.exception("The run cannot go on")
            self._state = self._state.replace(failure=failure_of(error))
        self._last_use_s = time.monotonic()

    async def _prepare(self) -> None:
        check_engine_key(self._generator.spec, os.environ)
        if self._archive:
            await asyncio.to_thread(self._archive.check)
        self._baseline = await asyncio.to_thread(self._fetch_baseline)
        await self._generator.prepare()
        self._state = self._state.replace(ready=True)

    async def _bind(self, target: Target, pause_s: float = 0) -> None:
        await asyncio.sleep(pause_s)
        await self._generator.bind(target)
        self._state = self._state.replace(bound=True)

    async def _measure(self, assignment: Assignment) -> None:
        log.info("Measuring %s", assignment.point)
        others = OtherPods(lambda: self._sampling.set_result(None), self._signalled_start_ns, self._wait_for_end)
        measurement = await self._generator.measure(assignment, others if assignment.pods > 1 else None)
        if self._archive:
            await asyncio.to_thread(self._archive.keep, measurement, assignment.pod)
        if assignment.max_row_bytes is not None:
            measurement = await asyncio.to_thread(fit_rows, measurement, assignment.max_row_bytes)
        self._stored = await asyncio.to_thread(encode, measurement)
        self._state = self._state.replace(measured=True)

    async def _complete(self, archive: Archive, closing: Closing) -> None:
        outcome = await asyncio.to_thread(archive.complete, closing)
        self._state = self._state.replace(artifacts=outcome)

    async def _signalled_start_ns(self) -> int:
        """Report that this pod is ready, and wait for the operator to give the start time."""
        self._state = self._state.replace(armed=True)
        self._waiting.set_result(None)
        return await asyncio.shield(self._start_ns)

    async def _wait_for_end(self, own: Span | None) -> Span | None:
        """Report that this pod has sent its share, and wait for the operator to give the measured period of all."""
        self._state, self._last_use_s = self._state.replace(sent=True, span=own), time.monotonic()
        self._waiting.set_result(None)
        return await asyncio.shield(self._whole_span)


async def serve(service: Service, host: str, port: int, max_idle_s: float, stop: asyncio.Event) -> None:
    """Serve until `stop` is set, or until no operator has called for `max_idle_s`."""
    runner = web.AppRunner(service.app(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, host, port).start()
    while not stop.is_set() and (left_s := max_idle_s - service.idle_seconds()) > 0:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), left_s)
    await service.close()
    await service.until_scraped_again()
    await runner.cleanup()
