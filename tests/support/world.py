"""A cluster in memory, in which anything may happen between two of the operator's calls. It checks each write."""

import asyncio
import copy
import itertools
from datetime import timedelta

import httpx

from inferbench_core.deployment.topology import list_places
from inferbench_core.measurement.encoding import MeasurementError, encode
from inferbench_core.measurement.protocol import Assignment, Closing, LoadgenState, Target
from inferbench_core.runs import lifecycle
from inferbench_core.spec.benchmark_spec import KIND
from inferbench_core.spec.suite_spec import SUITE_KIND
from inferbench_core.status.benchmark_status import Status, StoredArtifacts
from inferbench_core.status.growth import LoadgenUse
from inferbench_operator.benchmark.loadgen_client import LoadgenCallError
from inferbench_operator.benchmark.observe import Context, Memory
from inferbench_operator.benchmark.pod_status import main_container
from inferbench_operator.benchmark.reconcile import reconcile
from inferbench_operator.manifests.pod_parts import Image
from inferbench_operator.runtime.kube import ApiError
from inferbench_operator.runtime.pod_times import PodTimes
from inferbench_operator.timeouts import DEFAULT_TIMEOUTS
from inferbench_storage import config_maps
from inferbench_storage.identity import ATTEMPT_LABEL, BENCHMARK_LABEL, ROLE_LABEL, RUN_LABEL, is_owned_by, place_of
from support.kube import manifest
from support.pipeline import NOW, measurement, reply, saturated
from support.snapshots import exited, running
from support.specs import simulated

TORN = "a pod of its deployment ended during the point"
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available: 1 Insufficient gpu."}
# Each role, and a worker for each: engine-0, engine-1, prefill-0, their workers and the router.
EVERY_ROLE = {"replicas": 2, "nodes": 2, "prefill": {}}


