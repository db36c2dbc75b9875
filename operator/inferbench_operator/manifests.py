"""The engine's Pod and the load generator's Job, built from a resolved spec."""

from dataclasses import dataclass

from inferbench_core import engines, gpus, locations
from inferbench_core.protocol import API_KEY_VARIABLE, CORES_VARIABLE, LOADGEN_PORT, TOKENIZER_MOUNT, data_mount
from inferbench_core.schema import Json
from inferbench_core.spec import Gpu, Spec
from inferbench_operator.identity import ROLE_LABEL, Family, Role
from inferbench_operator.merge import merge
from inferbench_operator.store import PLAN_KEY

ENGINE_PORT = 8000
WEIGHTS_MOUNT = "/inferbench/weights"
PLAN_MOUNT = "/inferbench/plan"

GPU_TOLERATION = {"key": gpus.RESOURCE, "operator": "Exists", "effect": "NoSchedule"}
# The scale-down of a node would throw away the point that is being measured.
KEEP_NODE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
_NEAR_LOADGEN = {"labelSelector": {"matchLabels": {ROLE_LABEL: "loadgen"}}, "topologyKey": "kubernetes.io/hostname"}
_PREFERENCE = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": _NEAR_LOADGEN}]}
AWAY_FROM_LOADGEN = {"spec": {"affinity": {"podAntiAffinity": _PREFERENCE}}}
RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


@dataclass(frozen=True)
class Image:
    """inferbench's own image."""

    name: str
    pull_policy: str = "IfNotPresent"


def engine_pod(family: Family, spec: Spec, image: Image, deadline_s: int) -> Json:
    assert spec.engine
    adapter = engines.adapter(spec)
    arguments = engines.arguments(spec, locations.mounted(spec.weights, WEIGHTS_MOUNT), "0.0.0.0", ENGINE_PORT)
    container = {
        **(_own_container(image) if spec.engine.type == "simulator" else {}),
        **({"image": spec.engine.image} if spec.engine.image else {}),
        **({} if adapter.image_runs_program else {"command": adapter.program}),
        "args": [argument.replace("$", "$$") for argument in arguments],  # or the kubelet would expand $(NAME)
        "ports": [{"name": "http", "containerPort": ENGINE_PORT}],
        "startupProbe": _startup_probe(adapter.health_path, ENGINE_PORT),
    }
    patches = [AWAY_FROM_LOADGEN, *_source("engine", "weights", spec.weights, WEIGHTS_MOUNT)]
    if adapter.needs_shared_memory:
        patches.append(_volume("engine", "shm", "/dev/shm", {"emptyDir": {"medium": "Memory"}}))
    if spec.gpu:
        limits = {gpus.RESOURCE: spec.gpu.count}
        patches.append({"spec": {"containers": [{"name": "engine", "resources": {"limits": limits}}]}})
    pod = _pod(family, "engine", container, [*patches, spec.engine.pod_template or {}], deadline_s)
    if spec.gpu:  # after the template, whose own lists would replace these
        pod = merge(pod, {"spec": _gpu_placement(spec.gpu, pod["spec"])})
    return {"apiVersion": "v1", "kind": "Pod"} | merge(pod, {"metadata": family.metadata("engine", family.attempt)})


def loadgen_job(family: Family, spec: Spec, image: Image, deadline_s: int) -> Json:
    container = {
        **_own_container(image),
        "command": ["python", "-m", "inferbench_loadgen"],
        "args": [f"{PLAN_MOUNT}/{PLAN_KEY}", "--host", ""],  # every address, IPv4 and IPv6
        "env": _loadgen_environment(spec),
        "ports": [{"name": "metrics", "containerPort": LOADGEN_PORT}],
        "startupProbe": _startup_probe("/healthz", LOADGEN_PORT),
        # No CPU limit: throttling would stall the timing loop.
        "resources": {"requests": {"cpu": "500m", "memory": "512Mi"}, "limits": {"memory": "4Gi"}},
    }
    patches = [
        {"metadata": {"annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": str(LOADGEN_PORT)}}},
        _volume("loadgen", "plan", PLAN_MOUNT, {"configMap": {"name": family.name("plan")}}),
        _volume("loadgen", "tmp", "/tmp", {"emptyDir": {}}),
        *_source("loadgen", "tokenizer", spec.model.tokenizer, TOKENIZER_MOUNT),
        *_data_volumes(spec),
        AWAY_FROM_LOADGEN if spec.loadgen.replicas > 1 else {},
        spec.loadgen.pod_template or {},
    ]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": family.metadata("loadgen", family.attempt),
        "spec": {
            "completionMode": "Indexed",
            "completions": spec.loadgen.replicas,
            "parallelism": spec.loadgen.replicas,
            "backoffLimit": 0,
            "template": _pod(family, "loadgen", container, patches, deadline_s),
        },
    }


