"""A suite and its cells in the timed world, where the operator's real passes reconcile both kinds.

An engine takes `startup_s` to become ready, and a point takes its `duration`. An engine serves as many requests
in a point as its `maxSequences`.
"""

import contextlib
import copy
from collections import defaultdict
from datetime import timedelta

import httpx

from inferbench_core.measurement.encoding import encode
from inferbench_core.schema import seconds
from inferbench_core.spec.benchmark_spec import KIND
from inferbench_core.spec.suite_spec import SUITE_KIND
from inferbench_core.status.suite_status import SuiteStatus
from inferbench_operator.benchmark.loadgen_client import LoadgenCallError
from inferbench_operator.benchmark.observe import Context, Memory
from inferbench_operator.benchmark.reconcile import reconcile
from inferbench_operator.manifests.pod_parts import Image
from inferbench_operator.runtime.kube import ApiError
from inferbench_operator.suites.reconcile import SuiteMemory, reconcile_suite
from inferbench_operator.timeouts import Timeouts
from inferbench_storage.identity import ROLE_LABEL
from support.pipeline import measurement, reply
from support.specs import scenario, simulated
from support.suites import suite_manifest
from support.timed_world import TimedWorld

STARTUP_S, POINT_S, STEP_S = 40, 40, 10.1
CELL_S = 123  # for how long a cell holds its GPUs, with two points and its stop
TEMPLATE = simulated(
    scenario(concurrency=[1, 2], duration=f"{POINT_S}s", warmup="0s"), gpu={}, cost={"perGpuHour": 2}, require=[]
)
ABSENT_GPU = "H100"  # no node has it
TIMEOUTS = Timeouts(cell_wait_s=1e-9)  # That wait is on the real clock.


