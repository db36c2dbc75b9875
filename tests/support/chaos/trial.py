"""One benchmark that meets one fault, watched from its start to its end."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

from inferbench_operator.manifests.pod_parts import GRACE_S
from inferbench_storage import config_maps
from inferbench_storage.folder import folder_at
from support.artifacts import assert_whole
from support.chaos.lifetimes import Lifetimes
from support.kube import conditions, manifest, reason, uids
from support.specs import MODEST_LOADGEN, scenario, simulated
from support.staged_engine import staged
from support.system import CACHE, eventually

REQUESTS, OUTPUT_TOKENS, STEP_MS = 6, 20, 25
PATIENCE_S = 600  # other trials' faults stop the operator and the API server too

# Every request takes at least OUTPUT_TOKENS * STEP_MS, and none that succeeds takes longer than its timeout.
MET_SLO, MISSED_SLO = {"e2e": "1m"}, {"e2e": f"{OUTPUT_TOKENS * STEP_MS - 1}ms"}
MAX_ERROR_RATE = 0.2
SPEND_TOLERANCE = 0.02
# A trial cannot know whether the machine, which it shares with the others, held up its load generator.
BUSY_MACHINE = ("ClientSaturated", "ClockStepped", "PodsOutOfStep")
GROWING_SHARE = 0.2  # of the trials may then add pods, as all of them together would make the machine busier still
PROGRAMS = ("python", "vllm")  # Our own processes have the first name, and the router has the second.
MOMENTS = ("Pending", "Starting", "first point", "second point", "WritingArtifacts", "Finished")


def moment_of(status):
    if conditions(status).get("Finished") == "True":
        return "Finished"
    if status.get("phase") != "Running":
        return "Starting" if status.get("phase") == "Starting" else "Pending"
    return {"0/2": "first point", "1/2": "second point"}.get(status["progress"], "WritingArtifacts")


def cluster_processes():
    return psutil.Process(int((CACHE / "cluster/unshare.pid").read_text())).children(recursive=True)


def processes_of(pod_uid):
    """Those of its containers, each one's first process before its children."""
    found = []
    for process in cluster_processes():
        with contextlib.suppress(OSError, psutil.Error):
            if pod_uid in Path(f"/proc/{process.pid}/cgroup").read_text() and process.name().startswith(PROGRAMS):
                found.append(process)
    return found