class World:
    """Plays `Kube`, the Job controller, the garbage collector, the kubelet and the load generators."""

    def __init__(self, chance, first_number=1):
        self.chance, self.numbers, self.now = chance, itertools.count(first_number), NOW
        self.layout = {}  # the fields of the spec's engine
        self.is_scheduling = True  # if it is not, the test gives each engine's pod its node
        self.endpoint_pods, self.serving_resource, self.logs_by_place = [], None, {}
        self.objects, self.loadgens, self.archived, self.seeds = {}, {}, set(), {}
        self.fault_rate, self.refusing, self.interludes = 0, None, []
        self.engine_log, self.closing, self.is_measuring_slowly = b"", None, False
        self.measure = None  # if it is set, it gives a point's stored measurement
        self.saturates = None  # if it is set, it says whether an assignment saturates the load generator
        self.spare_processes, self.has_room = 0, lambda pod: True  # for the load generator's processes and pods
        self.pod_times, self.events = PodTimes(), []
        self.apply_anew()

    # What people and the cluster do

    def apply_anew(self):
        self.objects.pop((KIND, "test"), None)
        spec = simulated(retries=5, **self.chance.choice([{}, {"artifacts": {"url": "s3://bucket"}}]))
        spec["engine"] |= self.layout
        resource = manifest(spec) | {"status": {"observedGeneration": -1}}
        resource["metadata"] |= {"namespace": "team", "generation": 0}
        self.add(resource)
        self.edit(seed=0)

    def edit(self, **fields):
        metadata = self.resource["metadata"]
        self.resource["spec"] |= fields
        metadata |= {"generation": metadata["generation"] + 1, "resourceVersion": next(self.numbers)}
        self.seeds[metadata["generation"]] = self.resource["spec"]["seed"]

    def upset(self):
        pods = self.all("Pod")
        pod = self.chance.choice(pods) if pods else {"metadata": {"name": "", "labels": {ROLE_LABEL: ""}}}
        crashed = {"phase": "Failed", "conditions": [], "containerStatuses": exited(main_container(pod), 1)}
        upsets = [
            self.apply_anew,
            lambda: self.edit(seed=self.chance.randrange(2)),
            lambda: self.edit(suspend=self.chance.random() < 0.5),
            lambda: self.edit(slo={"ttft": self.chance.choice(["1ms", "1s"])}),
            lambda: self.edit(schedule="@daily", baseline={}),
            lambda: self.objects.pop(("Pod", pod["metadata"]["name"]), None),
            lambda: pod.update(status=crashed | {"reason": "Evicted"}),
            lambda: pod.update(status=crashed),
            lambda: setattr(self, "refusing", self.chance.choice([None, "Pod", "ConfigMap"])),
            lambda: setattr(self, "now", self.now + timedelta(hours=self.chance.choice([1, 25]))),
        ]
        self.chance.choice(upsets)()

    def tick(self):
        uids = [each["metadata"]["uid"] for each in self.objects.values()]
        for each in list(self.objects.values()):
            if each["kind"] not in (KIND, SUITE_KIND) and not any(is_owned_by(each, uid) for uid in uids):
                self.remove(each)
        for job in self.all("Job"):
            pods = [pod for pod in self.all("Pod") if is_owned_by(pod, job["metadata"]["uid"])]
            if "status" in job:
                job["status"] = {"failed": int(len(pods) < job["spec"]["completions"])}
            elif plan := self.objects.get(
                ("ConfigMap", job["spec"]["template"]["spec"]["volumes"][0]["configMap"]["name"])
            ):
                job["status"] = {}
                for index in range(job["spec"]["completions"]):
                    pod = copy.deepcopy(job["spec"]["template"]) | {"kind": "Pod"}
                    pod["metadata"] |= {"name": job["metadata"]["name"] + "-more" * index, "namespace": "team"}
                    pod["metadata"]["ownerReferences"] = [{"uid": job["metadata"]["uid"]}]
                    if address := self.add(pod)["status"].get("podIP"):
                        self.loadgens[address] = Loadgen(self, config_maps.read_plan(plan), job["metadata"]["labels"])
        for loadgen in self.loadgens.values():
            loadgen.tick()

    def add(self, resource):
        number = next(self.numbers)
        resource["metadata"] |= {"uid": str(number), "resourceVersion": number}
        if resource["kind"] in ("Pod", "Job"):
            resource["metadata"]["creationTimestamp"] = self.now.isoformat()
        if resource["kind"] == "Pod":
            resource["status"] = {"phase": "Pending", "conditions": [UNSCHEDULABLE]}
            if self.has_room(resource) if _role(resource) == "loadgen" else self.is_scheduling:
                self.start(resource)
        self.objects[resource["kind"], resource["metadata"]["name"]] = resource
        return resource

    def start(self, pod):
        """Give a pod its node, where it is ready at once."""
        started = running(pod, main_container(pod), podIP=f"fd00::{pod['metadata']['uid']}")
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": self.now.isoformat()}
        started["status"]["conditions"].append(scheduled)
        pod |= {"spec": started["spec"], "status": started["status"]}

    def lay_out(self, **engine):
        self.layout = engine
        self.apply_anew()

    @property
    def servers(self):
        """The deployment's pods, by the names of their places."""
        return {place_of(pod).name: pod for pod in self.all("Pod") if _role(pod) == "engine"}

    @property
    def status(self):
        return Status.model_validate(self.resource["status"])

    def all(self, kind):
        return [each for each in self.objects.values() if each["kind"] == kind]

    def is_up(self, address):
        return any(pod["status"].get("podIP") == address for pod in self.all("Pod"))

    @property
    def resource(self):
        return self.objects[KIND, "test"]

    # What the operator calls

    async def pause(self):
        if self.interludes and (interlude := self.interludes.pop(0)):
            await interlude()
        is_stalled = self.chance.random() < self.fault_rate
        if is_stalled and self.chance.random() < 0.5:
            self.upset()
        for _ in range(1000 if is_stalled else 1):  # and the other operator overtakes
            await asyncio.sleep(0)
        if self.chance.random() < self.fault_rate / 2:
            self.upset()
        if self.chance.random() < self.fault_rate:
            raise ConnectionError("the API server is away, or the operator was killed")

    async def get(self, kind, namespace, name):
        await self.pause()
        return copy.deepcopy(self.objects.get((kind, name)))

    async def read(self, api_version, plural, namespace, name):
        await self.pause()
        if isinstance(self.serving_resource, ApiError):
            raise self.serving_resource
        return copy.deepcopy(self.serving_resource)

    async def find(self, kind, namespace, labels="", fields="", not_older_than=0, **options):
        await self.pause()
        if not_older_than:  # The API server's cache lags as far as it may.
            return copy.deepcopy([each for each in self.all(kind) if _version(each) <= not_older_than])
        is_for_endpoint = kind == "Pod" and not labels.startswith(BENCHMARK_LABEL)
        return copy.deepcopy(self.endpoint_pods if is_for_endpoint else self.all(kind))

    async def log(self, namespace, name, container):
        pod = self.objects.get(("Pod", name))
        return self.logs_by_place.get(place_of(pod).name, self.engine_log) if pod else b""

    async def create(self, resource):
        await self.pause()
        if resource["kind"] == self.refusing:
            raise ApiError(403, "exceeded quota")
        if resource["kind"] == "Event":
            self.events.append(resource)
        else:
            if (resource["kind"], resource["metadata"]["name"]) in self.objects:
                raise ApiError(409, "already exists")
            resource = copy.deepcopy(self.add(copy.deepcopy(resource)))
        await self.pause()
        return resource

    async def delete(self, child):
        await self.pause()
        if _role(child) == "measurement":
            run = self.resource["status"].get("run", {})
            assert child["metadata"]["labels"][RUN_LABEL] != run.get("id"), "a committed measurement is lost"
        found = self.objects.get((child["kind"], child["metadata"]["name"]))
        if found and found["metadata"]["uid"] == child["metadata"]["uid"]:
            self.remove(found)

    def remove(self, child):
        del self.objects[child["kind"], child["metadata"]["name"]]

    async def write_status(self, resource, status):
        await self.pause()
        if resource["metadata"]["resourceVersion"] != self.resource["metadata"]["resourceVersion"]:
            raise ApiError(409, "the object has been modified")
        if status != self.resource["status"]:
            before = self.resource["status"].get("phase")
            if before in lifecycle.TRANSITIONS:  # a test may have damaged it
                assert lifecycle.is_valid_transition(before, status.get("phase"))
            self.check(Status.model_validate(status))
            self.resource["status"], self.resource["metadata"]["resourceVersion"] = status, next(self.numbers)
        written = {"metadata": dict(self.resource["metadata"])}
        await self.pause()
        return written

    async def serve(self, request):
        await self.pause()
        if not self.is_up(request.url.host):
            raise httpx.ConnectError("no such pod")
        loadgen = self.loadgens[request.url.host]
        if request.url.path == "/measurement" and not loadgen.state.measured:
            return httpx.Response(404)
        return httpx.Response(200, stream=httpx.ByteStream(loadgen.answer(request)))

    def check(self, status):
        """No result is better or more complete than it was."""
        own = [each for each in self.all("ConfigMap") if each["metadata"]["labels"][RUN_LABEL] == status.run.id]
        made = [config_maps.read_measurement(each).measurement for each in own if _role(each) == "measurement"]
        assert {each.tokenizer for each in made} <= {f"seed {self.seeds[status.observed_generation]}"}
        assert len(status.results) <= len(made) == len({each.point for each in made})
        if status.holds("Finished") and status.holds("Ready"):
            assert len(status.results) == 2
            assert "artifacts" not in self.resource["spec"] or status.artifacts.url in self.archived


