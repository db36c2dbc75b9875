"""This module plans the runs that a manifest would start: their pods, and the objects that those pods need."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from inferbench_cli.plan import benchmark_plan
from inferbench_core.manifest import Benchmark, Suite, parse_resource
from inferbench_core.planning.loadgen_size import SMALLEST_POD
from inferbench_core.planning.points import resolve
from inferbench_core.schema import Json
from inferbench_core.spec.benchmark_spec import API_VERSION, GROUP, KIND, Spec
from inferbench_operator.benchmark import pod_status
from inferbench_operator.manifests.pod_parts import secret_references
from inferbench_operator.manifests.scheduling import GROUP_LABEL
from inferbench_storage.identity import place_of

OTHER_TITLES = {"Job": "load generator's Job", "Service": "headless Service"}


class Reference(NamedTuple):
    """A reference is an object in the run's namespace that one of the run's pods names."""

    kind: str
    name: str
    key: str | None = None
    is_for_pulling: bool = False


class Group(NamedTuple):
    """A group is all the engine's pods that ask for the same GPUs because they have the same role."""

    spec: Spec
    """This is the spec whose `engine` and `gpu` describe them."""
    pods: list[Json]
    is_prefill: bool


@dataclass(frozen=True)
class PlannedRun:
    title: str
    namespace: str
    spec: Spec
    """The spec has its defaults filled in."""
    job: Json
    deployment: list[Json]
    """These are the pods of the engines and the router, and the Service and claim templates that they need."""
    plan_name: str
    """This names the ConfigMap with the run's plan. The operator creates it, so it need not exist yet."""

    @cached_property
    def loadgen_pod(self) -> Json:
        """Return one of the pods that the load generator's Job would create."""
        template = self.job["spec"]["template"]
        metadata = template["metadata"] | {"name": self.job["metadata"]["name"], "namespace": self.namespace}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}

    @property
    def pods(self) -> list[Json]:
        return [self.loadgen_pod, *(each for each in self.deployment if each["kind"] == "Pod")]

    @property
    def engine_pods(self) -> list[Json]:
        """Return the pods that run the engine, with those of prefill replicas and workers."""
        return [pod for pod in self.pods if pod_status.main_container(pod) == "engine"]

    @property
    def groups(self) -> list[Group]:
        """Return the engine's replicas and then, if there are any, the prefill replicas."""
        return [
            Group(spec, [pod for pod in self.engine_pods if place_of(pod).role == role], role == "prefill")
            for role, spec in (("engine", self.spec), ("prefill", self.spec.for_prefill()))
            if spec and spec.engine
        ]

    @cached_property
    def objects_by_shape(self) -> dict[str, Json]:
        """Return the Job, the pods and what they need, keyed by their shape: the parts of them that admission looks at.

        Objects with the same shape get the same answer, so one dry run serves them all.
        """
        by_shape: dict[str, Json] = {}
        for each in (self.job, self.loadgen_pod, *self.deployment):
            by_shape.setdefault(shape_of(each), each)
        return by_shape

    @cached_property
    def references(self) -> list[Reference]:
        found = [reference for pod in self.pods for reference in list_references(pod)]
        return [each for each in dict.fromkeys(found) if each[:2] != ("ConfigMap", self.plan_name)]


def describe_kind(pod: Json) -> str:
    """Name a kind of pod for a message. Replicas share one name, as they get the same answers."""
    if pod_status.main_container(pod) == "loadgen":
        return "load generator"
    place = place_of(pod)
    if place.role == "prefill":
        return "prefill worker" if place.is_worker else "prefill replica"
    return "worker" if place.is_worker else place.role


def describe_object(made: Json) -> str:
    kind: str = made["kind"]
    return f"{describe_kind(made)}'s pod" if kind == "Pod" else OTHER_TITLES.get(kind, kind)


def smallest_benchmark(namespace: str) -> Benchmark | Suite:
    """Return the benchmark to check when there is no manifest: the default engine on any one GPU."""
    metadata = {"name": "doctor", "namespace": namespace}
    spec = {"model": {"name": "org/model"}, "gpu": {}}
    return parse_resource({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec})


