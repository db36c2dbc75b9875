"""Exports on the real API server, and their routers' service discovery with the real routers."""

import contextlib
import os
import sys

import httpx
import pytest

from inferbench_cli.yaml_text import format_documents
from integration.control_plane import write_kubeconfig
from integration.pod_runner import HOLD
from support.engines import plain
from support.exports import LAYOUTS, container_of, objects_of, templates_of
from support.kube import MERGE, Namespace
from support.system import CACHE, background, eventually, free_port

KEY = {"Authorization": "Bearer key"}
CHAT = {"model": "org/model", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}


@pytest.fixture
def serving_namespace(cluster):
    """It admits any pod, as the engines' images run as root."""
    created = cluster.http.post("/api/v1/namespaces", json={"metadata": {"generateName": "serving-"}}).json()
    namespace = Namespace(cluster, created["metadata"]["name"])
    eventually(lambda: cluster.http.get(namespace.path("serviceaccounts", "default")).is_success)
    return namespace


def as_deployments(each):
    """The API server has no LeaderWorkerSet, so each of its templates is checked in a Deployment."""
    if each["kind"] != "LeaderWorkerSet":
        return [each]
    return [
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": f"{each['metadata']['name']}-{component}"},
            "spec": {"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template},
        }
        for component, template in templates_of([each]).items()
    ]


def test_the_api_server_accepts_every_layout(serving_namespace):
    objects = [
        made for name, data in LAYOUTS.items() for each in objects_of(data, name) for made in as_deployments(each)
    ]
    arguments = ("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-")
    assert len(serving_namespace.kubectl(*arguments, stdin=format_documents(objects)).stdout.splitlines()) == len(
        objects
    )


@contextlib.contextmanager
def running_router(namespace, container, engine_port, folder):
    """Run the exported command as the exported account, on loopback. Yield whether a path of the router succeeds."""
    cluster, port, log = namespace.cluster, free_port(), folder / "router.log"
    token = namespace.kubectl("create", "token", "llm-router").stdout.strip()
    kubeconfig = write_kubeconfig(cluster.kubeconfig.with_name("router.yaml"), cluster.http.base_url.port, token)
    values = {"$(INFERBENCH_NAMESPACE)": namespace.name, "--api-key=$(INFERBENCH_API_KEY)": "--api-key=key"}
    program, *arguments = [values.get(word, word) for word in (*container["command"], *container["args"])]
    arguments += ["--host", "127.0.0.1", "--port", port, "--service-discovery-port", engine_port]
    arguments += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    environment = os.environ | {"KUBECONFIG": str(kubeconfig), "HF_HUB_OFFLINE": "1"}
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)

    def wait_for(path, body=None, is_success=True):
        def is_as_expected():
            with contextlib.suppress(httpx.TransportError):
                reply = client.post(path, json=body, headers=KEY) if body else client.get(path)
                return reply.is_success == is_success

        eventually(is_as_expected, log.read_text)

    with client, background(log, CACHE / "engines/bin" / program, *arguments, env=environment):
        yield wait_for


@contextlib.contextmanager
def running_replica(namespace, template, address, port, folder):
    """No kubelet runs the pod, so a simulator listens at the address that its status is given."""
    http, name = namespace.cluster.http, template["metadata"]["labels"]["app.kubernetes.io/component"]
    metadata = template["metadata"] | {"name": name, "labels": template["metadata"]["labels"] | {HOLD: "true"}}
    pod = {"metadata": metadata, "spec": template["spec"] | {"nodeName": "node"}}
    status = {"phase": "Running", "podIP": address, "conditions": [{"type": "Ready", "status": "True"}]}
    flags = ["--model", "org/model", "--host", address, "--port", port]
    flags += ["--api-key", "key"] if name == "engine" else []
    with background(folder / f"{address}.log", sys.executable, "-m", "inferbench_simulator", "engine", *flags):
        eventually(lambda: answers(f"http://{address}:{port}/health"))
        http.post(namespace.path("pods"), json=pod).raise_for_status()
        path = namespace.path("pods", name)
        http.patch(f"{path}/status", json={"status": status}, headers=MERGE).raise_for_status()
        yield
        http.delete(path).raise_for_status()
        http.delete(path, params={"gracePeriodSeconds": 0})


def answers(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_real_router_follows_a_replica_to_a_new_address_with_the_exported_rights(
    engine, serving_namespace, tmp_path
):
    objects, port = objects_of(LAYOUTS[f"{engine}-routed"]), free_port()
    serving_namespace.kubectl("apply", "-f", "-", stdin=format_documents(objects))
    router = container_of(objects, "router")
    ready = router["readinessProbe"]["httpGet"]["path"]
    with running_router(serving_namespace, router, port, tmp_path) as wait_for:
        wait_for(router["startupProbe"]["httpGet"]["path"])
        for address in ("127.0.0.2", "127.0.0.3"):
            wait_for(ready, is_success=False)
            with running_replica(serving_namespace, templates_of(objects)["engine"], address, port, tmp_path):
                wait_for(ready)
                wait_for("/v1/chat/completions", CHAT)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_real_router_finds_prefill_and_decode(engine, serving_namespace, tmp_path):
    objects, port = objects_of(plain(engine) | {"engine": {"type": engine, "prefill": {}}}), free_port()
    serving_namespace.kubectl("apply", "-f", "-", stdin=format_documents(objects))
    router, templates = container_of(objects, "router"), templates_of(objects)
    with (
        running_router(serving_namespace, router, port, tmp_path) as wait_for,
        running_replica(serving_namespace, templates["prefill"], "127.0.0.2", port, tmp_path),
        running_replica(serving_namespace, templates["decode"], "127.0.0.3", port, tmp_path),
    ):
        wait_for(router["readinessProbe"]["httpGet"]["path"])
        wait_for("/v1/chat/completions", CHAT)
