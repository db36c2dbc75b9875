"""Builds the load generator's Job from a resolved spec."""

import contextlib
import math

from inferbench_core.deployment import launch
from inferbench_core.engines.adapter import API_KEY_VARIABLE
from inferbench_core.measurement.protocol import (
    CORES_VARIABLE,
    LAST_SCRAPE_WAIT_S,
    LOADGEN_PORT,
    SECRET_PREFIX,
    TOKENIZER_MOUNT,
    data_mount,
)
from inferbench_core.planning.loadgen_size import PodSize, size_pod
from inferbench_core.schema import Json
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.gate_spec import Artifacts
from inferbench_operator.manifests import mesh, pod_parts, scheduling
from inferbench_operator.manifests.engine_pod import build_engine_pod
from inferbench_operator.manifests.merge import merge
from inferbench_operator.manifests.pod_parts import Image, data_volumes, own_container, startup_probe, volume
from inferbench_operator.timeouts import DEFAULT_TIMEOUTS, Timeouts
from inferbench_storage.config_maps import PLAN_KEY
from inferbench_storage.identity import RunIdentity

PLAN_MOUNT = "/inferbench/plan"
IMAGE_GROUP_ID = 65532
MEMORY_LIMIT = "4Gi"
_FACTORS = {"m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


def build_loadgen_job(
    identity: RunIdentity,
    spec: Spec,
    image: Image,
    deadline_s: int,
    timeouts: Timeouts = DEFAULT_TIMEOUTS,
    pods: int | None = None,
    size: PodSize | None = None,
) -> Json:
    """Build the Job with which an attempt begins. By default, the spec decides the number of pods and their size."""
    pods = pods or spec.loadgen.replicas
    placement = scheduling.AWAY_FROM_LOADGEN if pods > 1 else {}
    template = _build_pod(identity, spec, image, deadline_s, timeouts, size, placement)
    return _build_job(identity.metadata("loadgen", identity.attempt), pods, template)


def build_added_job(
    identity: RunIdentity,
    spec: Spec,
    image: Image,
    deadline_s: int,
    timeouts: Timeouts,
    number: int,
    size: PodSize | None = None,
) -> Json:
    """Build the Job of one more pod. The engines have their nodes by then, so this pod is the one to keep away."""
    placement = scheduling.build_spread_patch(identity.run_id)
    template = _build_pod(identity, spec, image, deadline_s, timeouts, size, placement)
    return _build_job(identity.metadata("loadgen") | {"name": identity.added_job_name(number)}, 1, template)


def choose_resources(spec: Spec, size: PodSize | None = None) -> Json:
    """Return the container's resources. The user's own values win, and no default puts a request above its limit."""
    size = size or size_pod(spec)
    requests = {"cpu": f"{size.millicores}m", "memory": f"{size.memory_mib}Mi"}
    written = pod_parts.container_of(spec.loadgen.pod_template or {}, "loadgen").get("resources")
    written = written if isinstance(written, dict) else {}
    for name, amount in requests.items():
        with contextlib.suppress(LookupError, TypeError, ValueError):  # the API server reports those
            requests[name] = min(amount, written["limits"][name], key=parse_quantity)
    limits = {"memory": MEMORY_LIMIT}  # There is no CPU limit, as throttling would stall the timing loop.
    with contextlib.suppress(LookupError, TypeError, ValueError):
        limits["memory"] = max(MEMORY_LIMIT, written["requests"]["memory"], key=parse_quantity)
    return merge({"requests": requests, "limits": limits}, written)


def parse_quantity(quantity: object) -> float:
    """Return the value of a Kubernetes quantity such as `500m` or `4Gi`. Raise ValueError if it is none."""
    text = str(quantity)
    suffix = next((each for each in _FACTORS if text.endswith(each)), "")
    return float(text.removesuffix(suffix)) * _FACTORS.get(suffix, 1)


def _build_job(metadata: Json, pods: int, template: Json) -> Json:
    counts = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": 0}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": counts | {"template": template}}


def _build_pod(
    identity: RunIdentity,
    spec: Spec,
    image: Image,
    deadline_s: int,
    timeouts: Timeouts,
    size: PodSize | None,
    placement: Json,
) -> Json:
    container = {
        **own_container(image),
        "command": ["python", "-m", "inferbench_loadgen"],
        "args": [f"{PLAN_MOUNT}/{PLAN_KEY}", "--host", ""],  # every address, IPv4 and IPv6
        "env": _loadgen_environment(spec),
        "ports": [{"name": "metrics", "containerPort": LOADGEN_PORT}],
        "startupProbe": startup_probe("/healthz", LOADGEN_PORT),
        "resources": choose_resources(spec, size),
    }
    places = filter(None, [*spec.files.values(), spec.baseline_url, spec.artifacts_url])
    mounts = {TOKENIZER_MOUNT: spec.model.tokenizer} | {data_mount(each): each for each in places}
    if spec.artifacts:
        deadline_s += math.ceil(timeouts.archiving_s)
    patches: list[Json] = [
        {"metadata": {"annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": str(LOADGEN_PORT)}}},
        mesh.OPT_OUT if spec.engine else mesh.ADMIT_OPERATOR,
        {"spec": {"terminationGracePeriodSeconds": LAST_SCRAPE_WAIT_S + 5}},
        volume("loadgen", "plan", PLAN_MOUNT, {"configMap": {"name": identity.name("plan")}}),
        volume("loadgen", "tmp", "/tmp", {"emptyDir": {}}),
        *data_volumes("loadgen", mounts, writable=data_mount(spec.artifacts_url or "")),
        *(_artifact_access_patches(spec.artifacts) if spec.artifacts else []),
        _engine_secrets_patch(spec, build_engine_pod(identity, spec, image, deadline_s)) if spec.engine else {},
        placement,
        spec.loadgen.pod_template or {},
    ]
    return pod_parts.build_pod(identity, spec, "loadgen", container, patches, deadline_s)


def _loadgen_environment(spec: Spec) -> list[Json]:
    secrets = {API_KEY_VARIABLE: spec.api_key_secret, launch.TOKEN_VARIABLE: spec.model.token_secret}
    return [
        {"name": "HOME", "value": "/tmp"},
        {"name": CORES_VARIABLE, "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}},  # rounded up
        *({"name": name, "valueFrom": launch.secret_reference(secret)} for name, secret in secrets.items() if secret),
    ]


def _artifact_access_patches(artifacts: Artifacts) -> list[Json]:
    patches: list[Json] = []
    if secret := artifacts.env_from_secret:
        patches.append({"spec": {"containers": [{"name": "loadgen", "envFrom": [{"secretRef": {"name": secret}}]}]}})
    if data_mount(artifacts.url):  # a new volume belongs to root
        group = {"fsGroup": IMAGE_GROUP_ID, "fsGroupChangePolicy": "OnRootMismatch"}
        patches.append({"spec": {"securityContext": group}})
    return patches


def _engine_secrets_patch(spec: Spec, engine: Json) -> Json:
    """Give the load generator the engine's and the router's secret keys, so that it can remove them from their logs.

    The operator cannot do that, as it reads no Secret.
    """
    router = spec.engine.router if spec.engine else None
    references = pod_parts.secret_references([engine["spec"], router and router.pod_template])
    variables = [
        {"name": f"{SECRET_PREFIX}{number}", "valueFrom": {"secretKeyRef": reference}}
        for number, reference in enumerate(references, 1)
    ]
    return {"spec": {"containers": [{"name": "loadgen", "env": variables}]}}
