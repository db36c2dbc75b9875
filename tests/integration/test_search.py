"""Searches, with the real load generator."""

import asyncio
import contextlib

import pandas as pd

from inferbench_core.measurement.protocol import Assignment, Target
from inferbench_core.planning.points import next_point, resolve
from inferbench_core.spec.validation import parse_spec
from inferbench_loadgen.generator import Generator
from support.command import run, status
from support.driving import against
from support.server import REPLY, serving
from support.specs import scenario, simulated


def test_a_search_finds_how_many_clients_the_simulator_has_room_for(tmp_path):
    """A fourth client waits over a second for a place in the batch."""
    burst = scenario(output_tokens=40, search={"over": "concurrency", "min": 2, "max": 5}, requests=5)
    spec = simulated(burst, args=["--max-sequences", "3"], slo={"ttft": "900ms", "rate": 100}, cost={"perHour": 2})
    done = run(tmp_path, spec)
    found = status(tmp_path)
    message = found["searches"][0]["message"]
    assert "SLO in chat is 3, and 4 misses it." in message and "TTFT was over its limit" in message, done.stdout
    (answer,) = [result for result in found["results"] if result.get("searchAnswer")]
    assert (answer["concurrency"], found["searches"][0]["confirmed"], found["summary"]["concurrency"]) == (3, True, 3)
    (need,) = found["capacity"]
    assert need["ratePerReplica"] == answer["throughput"]["requestsPerSecond"]
    assert f"{need['replicas']} replicas" in " ".join(done.stdout.split())
    assert len(pd.read_parquet(tmp_path / "out/requests.parquet")) == 5 * int(found["progress"].split("/")[0])


async def test_a_hopeless_point_stops_although_no_request_has_ended():
    arrived = asyncio.Event()

    async def answer_once_they_stop_coming(call):
        arrived.set()
        await quiet
        call.writer.write(REPLY)

    async def until_quiet():
        await arrived.wait()
        with contextlib.suppress(TimeoutError):
            while True:
                arrived.clear()
                await asyncio.wait_for(arrived.wait(), 1)

    quiet = asyncio.create_task(until_quiet())
    async with serving(answer_once_they_stop_coming) as server:
        load = scenario(search={"min": 99, "max": 101}, arrivals="constant", duration="20s", warmup="0s")
        spec = resolve(parse_spec(against(server.url, load, slo={"ttft": "10ms"})))
        with contextlib.closing(Generator("test", spec)) as generator:
            await generator.prepare()
            await generator.bind(Target(url=server.url))
            measured = await generator.measure(Assignment(point=next_point(spec, []), slo=spec.slo))
    assert (measured.cut_short, measured.tallies[spec.slo.limits].good) == (True, 0)
    assert 0.02 * 99 * 20 < measured.totals.succeeded == len(server.calls) < 1000


async def test_a_probe_sends_its_share_of_a_point_and_counts_how_near_the_limit_it_was():
    async def answer(call):
        call.writer.write(REPLY)

    async with serving(answer) as server:
        load = scenario(search={"start": 20}, arrivals="constant", duration="20s", warmup="2s")
        spec = resolve(parse_spec(against(server.url, load, slo={"ttft": "1m"})))
        with contextlib.closing(Generator("test", spec)) as generator:
            await generator.prepare()
            await generator.bind(Target(url=server.url))
            measured = await generator.measure(Assignment(point=next_point(spec, []), slo=spec.slo))
    assert (measured.point.probe, measured.window_us) == (0.1, 2_000_000)
    assert sum(measured.tallies[spec.slo.limits].by_limit_use.values()) == measured.totals.succeeded > 30
