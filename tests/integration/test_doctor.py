"""`inferbench doctor` on a real API server, whose admission, rights and paging give the answers."""

import base64
import contextlib
import json
import re
import socket

import pytest
import yaml
from kubernetes import client

from inferbench_cli.doctor import reader
from integration.pod_runner import HOLD
from support.dra_devices import device, resource_slice
from support.kube import MERGE, manifest
from support.layouts_to_build import LAYOUTS
from support.nodes import discovered
from support.specs import MODEL, dataset, deployed_by, on_gpu, scenario, simulated, with_template
from support.stored import inferbench
from support.suites import axis, suite, suite_manifest
from support.system import eventually, free_port

SECRET_VALUE = "hf_never_to_be_seen"
TOKEN = {"tokenSecret": {"name": "hub", "key": "token"}}


@pytest.fixture(scope="module", autouse=True)
def _ready_operator_and_nodes(cluster):
    """No controller or kubelet runs here, so the statuses are written by hand."""
    status = "/apis/apps/v1/namespaces/default/deployments/inferbench/status"
    cluster.http.patch(status, json={"status": {"replicas": 1, "readyReplicas": 1}}, headers=MERGE).raise_for_status()
    for number in range(3):
        metadata = {"name": f"doctor-{number}", "labels": discovered("NVIDIA-A30") | {"test": "doctor"}}
        ready = {"allocatable": {"nvidia.com/gpu": "2"}, "conditions": [{"type": "Ready", "status": "True"}]}
        cluster.http.post("/api/v1/nodes", json={"metadata": metadata, "status": ready}).raise_for_status()
        path = f"/api/v1/nodes/{metadata['name']}"
        cluster.http.patch(path, json={"spec": {"taints": None}}, headers=MERGE).raise_for_status()
    eventually(lambda: "BenchmarkSuite" in cluster.http.get("/openapi/v3/apis/inferbench.dev/v1alpha1").text)
    yield
    cluster.http.delete("/api/v1/nodes", params={"labelSelector": "test=doctor"}).raise_for_status()
    cluster.http.patch(status, json={"status": {"replicas": 0, "readyReplicas": 0}}, headers=MERGE).raise_for_status()


@pytest.fixture
def team(cluster):
    return cluster.restricted_namespace()


class Report:
    def __init__(self, done):
        assert done.stdout, done.stderr
        self.exit_code, self.text, self.checks = done.exit_code, done.output, json.loads(done.stdout)["checks"]

    def __getitem__(self, check):
        own = [each for each in self.checks if each["check"] == check]
        return "\n".join(f"{each['status']}: {each['message']} {each['remedy'] or ''}" for each in own)

    def having(self, status):
        return {each["check"] for each in self.checks if each["status"] == status}


def doctor(namespace, *resources, kubeconfig=None):
    options = ["--kubeconfig", kubeconfig or namespace.cluster.kubeconfig, "-n", namespace.name, "--format", "json"]
    return Report(inferbench("doctor", *options, *(["-"] if resources else []), input=yaml.dump_all(resources)))