def _pod(family: Family, role: Role, container: Json, patches: list[Json], deadline_s: int) -> Json:
    pod: Json = {
        "metadata": {"annotations": KEEP_NODE},
        "spec": {
            "containers": [{"name": role, **container, "terminationMessagePolicy": "FallbackToLogsOnError"}],
            "enableServiceLinks": False,  # a Service named vllm would set VLLM_PORT, and vLLM would not start
            "terminationGracePeriodSeconds": 5,
        },
    }
    fixed = {
        "metadata": {"labels": family.labels(role)},
        "spec": {"restartPolicy": "Never", "automountServiceAccountToken": False, "activeDeadlineSeconds": deadline_s},
    }
    for patch in [*patches, fixed]:
        pod = merge(pod, patch)
    return pod


def _own_container(image: Image) -> Json:
    return {"image": image.name, "imagePullPolicy": image.pull_policy, "securityContext": RESTRICTED}


def _startup_probe(path: str, port: int) -> Json:
    """Unlike a readiness probe it stops once it has passed, so nothing but the load reaches a measured engine."""
    return {
        "httpGet": {"path": path, "port": port},
        "periodSeconds": 1,
        "timeoutSeconds": 5,
        "failureThreshold": 2**31 - 1,
    }


def _gpu_placement(gpu: Gpu, pod_spec: Json) -> Json:
    placement: Json = {"tolerations": [*pod_spec.get("tolerations", []), GPU_TOLERATION]}
    if gpu.model:
        required = "requiredDuringSchedulingIgnoredDuringExecution"
        card = {"key": gpus.PRODUCT_LABEL, "operator": "In", "values": gpus.products(gpu.model)}
        terms = pod_spec.get("affinity", {}).get("nodeAffinity", {}).get(required, {}).get("nodeSelectorTerms") or [{}]
        terms = [term | {"matchExpressions": [*(term.get("matchExpressions") or []), card]} for term in terms]
        placement["affinity"] = {"nodeAffinity": {required: {"nodeSelectorTerms": terms}}}
    return placement


def _loadgen_environment(spec: Spec) -> list[Json]:
    variables: list[Json] = [
        {"name": "HOME", "value": "/tmp"},
        {"name": CORES_VARIABLE, "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}},  # rounded up
    ]
    if spec.endpoint and (secret := spec.endpoint.api_key_secret):
        variables.append({"name": API_KEY_VARIABLE, "valueFrom": {"secretKeyRef": secret.model_dump()}})
    return variables


def _data_volumes(spec: Spec) -> list[Json]:
    by_mount = {data_mount(location): location for location in spec.files.values()}
    return [
        patch
        for number, (mount_path, location) in enumerate(by_mount.items(), 1)
        for patch in _source("loadgen", f"data-{number}", location, mount_path)
    ]


def _source(role: Role, name: str, location: str | None, mount_path: str) -> list[Json]:
    if not (volume := locations.on_volume(location)):
        return []
    claim = {"persistentVolumeClaim": {"claimName": volume.name, "readOnly": True}}
    return [_volume(role, name, mount_path, claim if volume.scheme == "pvc" else {"configMap": {"name": volume.name}})]


def _volume(role: Role, name: str, mount_path: str, source: Json) -> Json:
    name = f"inferbench-{name}"
    container = {"name": role, "volumeMounts": [{"name": name, "mountPath": mount_path}]}
    return {"spec": {"volumes": [{"name": name, **source}], "containers": [container]}}
