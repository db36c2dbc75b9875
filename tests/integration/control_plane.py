"""etcd, the API server, the controller manager and the operator, on loopback. They need no root."""

import contextlib
import os
import secrets
import sys

import trustme
import yaml

from support.kube import Cluster
from support.system import CACHE, ROOT, background, eventually, free_port

INHERITED_VARIABLES = ("PATH", "PYTHONPATH", "TEST_LAG_TOLERANCE_US")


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


@contextlib.contextmanager
def control_plane(folder, programs):
    """With the chart installed. No controller runs its Deployment: `Operator` stands for that."""
    etcd, peer, port, token = f"http://127.0.0.1:{free_port()}", free_port(), free_port(), secrets.token_hex()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    authority.private_key_pem.write_to_path(folder / "accounts.pem")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = Cluster(write_kubeconfig(folder / "admin.yaml", port, token))
    with contextlib.ExitStack() as stack:

        def start(program, flags):
            path = (CACHE / "kubernetes/bin" if program == "etcd" else programs) / program
            stack.enter_context(background(folder / f"{program}.log", path, *flags.split(), cwd=folder))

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
        inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
        self.environment = inherited | {"KUBECONFIG": str(kubeconfig)}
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