def resource(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def apply(namespace, *resources):
    namespace.kubectl("apply", "-f", "-", stdin=yaml.dump_all(resources))


@contextlib.contextmanager
def applied(namespace, *resources):
    """For what other tests would see."""
    apply(namespace, *resources)
    try:
        yield
    finally:
        namespace.kubectl("delete", "--force", "-f", "-", stdin=yaml.dump_all(resources))


def add_quota(namespace, hard):
    apply(namespace, resource("ResourceQuota", "budget", spec={"hard": hard}))
    path = namespace.path("resourcequotas", "budget")
    eventually(lambda: namespace.cluster.http.get(path).json()["status"].get("used", {}).keys() == hard.keys())


def claim(name, **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return resource("PersistentVolumeClaim", name, spec=spec)


def changed_kubeconfig(cluster, path, token=None, server=None):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] |= {"token": token} if token else {}
    config["clusters"][0]["cluster"] |= {"server": server} if server else {}
    path.write_text(yaml.dump(config))
    return path


def test_with_no_manifest_the_default_engine_is_tried(team, monkeypatch):
    monkeypatch.setattr(reader, "PAGE_SIZE", 2)
    report = doctor(team)
    assert (report.exit_code, report.having("fail")) == (1, {"pod-security"})
    assert re.match("fail: .* engine's pod: violates PodSecurity .* engine.podTemplate", report["pod-security"])
    assert "2 x NVIDIA-A30 on 3 nodes, selected by gpu: {model: A30}" in report["gpus"]

    team.kubectl("label", "namespace", team.name, "pod-security.kubernetes.io/enforce=baseline", "--overwrite")
    eventually(lambda: doctor(team).exit_code == 0)
    done = inferbench("doctor", "--kubeconfig", team.cluster.kubeconfig, "-n", team.name)
    assert re.findall(r"(?m)^([A-Z]+) +([a-z]+)  ", done.stdout) == [("WARN", "exporter")]


def test_it_changes_nothing_and_no_secret_reaches_it(team, monkeypatch):
    apply(team, resource("Secret", "hub", stringData={"token": SECRET_VALUE}))  # kubectl copies it to an annotation.
    add_quota(team, {"pods": "5", "count/jobs.batch": "1", "count/inferencebenchmarks.inferbench.dev": "1"})
    kinds = "pods,jobs,configmaps,secrets,resourcequotas,events,ibench,isuite"
    before, calls, call_api = team.kubectl("get", kinds, "-o", "json").stdout, [], client.ApiClient.call_api

    def record(self, method, url, *others, **options):
        response = call_api(self, method, url, *others, **options)
        calls.append((method, url, response.read().decode()))
        return response

    monkeypatch.setattr(client.ApiClient, "call_api", record)
    spec = simulated(gpu={"model": "A30"}) | {"model": MODEL | TOKEN}
    report = doctor(team, manifest(spec), suite_manifest(suite(axis("seed", "seed", 1, 2), template=spec)))

    assert (report.exit_code, report.having("skipped"), report["secrets"][:2]) == (0, set(), "ok")
    assert team.kubectl("get", kinds, "-o", "json").stdout == before
    writes = [(method, "dryRun=All" in url) for method, url, _ in calls if method != "GET"]
    assert writes == [("POST", True)] * 5  # The two resources, the Job and two pods.
    received = "".join(content for _, _, content in calls)
    assert SECRET_VALUE not in received and base64.b64encode(SECRET_VALUE.encode()).decode() not in received
    assert team.cluster.http.headers["Authorization"].split()[1] not in report.text


def test_what_a_manifest_names(team):
    spec = simulated(scenario(workload=dataset("configmap://data/chats.json"), concurrency=[1]), gpu={"model": "H100"})
    spec |= {"model": MODEL | TOKEN | {"source": "pvc://weights/a", "cacheClaim": "cache"}}
    spec |= {"imagePullSecrets": [{"name": "registry"}], "queue": "gpus"}
    report = doctor(team, manifest(spec))
    assert (report.exit_code, report.having("fail")) == (1, {"claims", "secrets", "config-maps", "placement"})
    assert re.search("fail: .* no Secret named hub.*\nwarn: .* no Secret named registry", report["secrets"])
    assert report["queue"].startswith("warn: Kueue is not installed")

    lazy = resource("StorageClass", "lazy", "storage.k8s.io/v1", provisioner="none")
    with applied(team, lazy | {"volumeBindingMode": "WaitForFirstConsumer"}):
        apply(team, claim("weights"), claim("cache", storageClassName="lazy"), resource("ConfigMap", "data"))
        report = doctor(team, manifest(spec), resource("Secret", "hub"))
    assert re.match("fail: The claim weights is Pending.*\nok: The claim cache gets its volume", report["claims"])
    assert report["config-maps"].startswith("fail: The ConfigMap data has no key chats.json")
    assert report["secrets"].startswith("ok: The manifest defines the Secret hub")


def test_a_benchmark_that_exists_can_be_checked_as_kubectl_prints_it(team):
    team.apply(simulated(suspend=True))
    printed = json.loads(team.kubectl("get", "ibench/test", "-o", "json").stdout)
    assert doctor(team, printed).exit_code == 0
    team.kubectl("delete", "ibench/test")
    printed["metadata"]["labels"] = {"a label": "with spaces"}
    assert re.match("fail: .* metadata.labels: Invalid value", doctor(team, printed)["manifest"])


def test_a_quota(team):
    add_quota(team, {"pods": "1", "requests.nvidia.com/gpu": "1"})
    found = doctor(team, manifest(simulated(gpu={"count": 2})))["quota"].splitlines()
    assert [line.partition(",")[0] for line in found] == [
        "fail: A run needs 2 of pods",
        "fail: A run needs 2 of requests.nvidia.com/gpu",
    ]
    add_quota(team, {"limits.cpu": "3"})
    eventually(lambda: "load generator's pod: failed quota" in doctor(team, manifest(simulated()))["quota"])
    apply(team, resource("LimitRange", "usual", spec={"limits": [{"type": "Container", "default": {"cpu": "2"}}]}))
    eventually(lambda: "fail: A run needs 4 of limits.cpu" in doctor(team, manifest(simulated()))["quota"])


def test_the_objects_of_every_layout_are_admitted(team):
    if not team.cluster.http.get("/apis/resource.k8s.io/v1").is_success:
        assert doctor(team, manifest(LAYOUTS["vllm-prefill-dra"]))["dra"].startswith("fail: The cluster does not serve")
        return
    sliced = simulated(gpu={"model": "A30", "mig": "1g.6gb", "allocation": "dra"})
    sliced["engine"] |= {"replicas": 2, "nodes": 2, "prefill": {}}
    report = doctor(team, manifest(sliced))  # The router and the simulator pass the restricted level.
    assert report.having("ok") >= {"pod-security", "admission"} and report.having("fail") == {"dra", "placement"}

    team.kubectl("label", "namespace", team.name, "pod-security.kubernetes.io/enforce=baseline", "--overwrite")
    cards = [device(f"gpu-{number}", "NVIDIA A100-SXM4-80GB") for number in range(2)]
    slices = [resource_slice("doctor-0", *cards), resource_slice("doctor-1", device("gpu-0", "NVIDIA H100 80GB HBM3"))]
    with applied(team, resource("DeviceClass", "gpu.nvidia.com", "resource.k8s.io/v1", spec={}), *slices):
        eventually(lambda: doctor(team)["pod-security"].startswith("ok"))
        report = doctor(team, *(manifest(spec, name) for name, spec in LAYOUTS.items()))
    assert not report.having("skipped") and report["admission"].startswith("ok")
    failures = [(each["check"], each["benchmarks"]) for each in report.checks if each["status"] == "fail"]
    assert failures == [("placement", ["vllm-nodes", "sglang-nodes"])]  # No node has 4 GPUs.
    assert "ResourceSlices list 3 devices" in report["dra"]


def test_the_operator_may_read_only_the_kinds_that_the_chart_names(team):
    labels = {"app": "llm"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "llm", "image": "none"}]}}
    apply(team, resource("Deployment", "llm", "apps/v1", spec={"selector": {"matchLabels": labels}, "template": pod}))
    assert re.match(
        "ok: The operator may .*\nwarn: .* not rolled out", doctor(team, manifest(deployed_by()))["resource"]
    )
    report = doctor(team, manifest(deployed_by("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1")))
    assert re.match("fail: .* rbac.readKinds.*\nfail: .* no LeaderWorkerSet named llm", report["resource"])


