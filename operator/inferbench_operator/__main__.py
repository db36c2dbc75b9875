"""Starts the operator's process: the watches, the two work queues and the metrics server."""

import asyncio
import contextlib
import gc
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import click
import httpx
import kopf

from inferbench_operator.benchmark.observe import Context, Memory
from inferbench_operator.benchmark.reconcile import reconcile
from inferbench_operator.manifests.pod_parts import Image
from inferbench_operator.runtime import handlers
from inferbench_operator.runtime.kube import Kube
from inferbench_operator.runtime.metrics import DEFAULT_MAX_SCRAPE_MIB, Metrics, serving
from inferbench_operator.runtime.work_queue import WorkQueue
from inferbench_operator.suites.reconcile import SuiteMemory, reconcile_suite
from inferbench_operator.timeouts import TIMEOUTS_VARIABLE, Timeouts, parse_timeouts

GC_THRESHOLD = 20_000  # new objects between two collections; one pass makes thousands
# The passes' threads share one interpreter lock, so more would only take more memory. With fewer, two long jobs would
# hold up every other resource.
THREADS = 3


async def run(
    image: Image,
    namespaces: tuple[str, ...],
    exporter_namespaces: tuple[str, ...],
    health_url: str | None,
    metrics_port: int | None,
    max_scrape_mib: int,
    timeouts: Timeouts,
) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
    kube, metrics = await Kube.connect(), Metrics(max_scrape_mib)
    limits = httpx.Limits(max_connections=None)
    async with httpx.AsyncClient(timeout=timeouts.loadgen_call_s, limits=limits, trust_env=False) as http:
        context = Context(kube, http, image, exporter_namespaces, timeouts)
        queue = WorkQueue(lambda: partial(reconcile, context, Memory()), metrics, timeouts)
        suite_queue = WorkQueue(lambda: partial(reconcile_suite, kube, timeouts, SuiteMemory()), metrics, timeouts)
        sweeping = asyncio.create_task(handlers.sweep(kube, metrics.benchmarks, timeouts.sweep_s, namespaces))
        try:
            async with serving(metrics, metrics_port) if metrics_port else contextlib.nullcontext():
                await kopf.operator(
                    registry=handlers.build_registry(
                        queue, suite_queue, metrics.benchmarks if metrics_port else None, context.pod_times
                    ),
                    settings=handlers.build_settings(),
                    clusterwide=not namespaces,
                    namespaces=namespaces,
                    liveness_endpoint=health_url,
                )
        finally:
            sweeping.cancel()
            await asyncio.gather(queue.close(), suite_queue.close())
            await kube.close()


@click.command()
@click.option("--image", required=True, help="inferbench's own image, for loadgen and simulator pods.")
@click.option("--image-pull-policy", default="IfNotPresent", type=click.Choice(["Always", "IfNotPresent", "Never"]))
@click.option("--namespace", multiple=True, help="A namespace to watch; may be repeated. Default: all.")
@click.option("--exporter-namespace", multiple=True, help="Where to look for GPU exporter pods; may be repeated.")
@click.option("--health-url", help="Where to answer liveness probes, such as http://0.0.0.0:8081/healthz.")
@click.option("--health-host", help="An IPv4 or IPv6 address to answer them on, instead of that URL's.")
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Where to serve /metrics. Default: nowhere.")
@click.option(
    "--max-scrape-mib",
    type=click.IntRange(1),
    default=DEFAULT_MAX_SCRAPE_MIB,
    show_default=True,
    help="The size that /metrics stays under. The oldest benchmarks' results are left out first.",
)
def main(
    image: str,
    image_pull_policy: str,
    namespace: tuple[str, ...],
    exporter_namespace: tuple[str, ...],
    health_url: str | None,
    health_host: str | None,
    metrics_port: int | None,
    max_scrape_mib: int,
) -> None:
    try:
        timeouts = parse_timeouts(os.environ.get(TIMEOUTS_VARIABLE, ""))
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if health_url and health_host:
        health_url = str(httpx.URL(health_url).copy_with(host=health_host))
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("inferbench_operator").setLevel(logging.INFO)
    # A full collection stops all passes, and would otherwise go through every imported module several times a minute.
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    own_image = Image(image, image_pull_policy)
    asyncio.run(run(own_image, namespace, exporter_namespace, health_url, metrics_port, max_scrape_mib, timeouts))


if __name__ == "__main__":
    main()
