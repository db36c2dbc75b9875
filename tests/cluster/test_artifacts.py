"""Each kind of store, written by the load generator in its own pod."""

import json

import pytest

from inferbench_storage.folder import folder_at
from support.artifacts import assert_whole
from support.kube import reason
from support.specs import simulated


@pytest.fixture
def on_s3(namespace, s3):
    namespace.create_secret("s3", s3)
    return {"url": "s3://bucket/runs", "envFromSecret": "s3"}, folder_at


@pytest.fixture
def on_a_claim(namespace, tmp_path):
    """Its folder is root's alone, as that of a new volume is."""
    size = {"storage": "1Gi"}
    shared = {"storageClassName": "", "accessModes": ["ReadWriteOnce"]}
    on_cpu = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["cpu"]}]}
    local = {"local": {"path": str(tmp_path)}, "nodeAffinity": {"required": {"nodeSelectorTerms": [on_cpu]}}}
    specs = {
        ("PersistentVolume", namespace.name): shared | local | {"capacity": size},
        ("PersistentVolumeClaim", "results"): shared | {"resources": {"requests": size}, "volumeName": namespace.name},
    }
    for (kind, name), spec in specs.items():
        resource = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        namespace.kubectl("apply", "-f", "-", stdin=json.dumps(resource))
    return {"url": "pvc://results/runs"}, lambda url: folder_at(tmp_path / url.removeprefix("pvc://results/"))


@pytest.mark.parametrize("store", [pytest.param("on_s3", marks=pytest.mark.slow), "on_a_claim"])
def test_a_run_reads_back_whole_after_its_resource_is_gone(namespace, request, store):
    artifacts, folder_of = request.getfixturevalue(store)
    namespace.create_secret("llm", {"key": "planted-key"})
    spec = simulated(args=["--say", "the key is planted-key"], artifacts=artifacts, baseline={"from": artifacts["url"]})
    spec["engine"] |= {"apiKeySecret": {"name": "llm", "key": "key"}}
    namespace.apply(spec)
    status = namespace.finished()
    namespace.kubectl("delete", "ibench/test")

    folder = folder_of(status["artifacts"]["url"])
    assert_whole(folder, status)
    assert "the key is [key]" in folder.read("engine.log").decode()
    assert reason(status, "NoRegression") == "BaselineMissing"