def plan_runs(resource: Benchmark | Suite, image: str) -> list[PlannedRun]:
    """Return one run for a benchmark, and one for each cell of a suite. The resource must name its namespace."""
    namespace = resource.resource["metadata"]["namespace"]
    if isinstance(resource, Benchmark):
        return [_plan_run(resource.name, namespace, resource, image)]
    return [
        _plan_run(f"{resource.name} ({cell.title})", namespace, resource.benchmark(cell), image)
        for cell in resource.cells
    ]


def _plan_run(title: str, namespace: str, benchmark: Benchmark, image: str) -> PlannedRun:
    resource = benchmark.resource | {"metadata": {"name": benchmark.name, "namespace": namespace}}
    # A load generator whose planned size does not fit starts at its smallest, so only that can stop a run.
    plan, job, *deployment = benchmark_plan.build_objects(Benchmark(resource, benchmark.spec), image, SMALLEST_POD)
    return PlannedRun(title, namespace, resolve(benchmark.spec), job, deployment, plan["metadata"]["name"])


def shape_of(made: Json) -> str:
    """Return the object as text, without the names, engine flags and files that differ between cells and replicas."""
    if made["kind"] == "Service":
        return "Service"
    if made["kind"] == "ResourceClaimTemplate":
        return json.dumps([made["kind"], made["spec"]["spec"]])
    pod = made["spec"]["template"] if made["kind"] == "Job" else made
    own_keys = (GROUP, GROUP_LABEL)
    metadata = [
        {key: value for key, value in pod["metadata"].get(part, {}).items() if not str(key).startswith(own_keys)}
        for part in ("labels", "annotations")
    ]
    containers = [each | {"args": None} for each in pod["spec"]["containers"]]
    volumes = [each for each in pod["spec"].get("volumes", []) if each.get("name") != "inferbench-plan"]
    spec = pod["spec"] | {"containers": containers, "volumes": volumes}
    if "subdomain" in spec:
        spec["hostname"] = None
    return json.dumps([made["kind"], pod_status.main_container(pod), metadata, spec])


def list_references(pod: Json) -> Iterator[Reference]:
    pod_spec = pod["spec"]
    for each in secret_references(pod_spec):
        yield from _yield_if_required("Secret", each, "name")
    for container in [*_get_maps(pod_spec, "initContainers"), *_get_maps(pod_spec, "containers")]:
        for variable in _get_maps(container, "env"):
            if isinstance(source := variable.get("valueFrom"), dict):
                yield from _yield_if_required("ConfigMap", source.get("configMapKeyRef"), "name")
        for source in _get_maps(container, "envFrom"):
            yield from _yield_if_required("Secret", source.get("secretRef"), "name")
            yield from _yield_if_required("ConfigMap", source.get("configMapRef"), "name")
    for volume in _get_maps(pod_spec, "volumes"):
        yield from _yield_if_required("PersistentVolumeClaim", volume.get("persistentVolumeClaim"), "claimName")
        yield from _yield_if_required("Secret", volume.get("secret"), "secretName")
        yield from _yield_if_required("ConfigMap", volume.get("configMap"), "name")
        for source in _get_maps(volume.get("projected"), "sources"):
            yield from _yield_if_required("Secret", source.get("secret"), "name")
            yield from _yield_if_required("ConfigMap", source.get("configMap"), "name")
    for each in _get_maps(pod_spec, "imagePullSecrets"):
        yield from (found._replace(is_for_pulling=True) for found in _yield_if_required("Secret", each, "name"))


def _yield_if_required(kind: str, source: object, name_field: str) -> Iterator[Reference]:
    if isinstance(source, dict) and source.get(name_field) and not source.get("optional"):
        key = str(source["key"]) if kind == "ConfigMap" and "key" in source else None
        yield Reference(kind, str(source[name_field]), key)


def _get_maps(parent: object, field: str) -> list[Json]:
    """Return the maps in a list field. Anything malformed is skipped, as the dry run reports it."""
    items = parent.get(field) if isinstance(parent, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