class Loadgen:
    def __init__(self, world, plan, labels):
        self.world, self.plan, self.attempt = world, plan, int(labels[ATTEMPT_LABEL])
        self.labels = labels | {ROLE_LABEL: "engine"}
        self.state, self.target, self.label = LoadgenState(ready=True), None, None

    def is_deployment_up(self):
        own = [pod for pod in self.world.all("Pod") if self.labels.items() <= pod["metadata"]["labels"].items()]
        urls = [self.target.url, *self.target.more_urls, *(each.url for each in self.target.replicas)]
        is_whole = sum("podIP" in pod["status"] for pod in own) == len(list_places(self.plan.spec))
        return self.plan.spec.endpoint or (is_whole and all(self.world.is_up(httpx.URL(url).host) for url in urls))

    def tick(self):
        if self.state.busy and not self.world.is_measuring_slowly:
            self.label = f"seed {self.plan.spec.seed}" if self.is_deployment_up() else TORN
            self.state = self.state.replace(busy=False, measured=True)

    def add_use(self, made):
        given, spare = self.assignment, self.world.spare_processes
        processes = given.min_processes or 1
        use = LoadgenUse(pods=given.pods, processes=processes, spare_processes=spare, retry=given.retry)
        return (saturated(made) if self.world.saturates(given) else made).replace(loadgen=use)

    def answer(self, request):
        match request.url.path:
            case "/state":
                return self.state.model_dump_json().encode()
            case "/target":
                self.target = self.target or Target.model_validate_json(request.content)
                self.state = self.state.replace(bound=True)
            case "/point":
                given = Assignment.model_validate_json(request.content)
                if not self.state.busy and (given.point != self.state.point or given.retry > self.state.retry):
                    self.state = self.state.replace(point=given.point, retry=given.retry, busy=True, measured=False)
                    self.assignment = given
            case "/measurement" if self.world.measure:
                return self.world.measure(self.state.point)
            case "/measurement":
                made = measurement([reply()], concurrency=self.state.point.concurrency)
                made = self.add_use(made) if self.world.saturates else made
                return encode(made.replace(tokenizer=self.label, attempt=self.attempt))
            case "/archive":
                self.world.closing = Closing.model_validate_json(request.content)
                self.world.archived.add(self.plan.artifacts_url)
                self.state = self.state.replace(artifacts=StoredArtifacts(url="", state="Written"))
        return b""