def test_other_refusals(team):
    misspelt = doctor(team, manifest(with_template({"spec": {"nodeSelectors": {"a": "b"}}})))
    assert re.match('fail: .* engine\'s pod: .* unknown field "spec.nodeSelectors"', misspelt["admission"])
    assert misspelt["pod-security"].startswith("skipped")

    webhook = {
        "name": "down.inferbench.dev",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    api = "admissionregistration.k8s.io/v1"
    with applied(team, resource("ValidatingWebhookConfiguration", team.name, api, webhooks=[webhook])):
        eventually(
            lambda: re.match("fail: .* failed calling webhook", doctor(team, manifest(simulated()))["admission"])
        )

    team.name = "absent"
    assert doctor(team).having("fail") == {"namespace"}


def test_a_queue_is_read_in_the_version_that_kueue_serves(team):
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": "kueue.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "LocalQueue", "plural": "localqueues"},
        "versions": [{"name": "v1beta2", "served": True, "storage": True, "schema": anything}],
    }
    crd = resource("CustomResourceDefinition", "localqueues.kueue.x-k8s.io", "apiextensions.k8s.io/v1", spec=definition)
    gated = {"type": "simulator", "podTemplate": {"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}}
    specs = {name: simulated(queue=name) for name in ("absent", "stopped", "open")}
    specs["gated"] = simulated(queue="open") | {"engine": gated}  # As Kueue's webhook would leave it.
    with applied(team, crd):
        eventually(lambda: "kueue.x-k8s.io" in team.cluster.http.get("/apis").text)
        for name, status in {"stopped": "False", "open": "True"}.items():
            state = {"conditions": [{"type": "Active", "status": status, "message": f"It is {name}"}]}
            queue = resource("LocalQueue", name, "kueue.x-k8s.io/v1beta2", status=state)
            path = f"/apis/kueue.x-k8s.io/v1beta2/namespaces/{team.name}/localqueues"
            team.cluster.http.post(path, json=queue).raise_for_status()
        report = doctor(team, *(manifest(spec, name) for name, spec in specs.items()))
    statuses = {each["benchmarks"][0]: each["status"] for each in report.checks if each["check"] == "queue"}
    assert statuses == {"absent": "fail", "stopped": "fail", "open": "warn", "gated": "ok"}


def test_an_exporter_where_the_operator_does_not_look(team):
    team.kubectl("label", "namespace", team.name, "pod-security.kubernetes.io/enforce-")
    container = {"name": "exporter", "image": "none", "env": [{"name": "DCGM_EXPORTER_INTERVAL", "value": "1000"}]}
    pod = resource("Pod", "exporter", spec={"nodeName": "doctor-0", "containers": [container]})
    pod["metadata"]["labels"] = {"app.kubernetes.io/name": "dcgm-exporter", HOLD: "true"}
    with applied(team, pod):
        running = {"status": {"phase": "Running", "podIP": "127.0.0.1"}}  # The API server does not proxy to loopback.
        team.cluster.http.patch(team.path("pods", "exporter/status"), json=running, headers=MERGE).raise_for_status()
        report = doctor(team, manifest(on_gpu("vllm")))
    assert re.match(f"warn: .* Add {team.name} to .*\nwarn: .* not run on doctor-1, doctor-2,", report["exporter"])
    assert report["series"].startswith("skipped: Could not read the page")
    assert "every 1 s, by its settings" in report["refresh"]


def test_a_user_with_few_rights_is_told_what_was_not_checked(team, tmp_path):
    token = team.kubectl("create", "token", "default").stdout
    kubeconfig = changed_kubeconfig(team.cluster, tmp_path / "config", token)
    spec = manifest(simulated(gpu={"model": "A30"}) | {"model": MODEL | TOKEN | {"cacheClaim": "cache"}})
    report = doctor(team, spec, kubeconfig=kubeconfig)
    assert (report.exit_code, report.having("ok"), report.having("warn")) == (0, {"kubernetes", "crds"}, set())
    skipped = [each["message"] for each in report.checks if each["status"] == "skipped"]
    assert all(message.startswith("You are not allowed to ") for message in skipped)
    assert {"operator", "gpus", "exporter", "pod-security", "quota", "claims", "secrets"} <= report.having("skipped")

    # With the right to read only the operator's namespace, the operator is still found there.
    team.name, name = "default", team.name
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": name}
    rule = {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["list"]}
    api, role = "rbac.authorization.k8s.io/v1", {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
    binding = resource("RoleBinding", name, api, subjects=[subject], roleRef=role)
    with applied(team, resource("Role", name, api, rules=[rule]), binding):
        eventually(lambda: doctor(team, kubeconfig=kubeconfig)["operator"].startswith("ok"))


def test_a_cluster_that_cannot_be_read_is_one_line(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "REQUEST_TIMEOUT_S", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cases = {
            "timed out": {"server": f"https://127.0.0.1:{silent.getsockname()[1]}"},
            "does not answer": {"server": f"https://user:{SECRET_VALUE}@127.0.0.1:{free_port()}"},
            "a character that HTTP does not allow": {"token": f"{SECRET_VALUE}\nmore"},
        }
        for number, (words, changes) in enumerate(cases.items()):
            done = inferbench("doctor", "--kubeconfig", changed_kubeconfig(cluster, tmp_path / str(number), **changes))
            assert (done.exit_code, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
            assert SECRET_VALUE not in done.stderr and words in done.stderr


def test_a_cluster_that_stops_answering_leaves_checks_skipped(team, monkeypatch):
    monkeypatch.setattr(reader, "TOTAL_TIMEOUT_S", 0)
    report = doctor(team)
    assert (report.having("ok"), "the cluster is slow" in report["gpus"]) == ({"kubernetes"}, True)
