"""The newest control plane with the chart and the operator, and a store."""

import os

import pytest

from inferbench_core.checks import load_checks
from integration.control_plane import Operator, control_plane
from integration.pod_runner import PodRunner
from support.kube import OURS, NamespaceWithoutGrowth
from support.s3 import serving_s3
from support.system import CACHE, ROOT

# This outlasts a pause of a shared machine, but not the stalls that tests stage. The unit tests check the real value.
LAG_TOLERANCE_US = 20_000


@pytest.fixture(scope="session", autouse=True)
def environment_of_children():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")  # tests invent model names
        patch.setenv("PYTHONPATH", str(ROOT / "tests/integration/busy_machine"), prepend=os.pathsep)
        patch.setenv("TEST_LAG_TOLERANCE_US", str(LAG_TOLERANCE_US))
        yield


@pytest.fixture(scope="module", autouse=True)
def lag_tolerance():
    """A test that scores a result itself must judge it as its children do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(load_checks, "LAG_TOLERANCE_US", LAG_TOLERANCE_US)
        yield


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with serving_s3(tmp_path_factory.mktemp("s3")) as variables:
            yield variables


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The variables that reach `s3://bucket`, which are also set."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return s3_server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """KUBERNETES_MINOR, such as 1.29, chooses an older version that hack/tools.py has installed."""
    minor = os.environ.get("KUBERNETES_MINOR")
    programs = CACHE / (f"kubernetes-{minor}" if minor else "kubernetes") / "bin"
    with control_plane(tmp_path_factory.mktemp("control-plane"), programs) as cluster:
        assert not minor or cluster.http.get("/version").json()["gitVersion"].startswith(f"v{minor}.")
        yield cluster


@pytest.fixture(scope="session")
def operator(cluster):
    operator = Operator(cluster)
    operator.start()
    yield operator
    operator.kill()


@pytest.fixture(scope="session")
def pod_runner(cluster, tmp_path_factory):
    runner = PodRunner(cluster, tmp_path_factory.mktemp("pods"))
    runner.start()
    yield runner
    runner.stopping.set()
    runner.join()


@pytest.fixture
def namespace(cluster, operator, pod_runner):
    namespace = NamespaceWithoutGrowth(cluster, cluster.restricted_namespace().name)
    log_start = operator.log.stat().st_size
    yield namespace
    for plural in OURS:
        cluster.http.delete(namespace.path(plural))
    log = operator.log.read_bytes()[log_start:].decode()
    print(log)
    assert "Traceback" not in log
    assert "cannot list resource" not in log
