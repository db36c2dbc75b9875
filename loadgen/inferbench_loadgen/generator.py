"""The load generator as both drivers see it: prepare, bind to a server, then measure point after point."""

import asyncio
import contextlib
import time

from inferbench_core import engines
from inferbench_core.measurement import Measurement, fit_rows
from inferbench_core.protocol import Assignment, Progress, Target
from inferbench_core.schema import microseconds
from inferbench_core.spec import Scenario, Spec
from inferbench_loadgen.metrics import Metrics
from inferbench_loadgen.prompts import Vocabulary, build_vocabulary
from inferbench_loadgen.recorder import Recorder
from inferbench_loadgen.requests import point_requests
from inferbench_loadgen.sampler import Sampler
from inferbench_loadgen.server import Server, confirm_alive, contact
from inferbench_loadgen.supervision import reports
from inferbench_loadgen.tokenizer import Tokenizer, engine_tokenizer, own_tokenizer
from inferbench_loadgen.wire import Drive, Ending, Reply


class Generator:
    """Each step raises LoadgenError if the run cannot go on."""

    def __init__(self, benchmark: str, spec: Spec) -> None:
        self.spec = spec
        self.metrics = Metrics(benchmark)
        self.progress = Progress()
        self._tokenizer: Tokenizer | None = None
        self._vocabulary: Vocabulary | None = None
        self._target: Target | None = None
        self._server: Server | None = None

    async def prepare(self) -> None:
        """Does all that needs no server, so that a mistake shows before a GPU is claimed."""
        self._tokenizer = await asyncio.to_thread(own_tokenizer, self.spec)
        if self._tokenizer:
            self._vocabulary = build_vocabulary(self._tokenizer.count)

    async def bind(self, target: Target) -> None:
        self._target, self._server = target, await asyncio.to_thread(contact, target.url)
        if not self._tokenizer:
            self._tokenizer = engine_tokenizer(self._server.client, self.spec.model.name)
            self._vocabulary = await asyncio.to_thread(build_vocabulary, self._tokenizer.count)

    async def measure(self, assignment: Assignment) -> Measurement:
        assert self._target and self._server and self._tokenizer, "bind comes first"
        recorder, sampler = Recorder(assignment.point), Sampler(self._target.exporter, self.metrics)
        self.progress = Progress()
        sampling = asyncio.create_task(sampler.run())
        try:
            ending = await self._drive(assignment, recorder)
        finally:
            sampling.cancel()
        if recorder.errors:
            await confirm_alive(self._server, engines.adapter(self.spec).health_path if self.spec.engine else None)
        measurement = (await asyncio.to_thread(recorder.finish, ending)).replace(
            attempt=assignment.attempt,
            simulated=self._server.simulated,
            tokenizer=self._tokenizer.name,
            telemetry=sampler.telemetry(*recorder.bounds_ns()),
        )
        if assignment.max_row_bytes is None:
            return measurement
        return await asyncio.to_thread(fit_rows, measurement, assignment.max_row_bytes)

    def close(self) -> None:
        if self._server:
            self._server.client.close()

    async def _drive(self, assignment: Assignment, recorder: Recorder) -> Ending:
        assert self._server and self._tokenizer and self._vocabulary
        point, scenario = assignment.point, self.spec.scenario(assignment.point.scenario)
        requests = point_requests(self.spec, assignment, self._vocabulary, self._server.url)
        async with contextlib.aclosing(
            reports(_drive_for(scenario, point.concurrency, self._server), *requests)
        ) as stream:
            async for report in stream:
                if uncounted := [reply for reply in report.replies if _lacks_usage(reply)]:
                    await asyncio.to_thread(count_tokens, uncounted, scenario, self._tokenizer)
                recorder.add(report)
                self.metrics.observe_report(point, self._server.simulated, report)
                self.progress = _progress(recorder, scenario, time.time_ns())
        assert report.ending
        return report.ending


def count_tokens(replies: list[Reply], scenario: Scenario, tokenizer: Tokenizer) -> None:
    """Fills in what the server did not report. Chunks are not tokens, so the whole text is tokenized, once."""
    for reply in replies:
        if reply.output_tokens is None:
            reply.output_tokens = tokenizer.count(reply.text)
        if reply.input_tokens is None:
            reply.input_tokens = scenario.workload.synthetic.input_tokens
        if not reply.output_tokens:
            reply.error, reply.message = "NoOutput", "the reply holds no generated token"
            reply.chunk_ns, reply.input_tokens, reply.output_tokens = b"", None, None


def _lacks_usage(reply: Reply) -> bool:
    return not reply.error and (reply.input_tokens is None or reply.output_tokens is None)


def _drive_for(scenario: Scenario, concurrency: int, server: Server) -> Drive:
    load = scenario.load
    return Drive(
        address=server.address,
        port=server.port,
        tls_name=server.tls_name,
        concurrency=concurrency,
        requests=load.requests,
        duration_ns=1000 * microseconds(load.duration) if load.duration else None,
        warmup_ns=1000 * microseconds(load.warmup or "0s"),
        timeout_ns=1000 * microseconds(scenario.request.timeout),
        max_error_rate=load.max_error_rate,
    )


def _progress(recorder: Recorder, scenario: Scenario, now_ns: int) -> Progress:
    succeeded, failed = recorder.succeeded, recorder.errors.total()
    if recorder.window.start_ns is None or now_ns < recorder.window.start_ns:
        return Progress()
    start_ns, end_ns = recorder.bounds_ns()
    requests = scenario.load.requests
    done = (succeeded + failed) / requests if requests else (now_ns - start_ns) / (end_ns - start_ns)
    return Progress(
        stage="measuring" if done < 1 else "draining", share_done=min(done, 1), succeeded=succeeded, failed=failed
    )
