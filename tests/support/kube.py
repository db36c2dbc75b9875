"""A real API server, used as a person would (kubectl) and polled cheaply (HTTP)."""

import contextlib
import copy
import json
import ssl
import subprocess
from pathlib import Path

import httpx
import yaml

from support.system import CACHE, eventually

OURS = ("inferencebenchmarksuites", "inferencebenchmarks")
APIS = dict.fromkeys(OURS, "apis/inferbench.dev/v1alpha1") | {"jobs": "apis/batch/v1"}
APIS |= dict.fromkeys(("resourceclaims", "resourceclaimtemplates"), "apis/resource.k8s.io/v1")
MERGE = {"Content-Type": "application/merge-patch+json"}


class Cluster:
    def __init__(self, kubeconfig, wrap_transport=lambda transport: transport):
        self.kubeconfig = kubeconfig
        config = yaml.safe_load(Path(kubeconfig).read_text())
        server = config["clusters"][0]["cluster"]
        trusted = ssl.create_default_context(cafile=server["certificate-authority"])
        self.http = httpx.Client(
            base_url=server["server"],
            transport=wrap_transport(httpx.HTTPTransport(verify=trusted)),
            headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
            timeout=60,
            trust_env=False,
        )

    def run(self, program, *arguments, stdin=None, check=True):
        command = [CACHE / "kubernetes/bin" / program, "--kubeconfig", self.kubeconfig, *arguments]
        done = subprocess.run(command, input=stdin, text=True, capture_output=True)
        assert not (check and done.returncode), done.stderr
        return done

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def restricted_namespace(self):
        """It enforces Pod Security `restricted`, so each test in it shows that the pods pass."""
        metadata = {"generateName": "test-", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        created = self.http.post("/api/v1/namespaces", json={"metadata": metadata}).raise_for_status().json()
        namespace = Namespace(self, created["metadata"]["name"])
        eventually(lambda: self.http.get(namespace.path("serviceaccounts", "default")).is_success)
        return namespace

    @contextlib.contextmanager
    def adding_gpus(self, labels, resource, count=1):
        """The embedded cluster's node `cpu` gains GPUs, as a node that an autoscaler adds would bring them."""

        def patch(labels, count):
            capacity = {"status": {"capacity": {resource: str(count)}}}
            for path, body in (("", {"metadata": {"labels": labels}}), ("/status", capacity)):
                self.http.patch(f"/api/v1/nodes/cpu{path}", json=body, headers=MERGE).raise_for_status()
            eventually(lambda: read_allocatable() == str(count))

        def read_allocatable():
            return self.http.get("/api/v1/nodes/cpu").json()["status"]["allocatable"].get(resource)

        patch(labels, count)
        try:
            yield
        finally:
            patch(dict.fromkeys(labels), 0)

    def doubling_a30s(self):
        """The embedded cluster has eight A30s on two nodes meanwhile."""
        labels = self.http.get("/api/v1/nodes/gpu-a30").json()["metadata"]["labels"]
        of_gpus = {key: value for key, value in labels.items() if key.startswith("nvidia.com/")}
        return self.adding_gpus(of_gpus, "nvidia.com/gpu", 4)


class Namespace:
    kind, plural = "InferenceBenchmark", "inferencebenchmarks"

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("--namespace", self.name, *arguments, **options)

    def apply(self, spec, name="test", *arguments, **options):
        resource = json.dumps(manifest(spec, name) | {"kind": self.kind})
        return self.kubectl("apply", "-f", "-", *arguments, stdin=resource, **options)

    def set_suspended(self, is_suspended, name="test"):
        """This is a single request. On a busy machine, `apply` can take longer than the point that it should stop."""
        patch = {"spec": {"suspend": is_suspended}}
        self.cluster.http.patch(self.path(self.plural, name), json=patch, headers=MERGE).raise_for_status()

    @property
    def suites(self):
        return Suites(self.cluster, self.name)

    def path(self, plural, name=""):
        return f"/{APIS.get(plural, 'api/v1')}/namespaces/{self.name}/{plural}/{name}"

    def children(self, plural, role=None, name="test"):
        labels = f"inferbench.dev/benchmark={name}" + (f",inferbench.dev/role={role}" if role else "")
        return self.cluster.http.get(self.path(plural), params={"labelSelector": labels}).json()["items"]

    def pod(self, role, name="test"):
        return eventually(lambda: self.children("pods", role, name))[0]

    def events(self, name="test"):
        query = {"fieldSelector": f"involvedObject.kind={self.kind},involvedObject.name={name}"}
        found = self.cluster.http.get(self.path("events"), params=query).json()["items"]
        return sorted(found, key=lambda event: int(event["metadata"]["resourceVersion"]))

    def status(self, name="test"):
        """Empty while it describes an older spec."""
        resource = self.cluster.http.get(self.path(self.plural, name)).raise_for_status().json()
        return (
            resource["status"] if resource["status"]["observedGeneration"] == resource["metadata"]["generation"] else {}
        )

    def until(self, condition, name="test", **patience):
        def matching_status():
            status = self.status(name)
            if status and condition(status):
                return status
            assert conditions(status).get("Finished") != "True", f"it finished first: {yaml.dump(status)}"
            return None

        return eventually(matching_status, lambda: yaml.dump(self.status(name)), **patience)

    def finished(self, name="test"):
        return self.until(lambda status: conditions(status)["Finished"] == "True", name)

    def create_secret(self, name, values):
        self.kubectl("create", "secret", "generic", name, *(f"--from-literal={key}={values[key]}" for key in values))

    def create_quota(self, name, limit):
        """Waits for its status, which is what the API server enforces."""
        self.kubectl("create", "quota", name, "--hard", limit)
        eventually(lambda: self.cluster.http.get(self.path("resourcequotas", name)).json()["status"].get("used"))

    def miss_slots(self, name="test"):
        """As if the operator had been away since 2020. Waits for the run that this starts."""
        before, patch = (
            run_without_spend(self.status(name)),
            json.dumps({"status": {"nextRunAt": "2020-01-01T00:00:00Z"}}),
        )
        self.kubectl("patch", f"{self.plural}/{name}", "--subresource=status", "--type=merge", "-p", patch)
        return eventually(lambda: run_without_spend(status := self.status(name)) != before and status)

    def until_no_pods(self, name="test"):
        eventually(lambda: not self.children("pods", name=name) and not self.children("jobs", name=name))


class NamespaceWithoutGrowth(Namespace):
    """Its load generators keep their size, unless a spec sets `maxReplicas`.

    A busy machine can saturate any point. Growth would then repeat requests, log lines and pods that a test counts.
    """

    def apply(self, spec, *arguments, **options):
        loadgen = copy.deepcopy(spec.get("loadgen", {}))
        loadgen.setdefault("maxReplicas", loadgen.get("replicas", 1))
        pod = loadgen.setdefault("podTemplate", {}).setdefault("spec", {})
        (container,) = pod.setdefault("containers", [{"name": "loadgen"}])
        limits = container.setdefault("resources", {}).setdefault("limits", {})
        limits.setdefault("cpu", "1900m")  # A second process needs a second whole core.
        return super().apply(spec | {"loadgen": loadgen}, *arguments, **options)


class Suites(Namespace):
    kind, plural = "InferenceBenchmarkSuite", "inferencebenchmarksuites"

    def cells(self, name="test"):
        """Its benchmarks, by their values, such as "1, fast"."""
        query = {"labelSelector": f"inferbench.dev/suite={name}"}
        found = self.cluster.http.get(self.path("inferencebenchmarks"), params=query).json()["items"]
        values = [json.loads(each["metadata"]["annotations"]["inferbench.dev/values"]) for each in found]
        return {", ".join(own.values()): each for own, each in zip(values, found, strict=True)}


def run_without_spend(status):
    """A finished run goes on spending until its pods have ended."""
    return {key: value for key, value in status["run"].items() if key not in ("meter", "spend")}


def manifest(spec, name="test"):
    return {
        "apiVersion": "inferbench.dev/v1alpha1",
        "kind": "InferenceBenchmark",
        "metadata": {"name": name},
        "spec": spec,
    }


def conditions(status):
    return {condition["type"]: condition["status"] for condition in status.get("conditions", [])}


def condition(status, kind):
    return next(each for each in status["conditions"] if each["type"] == kind)


def reason(status, kind="Ready"):
    return condition(status, kind)["reason"]


def measuring(concurrency):
    return lambda status: f"at concurrency {concurrency}: " in status["message"] and "%" in status["message"]


def uids(objects):
    return {each["metadata"]["name"]: each["metadata"]["uid"] for each in objects}