async def operate(world, passes, timeouts=DEFAULT_TIMEOUTS):
    async with httpx.AsyncClient(transport=httpx.MockTransport(world.serve)) as http:
        context, memory = Context(world, http, Image("inferbench"), (), timeouts, world.pod_times), Memory()
        for _ in range(passes):
            world.tick()
            try:
                await reconcile(context, memory, "team", "test")
            except ConnectionError:
                memory = Memory()
            except (ApiError, LoadgenCallError, MeasurementError):
                continue
            if not world.fault_rate and is_at_rest(world):
                return


def is_at_rest(world):
    status, resource = Status.model_validate(world.resource["status"]), world.resource
    has_ended = status.holds("Finished") or status.phase == "Suspended"
    is_current = status.observed_generation == resource["metadata"]["generation"]
    return has_ended and is_current and not any(map(world.all, ["Pod", "Job", "Service", "ResourceClaimTemplate"]))


async def until(world, condition, timeouts=DEFAULT_TIMEOUTS):
    """Run passes until the condition holds. Each is that of an operator that has just started."""
    for _ in range(60):
        if condition():
            return
        await operate(world, passes=1, timeouts=timeouts)
    raise AssertionError(world.status.message)


async def until_one_point_is_kept(world):
    while not world.resource["status"].get("results"):
        await operate(world, passes=1)
    assert len(world.all("Pod")) == 2
    return world.all("ConfigMap")


def _version(resource):
    return resource["metadata"]["resourceVersion"]


def _role(child):
    return child["metadata"]["labels"][ROLE_LABEL]
