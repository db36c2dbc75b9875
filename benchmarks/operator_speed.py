"""Measure how long the operator lets a GPU idle, on the embedded cluster. Use `make bench-operator`."""

import json
import os
import statistics
import threading
import time
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import pairwise

import click

from inferbench_core.schema import Json
from inferbench_storage import config_maps
from support.kube import Cluster, Namespace, NamespaceWithoutGrowth
from support.real_router import ROUTER
from support.specs import scenario, simulated
from support.system import ROOT, eventually

# Nine points, as in a usual sweep. Each is a burst, so the engine is idle from the end of its window.
SPEC = simulated(
    *(scenario(f"burst-{size}", concurrency=[size], requests=size) for size in range(1, 10)),
    gpu={"model": "A30"},
    slo={"ttft": "1s"},
)
LAYOUTS: dict[str, tuple[str, Json]] = {
    "one": ("one engine", {}),
    "eight": ("8 replicas", {"replicas": 8}),
    "routed": ("8 replicas and a router", {"replicas": 8, "router": ROUTER}),
}


@dataclass
class Moments:
    """A watch notes here when each of a benchmark's engine pods reached each step, by the pod's name."""

    ready: dict[str, float] = field(default_factory=dict)
    deleted: dict[str, float] = field(default_factory=dict)
    freed: dict[str, float] = field(default_factory=dict)  # It has ended or is gone, so the scheduler has its GPUs.


def watch_engines(namespace: Namespace, name: str, count: int) -> Moments:
    moments = Moments()
    query = {"watch": "1", "labelSelector": f"inferbench.dev/benchmark={name},inferbench.dev/role=engine"}

    def watch() -> None:
        with namespace.cluster.http.stream("GET", namespace.path("pods"), params=query, timeout=None) as events:
            for event in map(json.loads, events.iter_lines()):
                if event["object"]["spec"]["containers"][0]["name"] == "router":
                    continue
                metadata, status, now_s = event["object"]["metadata"], event["object"]["status"], time.time()
                if any(each["ready"] for each in status.get("containerStatuses", [])):
                    moments.ready.setdefault(metadata["name"], now_s)
                if "deletionTimestamp" in metadata:
                    moments.deleted.setdefault(metadata["name"], now_s)
                if event["type"] == "DELETED" or status["phase"] in ("Succeeded", "Failed"):
                    moments.freed.setdefault(metadata["name"], now_s)
                if len(moments.freed) == count:
                    return

    threading.Thread(target=watch, daemon=True).start()
    return moments


def measure_idle_seconds(namespace: Namespace, name: str, layout: Json) -> dict[str, list[float]]:
    count = layout.get("replicas", 1)
    moments = watch_engines(namespace, name, count)
    namespace.apply(SPEC | {"engine": SPEC["engine"] | layout}, name)
    eventually(lambda: len(moments.freed) == count, lambda: json.dumps(namespace.status(name), indent=2))
    status = namespace.finished(name)
    assert (status["phase"], status["run"]["attempt"]) == ("Succeeded", 1), status
    namespace.until_no_pods(name)
    stored = [
        config_maps.read_measurement(each).measurement for each in namespace.children("configmaps", "measurement", name)
    ]
    windows = sorted(
        (each.started_at.timestamp(), (each.started_at + timedelta(microseconds=each.window_us)).timestamp())
        for each in stored
    )
    return {
        "last engine ready to first request": [windows[0][0] - max(moments.ready.values())],
        "between two points": [later[0] - earlier[1] for earlier, later in pairwise(windows)],
        "last point to deletion": [max(moments.deleted.values()) - windows[-1][1]],
        "last point to all GPUs free": [max(moments.freed.values()) - windows[-1][1]],
    }


def print_idle_seconds(namespace: Namespace, runs: int) -> None:
    for name, (title, layout) in LAYOUTS.items():
        measured = [measure_idle_seconds(namespace, f"{name}-{number}", layout) for number in range(runs)]
        print(f"{'seconds, ' + title:<40}median     max   (load average {os.getloadavg()[0]:.1f})")
        for row in measured[0]:
            values = [each for run in measured for each in run[row]]
            print(f"{row:<40}{statistics.median(values):6.2f}  {max(values):6.2f}")
        print(flush=True)


@click.command(help=__doc__)
@click.option("--runs", type=click.IntRange(1), default=5, show_default=True)
def main(runs: int) -> None:
    cluster = Cluster(os.environ["KUBECONFIG"])
    # The engines share the load generator's cores, and a point that is measured again would count as a long gap.
    namespace = NamespaceWithoutGrowth(cluster, cluster.restricted_namespace().name)
    operator = cluster.restricted_namespace()
    release = ("inferbench", "--namespace", operator.name, "--wait")
    image = "image.repository=localhost/inferbench,image.tag=dev"
    cluster.run("helm", "install", *release, ROOT / "charts/inferbench", "--set", image, "--take-ownership")
    try:
        with cluster.doubling_a30s():
            print_idle_seconds(namespace, runs)
    finally:
        cluster.http.delete(namespace.path(namespace.plural))
        cluster.run("helm", "uninstall", *release)


if __name__ == "__main__":
    main()
