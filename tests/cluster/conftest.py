"""The built image and the chart on the embedded cluster. Run these with `make test-cluster`."""

import json
import os
from pathlib import Path

import pytest

from support.kube import Cluster, NamespaceWithoutGrowth
from support.s3 import serving_s3
from support.system import CACHE, ROOT


def pytest_addoption(parser):
    parser.addoption("--every-moment", action="store_true", help="Inject each fault at every moment of a run.")
    parser.addoption("--faults", default="", help="Only the faults whose name matches this regular expression.")
    parser.addoption("--chaos-seed", type=int, default=0)
    parser.addoption("--every-layout", action="store_true", help="Also run vLLM with prefill apart, and over two pods.")
    parser.addoption("--tuning", action="store_true", help="Also tune a real llama-server, and serve with its export.")


@pytest.fixture(scope="session")
def cluster():
    kubeconfig = CACHE / "cluster/kubeconfig"
    if Path(os.environ.get("KUBECONFIG", "")) != kubeconfig:
        pytest.exit("these tests run on the embedded cluster only: make test-cluster", returncode=2)
    cluster = Cluster(kubeconfig)
    yield cluster
    cluster.http.close()


@pytest.fixture(scope="session")
def operator_namespace(cluster):
    cluster.run("helm", "uninstall", "inferbench", "--namespace", "inferbench", "--ignore-not-found")  # the demo's
    namespace = cluster.restricted_namespace()
    release = ("inferbench", "--namespace", namespace.name, "--wait")
    image = "image.repository=localhost/inferbench,image.tag=dev"
    cluster.run("helm", "install", *release, ROOT / "charts/inferbench", "--set", image, "--take-ownership")
    yield namespace
    cluster.run("helm", "uninstall", *release)
    cluster.kubectl("delete", "-f", ROOT / "crds")


@pytest.fixture(autouse=True)
def clean_operator_log(cluster, operator_namespace):
    yield
    cluster.kubectl("delete", "isuite,ibench", "--all", "--all-namespaces")
    log = operator_namespace.kubectl("logs", "deployment/inferbench").stdout
    print(log)
    assert "Traceback" not in log
    assert "cannot list resource" not in log


@pytest.fixture
def set_timeouts(operator_namespace):
    """Give a function that restarts the operator with shorter timeouts, which last until the test ends."""

    def set_variable(assignment):
        operator_namespace.kubectl("set", "env", "deployment/inferbench", assignment)
        operator_namespace.kubectl("rollout", "status", "deployment/inferbench", "--timeout", "3m")

    yield lambda **seconds: set_variable(f"INFERBENCH_TIMEOUTS={json.dumps(seconds)}")
    set_variable("INFERBENCH_TIMEOUTS-")


@pytest.fixture
def namespace(cluster):
    return NamespaceWithoutGrowth(cluster, cluster.restricted_namespace().name)


@pytest.fixture
def eight_a30s(cluster):
    """List this before `stand_in_exporter`, which then waits for an exporter on both nodes."""
    with cluster.doubling_a30s():
        yield


@pytest.fixture
def stand_in_exporter(cluster):
    cluster.kubectl("apply", "-f", ROOT / "hack/stand-in-exporter.yaml")
    daemon_set = ("--namespace", "gpu-operator", "daemonset/nvidia-dcgm-exporter")
    cluster.kubectl("rollout", "status", *daemon_set, "--timeout", "3m")
    yield
    cluster.kubectl("delete", *daemon_set, "--cascade=foreground")


@pytest.fixture
def s3(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with serving_s3(tmp_path, cluster.http.base_url.host) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield variables
