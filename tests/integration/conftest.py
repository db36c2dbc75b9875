"""etcd, the API server and the controller manager, on loopback. They need no root."""

import contextlib
import os
import secrets
import sys

import pytest
import trustme
import yaml

from integration.pod_runner import PodRunner
from support.kube import OURS, Cluster
from support.s3 import serving_s3
from support.system import CACHE, ROOT, background, eventually, free_port


@pytest.fixture(scope="session", autouse=True)
def environment_of_children():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")  # tests invent model names
        patch.setenv("PYTHONPATH", str(ROOT / "tests/integration/priority"), prepend=os.pathsep)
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


def write_kubeconfig(path, port, token):
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(path.with_name("ca.pem"))}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path.write_text(yaml.dump(config))
    return path


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """With the chart installed. No controller runs its Deployment: the `operator` fixture stands for that."""
    folder, programs = tmp_path_factory.mktemp("control-plane"), CACHE / "kubernetes/bin"
    etcd, peer, port, token = f"http://127.0.0.1:{free_port()}", free_port(), free_port(), secrets.token_hex()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    authority.private_key_pem.write_to_path(folder / "accounts.pem")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = Cluster(write_kubeconfig(folder / "admin.yaml", port, token))
    with contextlib.ExitStack() as stack:

        def start(program, flags):
            stack.enter_context(background(folder / f"{program}.log", programs / program, *flags.split(), cwd=folder))

        start(
            "etcd",
            f"--listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls http://127.0.0.1:{peer}",
        )
        start(
            "kube-apiserver",
            f"""--etcd-servers {etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port}
            --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24
            --tls-cert-file server.pem --tls-private-key-file server.pem --token-auth-file tokens.csv
            --authorization-mode RBAC --enable-admission-plugins OwnerReferencesPermissionEnforcement
            --service-account-key-file accounts.pem --service-account-signing-key-file accounts.pem
            --service-account-issuer inferbench""",
        )
        eventually(
            lambda: not cluster.kubectl("get", "--raw", "/readyz", check=False).returncode,
            (folder / "kube-apiserver.log").read_text,
        )
        cluster.run("helm", "install", "inferbench", ROOT / "charts/inferbench")
        cluster.kubectl("wait", "--for", "condition=Established", "crd", "--all")
        start(
            "kube-controller-manager",
            "--kubeconfig admin.yaml --leader-elect=false --secure-port 0 "
            "--controllers garbagecollector,job,resourcequota,serviceaccount",
        )
        yield cluster


class Operator:
    """The real process, with only the rights that the chart gives it."""

    def __init__(self, cluster):
        token = cluster.kubectl("create", "token", "inferbench", "--duration", "2h").stdout
        kubeconfig = write_kubeconfig(cluster.kubeconfig.with_name("operator.yaml"), cluster.http.base_url.port, token)
        self.environment = {"PATH": os.environ["PATH"], "KUBECONFIG": str(kubeconfig)}
        self.log = kubeconfig.with_name("operator.log")
        self.stack = contextlib.ExitStack()

    def start(self):
        command = (sys.executable, "-m", "inferbench_operator", "--image", "inferbench", "--exporter-namespace", "gpus")
        self.stack.enter_context(background(self.log, *command, env=self.environment))

    def kill(self):
        self.stack.close()

    @contextlib.contextmanager
    def down(self):
        self.kill()
        try:
            yield
        finally:
            self.start()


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
    namespace = cluster.restricted_namespace()
    log_start = operator.log.stat().st_size
    yield namespace
    for plural in OURS:
        cluster.http.delete(namespace.path(plural))
    log = operator.log.read_bytes()[log_start:].decode()
    print(log)
    assert "Traceback" not in log
    assert "cannot list resource" not in log
