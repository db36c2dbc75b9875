"""A few faults, each at a seeded moment. `make chaos` injects every fault at every moment.

Trials run side by side, so a fault of the whole cluster meets the others' benchmarks too.
"""

import contextlib
import random
import re
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import yaml

from support.chaos import faults, group_faults, growth_faults
from support.chaos.lifetimes import blinding
from support.chaos.trial import MOMENTS, SPEND_TOLERANCE, Trial, moment_of
from support.chaos.worker_priority import putting_workers_ahead
from support.kube import Cluster

FAULTS = [*faults.FAULTS, *group_faults.FAULTS, *growth_faults.FAULTS]
SIDE_BY_SIDE = 4  # each takes up to two A30s; faults of the whole cluster take turns on the A10G
MAX_TRIES = 3
MIN_WHOLE_HITS = 100
QUICK_FAULTS = (
    "operator killed",
    "engine evicted after a point on the cpu",
    "engine crashes",
    "loadgen frozen",
    "loadgen deleted",
    "suspended",
    "budget spent and raised",
    "prefill pod evicted",
)


class Patient(httpx.BaseTransport):
    """Waits for an API server that restarts."""

    def __init__(self, inner):
        self.inner = inner

    def handle_request(self, request):
        for _ in range(600):
            try:
                response = self.inner.handle_request(request)
                response.read()
                if response.status_code != 429 and response.status_code < 500:
                    return response
            except httpx.TransportError:
                pass
            time.sleep(0.3)
        raise httpx.ConnectError("the API server stays away")


def attempt(cluster, operator, s3, fault, moment, chance):
    """The moment at which the fault came, or None if it came too late to hit anything; the outcome; verdicts; spend."""
    gpu = "A10G" if fault.is_cluster_wide else "A30"
    trial = Trial(cluster.restricted_namespace(), operator, chance, gpu, fault.falls_back, fault.layout)
    trial.s3 = s3
    if moment == "WritingArtifacts" or "artifact" in fault.name:
        trial.put("secrets", {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": s3})
        trial.spec["artifacts"] = {"url": f"s3://bucket/{trial.namespace.name}", "envFromSecret": "s3"}
    try:
        with trial.watched():
            trial.apply(**fault.spec)
            trial.until(lambda: MOMENTS.index(moment_of(trial.status())) >= MOMENTS.index(moment))
            time.sleep(chance.uniform(0, 0.7))
            came_at = moment_of(trial.status())
            with blinding() if fault.is_cluster_wide else contextlib.nullcontext():
                has_hit = fault.inject(trial) is not False
            outcome = trial.outcome()
        assert outcome in ("Succeeded", *fault.may_end_as), yaml.dump(trial.status())
        return came_at if has_hit else None, outcome, trial.verdicts, trial.spend
    finally:
        trial.http.delete(f"/api/v1/namespaces/{trial.namespace.name}")


@pytest.mark.usefixtures("eight_a30s")
def test_no_fault_breaks_a_promise(cluster, operator_namespace, stand_in_exporter, s3, set_timeouts, request):
    set_timeouts(loadgen_silence_s=20)
    seed, wanted = request.config.getoption("--chaos-seed"), request.config.getoption("--faults")
    patient, chance = Cluster(cluster.kubeconfig, Patient), random.Random(seed)
    is_whole = request.config.getoption("--every-moment")
    plan = [
        (fault, moment)
        for fault in FAULTS
        if (re.search(wanted, fault.name) if wanted or is_whole else fault.name in QUICK_FAULTS)
        for moment in (fault.moments if is_whole else [chance.choice(fault.moments[:4])])
    ]
    chance.shuffle(plan)
    plan.sort(key=lambda each: "frozen" not in each[0].name)  # they take longest to notice
    hits, broken, spends = [], [], []

    def run(fault, moment):
        own_chance, began_s = random.Random(f"{seed} {fault.name} {moment}"), time.monotonic()
        try:
            tries = (attempt(patient, operator_namespace, s3, fault, moment, own_chance) for _ in range(MAX_TRIES))
            came_at, outcome, verdicts, spend = next((each for each in tries if each[0]), (None, "no hit", "", None))
            hits.extend([(fault.name, came_at, outcome, verdicts)] * bool(came_at))
            if spend:
                spends.append(spend)
                verdicts += f", {spend[0]:.2f} GPU-seconds counted of {spend[1]:.2f} held"
        except Exception:
            came_at, outcome, verdicts = moment, "BROKEN", ""
            broken.append(f"{fault.name} at {moment}: {traceback.format_exc()}")

        print(f"{fault.name}, {came_at}: {outcome}, {verdicts}, after {time.monotonic() - began_s:.0f} s", flush=True)

    with putting_workers_ahead(), ThreadPoolExecutor(1) as in_turn, ThreadPoolExecutor(SIDE_BY_SIDE) as side_by_side:
        for fault, moment in plan:
            (in_turn if fault.is_cluster_wide else side_by_side).submit(run, fault, moment)

    print(f"\n{len(hits)} faults with seed {seed}, and {len(broken)} broken trials")
    for column in range(4):
        print(", ".join(f"{name}: {count}" for name, count in Counter(hit[column] for hit in hits).most_common()))
    counted_s, held_s = (sum(spend[column] for spend in spends if spend[2]) for column in (0, 1))
    print(f"Where the operator saw every pod end, it counted {counted_s:.2f} GPU-seconds of {held_s:.2f}.")
    assert not broken, "\n".join(broken)
    assert {hit[0] for hit in hits} == {fault.name for fault, _ in plan} != set()
    assert held_s or wanted, "no trial could compare the spend"
    assert counted_s == pytest.approx(held_s, rel=SPEND_TOLERANCE, abs=1)
    assert len(hits) >= MIN_WHOLE_HITS or wanted or not is_whole