class SuiteCluster(TimedWorld):
    def __init__(self, chance):
        super().__init__(chance)
        self.is_scheduling, self.is_measuring_slowly, self.busy_since = False, True, {}
        self.startup_s = STARTUP_S
        self.restart_operator()

    def apply_anew(self):
        resource = suite_manifest({"template": TEMPLATE})
        resource["metadata"] |= {"namespace": "team", "generation": 0}
        self.add(resource)

    def edit(self, **fields):
        spec = {key: value for key, value in (self.resource["spec"] | fields).items() if value is not None}
        self._change(self.resource, spec=spec)

    def upset(self):
        """Here a fault is only a failed call. The test makes all other changes."""

    def restart_operator(self):
        self.suite_memory, self.memories, self.versions_at_rest = SuiteMemory(), defaultdict(Memory), {}

    def go_without_operator(self, seconds):
        super().go_without_operator(seconds)
        self.restart_operator()

    @property
    def resource(self):
        return self.objects[SUITE_KIND, "test"]

    @property
    def status(self):
        return SuiteStatus.model_validate(self.resource.get("status", {}))

    @property
    def cells(self):
        return {each["metadata"]["name"]: each for each in self.all(KIND)}

    @property
    def holding(self):
        return [life for life in self.lives.values() if not life.until]

    def spent(self):
        return sum(((life.until or self.now) - life.since).total_seconds() * life.gpus for life in self.lives.values())

    def at_stake(self):
        """Return the GPU-seconds that would be spent, without the grace periods, if the operator never came back."""
        total = 0
        for life in self.lives.values():
            end = life.stopping_since or life.since + timedelta(seconds=life.pod["spec"]["activeDeadlineSeconds"])
            total += (min(end, life.until or end) - life.since).total_seconds() * life.gpus
        return total

    # What the operator does

    async def pass_over_suite(self):
        try:
            await reconcile_suite(self, TIMEOUTS, self.suite_memory, "team", "test")
        except ConnectionError:
            self.restart_operator()

    async def pass_over_cells(self):
        async with httpx.AsyncClient(transport=httpx.MockTransport(self.serve)) as http:
            for name, cell in self.cells.items():
                if self.versions_at_rest.get(name) == cell["metadata"]["resourceVersion"]:
                    continue
                context = Context(self, http, Image("inferbench"), (), TIMEOUTS, self.pod_times)
                self.tick()
                with contextlib.suppress(ConnectionError, ApiError, LoadgenCallError):
                    if not await reconcile(context, self.memories[name], "team", name):
                        self.versions_at_rest[name] = cell["metadata"]["resourceVersion"]

    async def settle(self, check=lambda: None):
        """Run passes of both kinds until they change nothing more."""
        for _ in range(100):
            before = self._describe()
            await self.pass_over_suite()
            await self.pass_over_cells()
            check()
            if self._describe() == before:
                return
        raise AssertionError(f"the passes never come to rest: {self.status.message}")

    async def run_until(self, condition=None, check=lambda: None):
        """Alternate passes and time. By default that goes on until the suite has finished and its pods are gone."""
        for _ in range(400):
            await self.settle(check)
            if condition() if condition else self._has_finished():
                return self.status
            self.advance(self.stop_s if any(life.stopping_since for life in self.holding) else STEP_S)
        raise AssertionError(self.status.message)

    def _has_finished(self):
        is_current = self.status.observed_generation == self.resource["metadata"]["generation"]
        return is_current and self.status.holds("Finished") and not self.all("Pod")

    def _describe(self):
        versions = [(key, each["metadata"]["resourceVersion"]) for key, each in self.objects.items()]
        return versions, [each.state for each in self.loadgens.values()]

    # What the cluster does

    def add(self, resource):
        resource["metadata"].setdefault("generation", 1)
        super().add(resource)
        is_engine = resource["kind"] == "Pod" and resource["metadata"]["labels"][ROLE_LABEL] == "engine"
        if is_engine and ABSENT_GPU not in str(resource["spec"]):
            self.start(resource)
            resource["status"]["conditions"][0]["status"] = "False"
        return resource

    def advance(self, seconds):
        self.tick()  # The garbage collector works without the operator.
        super().advance(seconds)

    def tick(self):
        super().tick()
        for life in self.holding:
            if (ready_at := life.since + timedelta(seconds=self.startup_s)) <= self.now:
                life.pod["status"]["conditions"][0] |= {"status": "True", "lastTransitionTime": ready_at.isoformat()}
        for address, loadgen in self.loadgens.items():
            if loadgen.state.busy:
                since = self.busy_since.setdefault((address, loadgen.state.point, loadgen.state.retry), self.now)
                if (self.now - since).total_seconds() >= seconds(loadgen.plan.spec.scenarios[0].load.duration):
                    loadgen.state = loadgen.state.replace(busy=False, measured=True)

    async def serve(self, request):
        if loadgen := self.loadgens.get(request.url.host):
            replies = [reply()] * (loadgen.plan.spec.engine.max_sequences or 1)

            def measure(point):
                made = measurement(replies, 1000 * POINT_S, concurrency=point.concurrency)
                return encode(loadgen.add_use(made) if self.saturates else made)

            self.measure = measure
        return await super().serve(request)

    async def find(self, kind, namespace, labels="", fields="", **options):
        if kind == "Event":
            return await super().find(kind, namespace, labels, fields, **options)
        await self.pause()
        key, _, value = labels.partition("=")
        return copy.deepcopy([each for each in self.all(kind) if each["metadata"]["labels"].get(key) == value])

    async def delete(self, child):
        await self.pause()
        if found := self.objects.get((child["kind"], child["metadata"]["name"])):
            self.remove(found)

    async def replace(self, resource):
        assert resource["kind"] == KIND, "the operator may edit nothing else"
        found = await self._find_unchanged(resource)
        found["metadata"]["annotations"] = resource["metadata"]["annotations"]
        self._change(found, spec=copy.deepcopy(resource["spec"]))
        await self.pause()

    async def write_status(self, resource, status):
        self._change(found := await self._find_unchanged(resource), status=status)
        written = {"metadata": dict(found["metadata"])}
        await self.pause()
        return written

    async def _find_unchanged(self, resource):
        await self.pause()
        found = self.objects.get((resource["kind"], resource["metadata"]["name"]))
        if not found or found["metadata"]["resourceVersion"] != resource["metadata"]["resourceVersion"]:
            raise ApiError(409, "the object has been modified")
        return found

    def _change(self, resource, **parts):
        if any(resource.get(key) != value for key, value in parts.items()):
            resource["metadata"]["resourceVersion"] = next(self.numbers)
            resource["metadata"]["generation"] += "spec" in parts
            resource |= parts