class Trial:
    def __init__(self, namespace, operator, chance, gpu, falls_back=False, layout=None):
        self.namespace, self.operator, self.chance = namespace, operator, chance
        self.http = namespace.cluster.http
        load = {"concurrency": [2, 3], "requests": REQUESTS, "maxErrorRate": MAX_ERROR_RATE}
        # No fault of a layout hangs a request, and its pods get little CPU while those of other trials start.
        points = scenario(output_tokens=OUTPUT_TOKENS, request={"timeout": "30s" if layout else "4s"}, **load)
        spec = simulated(points, args=["--step-ms", str(STEP_MS)], gpu={"model": gpu}, retries=10, require=[])
        spec["engine"] |= layout or {}
        self.falls_back = falls_back or chance.random() < 1 / 3
        self.spec = staged(spec, self.falls_back) | MODEST_LOADGEN | {"slo": chance.choice([MET_SLO, MISSED_SLO])}
        if chance.random() > GROWING_SHARE:
            self.spec["loadgen"] = self.spec["loadgen"] | {"maxReplicas": 1}
        self.verdicts = "no verdict"
        self.committed, self.engine_uids, self.flattery = {}, set(), []
        self.lifetimes = Lifetimes(namespace, processes_of)
        self.spend = None  # the GPU-seconds that were counted and held, and whether all of them could be known

    def apply(self, **changes):
        self.spec |= changes
        self.put("inferencebenchmarks", manifest(self.spec))

    def put(self, plural, resource):
        path, headers = self.namespace.path(plural, resource["metadata"]["name"]), "application/apply-patch+yaml"
        options = {"params": {"fieldManager": "chaos"}, "headers": {"Content-Type": headers}}
        self.http.patch(path, json=resource, **options).raise_for_status()

    def resource(self):
        found = self.http.get(self.namespace.path("inferencebenchmarks", "test"))
        return found.json() if found.is_success else None

    def status(self):
        """Empty while it describes an older spec, or once the resource is gone."""
        with contextlib.suppress(httpx.HTTPStatusError):
            return self.namespace.status()
        return {}

    def until(self, condition):
        return eventually(condition, self.status, PATIENCE_S)

    def has_finished(self):
        return moment_of(self.status()) == "Finished"

    def pod(self, role):
        """Once it runs, or None if the run is past having one."""

        def running():
            pods = [pod for pod in self.namespace.children("pods", role) if "deletionTimestamp" not in pod["metadata"]]
            return next((pod for pod in pods if pod["status"]["phase"] == "Running"), None)

        self.until(lambda: running() or self.has_finished())
        return running()

    def pod_at(self, place, phases=("Running",)):
        """Return the deployment's pod at this place once it is in such a phase, or None if the run is past that."""

        def find():
            uid = self.status().get("run", {}).get("serverPodUids", {}).get(place)
            pods = [
                pod for pod in self.namespace.children("pods", "engine") if "deletionTimestamp" not in pod["metadata"]
            ]
            return next(
                (pod for pod in pods if pod["metadata"]["uid"] == uid and pod["status"]["phase"] in phases), None
            )

        self.until(lambda: find() or self.has_finished())
        return find()

    @contextlib.contextmanager
    def watched(self):
        stopping = threading.Event()

        def watch():
            while not stopping.wait(0.3):
                self._look()

        with ThreadPoolExecutor(1) as pool:
            watcher = pool.submit(watch)
            try:
                yield
            finally:
                stopping.set()
                watcher.result()  # a trial whose watcher failed has checked nothing

    def _look(self):
        before = self.status()
        pods = self.namespace.children("pods", "engine")
        self.engine_uids |= set(uids(pods).values())
        self.lifetimes.look(pods)
        stored = self.namespace.children("configmaps", "measurement")
        for each in stored:
            self.committed.setdefault(each["metadata"]["labels"]["inferbench.dev/run"], set()).add(
                each["metadata"]["uid"]
            )
        if before and self.status().get("run") == before["run"] and not self._is_ending():
            claimed = 2 if conditions(before)["Ready"] == "True" else len(before.get("results", []))
            if claimed > len(self.committed.get(before["run"]["id"], ())):
                self.flattery.append(before)

    def _is_ending(self):
        found = self.http.get(f"/api/v1/namespaces/{self.namespace.name}")
        return not found.is_success or found.json()["status"]["phase"] != "Active"

    def assert_no_gpu_is_held(self):
        def held():
            pods = self.namespace.children("pods", "engine")
            live = [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]
            return live + [process.pid for uid in list(self.engine_uids) for process in processes_of(uid)]

        deadline_s = time.monotonic() + PATIENCE_S
        while holders := held():
            assert time.monotonic() < deadline_s, f"a GPU is left held by {holders}"
            time.sleep(0.5)

    def outcome(self):
        """Waits for the end, and asserts the promises."""
        eventually(lambda: self.has_finished() or not self.resource(), self.status, PATIENCE_S, pause_s=0.7)
        status = self.status()
        self.assert_no_gpu_is_held()
        assert not self.flattery, f"a status claimed more than was stored: {self.flattery[0]}"
        if not status or self._is_ending():
            return "Deleted"

        stored = set(uids(self.namespace.children("configmaps", "measurement")).values())
        results = status.get("results", [])
        assert self.committed.get(status["run"]["id"], set()) <= stored, "a committed measurement is gone"
        assert len(results) == len(stored), f"{len(stored)} measurements are stored, and the status is {status}"
        for result in results:
            succeeded, failed = result["requests"]["succeeded"], result["requests"]["failed"]
            assert (succeeded + failed, result["tokens"]["output"]) == (REQUESTS, succeeded * OUTPUT_TOKENS), result
            assert not succeeded or result["e2eMs"]["p50"] >= OUTPUT_TOKENS * STEP_MS, result
        assert status["phase"] == "Failed" or len(results) == 2, status
        if status.get("artifacts", {}).get("state") == "Written" and conditions(status)["Ready"] == "True":
            assert_whole(folder_at(status["artifacts"]["url"]), status)
        self._assert_true_verdicts(status)
        self._assert_true_spend()
        has_failed_requests = any(result["requests"]["failed"] for result in results)
        return "RequestsFailed" if has_failed_requests and reason(status) == "Succeeded" else reason(status)

    def _assert_true_spend(self):
        """Compare `spend` with the pods' own lifetimes, and those with the budget.

        A trial's pods live for seconds, so 2% of that is less than Kubernetes' clocks can tell, and each pod's
        `error_s` is allowed instead. The test holds the sum over all trials whose pods' ends are known to the 2%.
        """
        self.until(lambda: "countedAt" not in self.status()["run"].get("meter", {}))
        run = self.status()["run"]
        lives, counted_s = self.lifetimes.of_run(run["id"]), run["spend"].get("gpuSeconds", 0)
        held_s, unknowable_s = sum(life.until - life.since for life in lives), sum(life.unknowable_s for life in lives)
        tolerance_s = max(SPEND_TOLERANCE * held_s, sum(life.error_s for life in lives))
        assert -tolerance_s <= counted_s - held_s <= tolerance_s + unknowable_s, (run, lives)
        if budget := self.spec.get("budget"):
            assert held_s <= budget["gpuHours"] * 3600 + GRACE_S * len(lives), (budget, lives)
        self.spend = counted_s, held_s, not unknowable_s and all(life.exited_at for life in lives)

    def _assert_true_verdicts(self, status):
        """Compare Valid and SLOMet with what follows from how the trial was staged, and from the requests' outcomes."""
        given = conditions(status)["Valid"], conditions(status)["SLOMet"]
        if status["phase"] == "Failed":
            assert given == ("Unknown", "Unknown"), status
            return
        stored = self.namespace.children("configmaps", "measurement")
        made = [config_maps.read_measurement(each).measurement for each in stored]
        ran_on_cpu = self.falls_back and any(each.attempt == 1 for each in made)
        fewest_failed = min(sum(map(bool, each.rows.error)) for each in made)
        is_valid = not ran_on_cpu and fewest_failed / REQUESTS <= MAX_ERROR_RATE
        is_met = self.spec["slo"] == MET_SLO and not fewest_failed
        warnings = {each["reason"] for result in status["results"] for each in result.get("warnings", [])}
        assert ("CpuFallback" in warnings) == ran_on_cpu, status
        if warnings.isdisjoint(BUSY_MACHINE):
            assert given == (str(is_valid), str(is_met)), status
            self.verdicts = f"{'valid' if is_valid else 'invalid'} and {'met' if is_met else 'missed'}"
        else:
            assert given[0] == "False" and given[1] in (str(is_met), "Unknown"), status
            self.verdicts = "voided by a busy machine"
