"""Measure the CPU time of a reconcile pass over a busy run, with and without scoring it.

Run it as `PYTHONPATH=tests .venv/bin/python benchmarks/operator_pass.py`. The cluster and the load generator are the
unit tests' stand-ins, and the measurements are made up. They fill the run's budget of rows.
"""

import asyncio
import random
import statistics
import time

import httpx

from inferbench_core.measurement.encoding import encode
from inferbench_operator.benchmark.observe import Context, Memory
from inferbench_operator.benchmark.reconcile import reconcile
from inferbench_operator.manifests.pod_parts import Image
from support.long_points import busy_point, sampled_gpus
from support.specs import scenario
from support.world import World

POINTS, PASSES = 16, 9


async def main() -> None:
    world, (telemetry, _) = World(random.Random(0)), sampled_gpus(60, gpus=8)
    world.check = lambda status: None  # it would read every measurement at each write
    world.edit(scenarios=[scenario(concurrency=list(range(1, POINTS + 2)), duration="60s")], slo={"ttft": "200ms"})
    world.measure = lambda point: encode(busy_point(point.concurrency, seconds=60).replace(telemetry=telemetry))
    async with httpx.AsyncClient(transport=httpx.MockTransport(world.serve)) as http:
        context, memory = Context(world, http, Image("inferbench"), ()), Memory()

        async def time_pass(is_edited: bool = False) -> tuple[float, float]:
            """Return the CPU seconds of one pass, in all threads and on the event loop."""
            if is_edited:
                world.edit(slo={"ttft": f"{200 + world.resource['metadata']['generation']}ms"})
            world.tick()
            process_s, loop_s = time.process_time(), time.thread_time()
            await reconcile(context, memory, "team", "test")
            return time.process_time() - process_s, time.thread_time() - loop_s

        growing = []
        while (count := len(world.resource["status"].get("results", []))) < POINTS:
            times_s = await time_pass()
            if len(world.resource["status"].get("results", [])) > count:
                growing.append(times_s)
        world.is_measuring_slowly = True
        scoring = [await time_pass(is_edited=True) for _ in range(PASSES)]
        unchanged = [await time_pass() for _ in range(PASSES)]

    rows = sum(len(each.measurement.rows) for each in memory.stored_by_uid.values())
    print(f"{POINTS} points and {rows:,} rows; the median CPU ms of {PASSES} passes, and the part on the event loop")
    medians_ms = {}
    for title, passes in (
        ("after a new point", growing[-PASSES:]),
        ("after a change", scoring),
        ("with no change", unchanged),
    ):
        medians_ms[title], loop_ms = (1000 * statistics.median(column) for column in zip(*passes, strict=True))
        print(f"{title}: {medians_ms[title]:.1f}, {loop_ms:.1f}")
    print(f"ratio: {medians_ms['after a change'] / medians_ms['with no change']:.1f}")


if __name__ == "__main__":
    asyncio.run(main())
