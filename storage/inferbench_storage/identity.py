"""Gives the Kubernetes objects of a run their names, labels and owner."""

import hashlib
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self

from inferbench_core.deployment.topology import FIRST_ENGINE, ROUTER, Place, ServerRole
from inferbench_core.schema import Json
from inferbench_core.spec.benchmark_spec import API_VERSION, GROUP, KIND

BENCHMARK_LABEL = f"{GROUP}/benchmark"
RUN_LABEL = f"{GROUP}/run"
ATTEMPT_LABEL = f"{GROUP}/attempt"
ROLE_LABEL = f"{GROUP}/role"
PLACE_LABEL = f"{GROUP}/place"

# Every object of a deployment has the role `engine`, and so has its router. A pod's place says what it does.
Role = Literal["plan", "measurement", "baseline", "passed", "loadgen", "engine"]

_REPLICA_PLACE = re.compile(r"(engine|prefill)-([0-9]+)(?:-worker-([0-9]+))?")


@dataclass(frozen=True)
class Owner:
    """The benchmark or suite that owns an object."""

    namespace: str
    name: str
    uid: str
    kind: str = KIND

    @classmethod
    def of(cls, resource: Json) -> Self:
        metadata = resource["metadata"]
        return cls(metadata["namespace"], metadata["name"], metadata["uid"], resource["kind"])

    def reference(self) -> Json:
        return {"apiVersion": API_VERSION, "kind": self.kind, "name": self.name, "uid": self.uid}


@dataclass(frozen=True)
class RunIdentity:
    """Names and labels the objects of one attempt of a run.

    The names are deterministic, so creating one twice is harmless.
    """

    owner: Owner
    run_id: str
    attempt: int

    def name(self, role: Role, number: int | None = None) -> str:
        # A Job's pods get its name and a suffix as their host name: no dots, and at most 63 characters.
        return f"{self._stem(32)}-{self.run_id}-{role}" + (f"-{number}" if number else "")

    def added_job_name(self, number: int) -> str:
        """Return the name of the Job of a load generator pod that is added during the attempt."""
        # Its pod's name keeps only the first 55 characters, and `pods_of` needs all of them.
        return f"{self._stem(26)}-{self.run_id}-loadgen-{self.attempt}-add{number}"

    @property
    def deployment_name(self) -> str:
        """The start of the names of a deployment's objects. With the longest place, it fits in 63 characters."""
        return f"{self._stem(28)}-{self.run_id}-{self.attempt}"

    @property
    def service_name(self) -> str:
        """The name of the headless Service. It must start with a letter, which a benchmark's name need not."""
        return f"ranks-{self.run_id}-{self.attempt}"

    def claim_template_name(self, role: ServerRole) -> str:
        return f"{self.deployment_name}-{role}-gpus"

    def labels(self, role: Role) -> dict[str, str]:
        labels = {BENCHMARK_LABEL: self.owner.name, RUN_LABEL: self.run_id, ROLE_LABEL: role}
        return labels | ({ATTEMPT_LABEL: str(self.attempt)} if role in ("loadgen", "engine") else {})

    def metadata(self, role: Role, number: int | None = None) -> Json:
        return {
            "name": self.name(role, number),
            "namespace": self.owner.namespace,
            "labels": self.labels(role),
            "ownerReferences": [self.owner.reference() | {"controller": True}],
        }

    def metadata_at(self, place: Place) -> Json:
        """Return the metadata of a pod at this place. A deployment's only engine has that of the role instead."""
        labels = self.labels("engine") | {PLACE_LABEL: place.name}
        return self.metadata("engine") | {"name": f"{self.deployment_name}-{place.name}", "labels": labels}

    def includes(self, child: Json, role: Role) -> bool:
        """Check that an object has the name and the labels that the operator would have given it."""
        if role == "engine":
            return child["metadata"]["name"] in self._list_engine_names(child) and self._has_labels(child, role)
        number = {"plan": "", "passed": "", "measurement": "-[1-9][0-9]*", "baseline": "(-[0-9]+)?"}
        pattern = re.escape(self.name(role)) + number.get(role, f"-{self.attempt}")
        if role == "loadgen":
            pattern += "|" + re.escape(self.added_job_name(0).removesuffix("0")) + "[0-9]+"
        return bool(re.fullmatch(pattern, child["metadata"]["name"])) and self._has_labels(child, role)

    def pods_of(self, job: Json, pods: list[Json], recorded_uids: list[str]) -> list[Json]:
        """Return the Job's pods.

        The Job never replaces a pod, so once all of them are recorded, no other pod is accepted.
        """
        is_complete = len(recorded_uids) >= job["spec"]["completions"]
        return [
            pod
            for pod in pods
            if is_owned_by(pod, job["metadata"]["uid"])
            and pod["metadata"]["name"].startswith(job["metadata"]["name"])
            and self._has_labels(pod, "loadgen")
            and (pod["metadata"]["uid"] in recorded_uids or not is_complete)
        ]

    def _stem(self, length: int) -> str:
        return self.owner.name.replace(".", "-")[:length].rstrip("-")

    def _list_engine_names(self, child: Json) -> list[str]:
        """Return the names that an object of the deployment can have, given its place label or its lack of one."""
        if PLACE_LABEL in child["metadata"].get("labels", {}):
            return [self.metadata_at(place_of(child))["name"]]
        templates = [self.claim_template_name("engine"), self.claim_template_name("prefill")]
        others = [] if "containers" in child.get("spec", {}) else [self.service_name, *templates]
        return [self.name("engine", self.attempt), *others]

    def _has_labels(self, child: Json, role: Role) -> bool:
        return bool(self.labels(role).items() <= child["metadata"].get("labels", {}).items())


def place_of(pod: Json) -> Place:
    """Return the place of one of a deployment's pods. A pod without a place label is the first engine."""
    name = pod["metadata"].get("labels", {}).get(PLACE_LABEL, "")
    if name == ROUTER.name:
        return ROUTER
    if not (found := _REPLICA_PLACE.fullmatch(name)):
        return FIRST_ENGINE
    return Place("prefill" if found[1] == "prefill" else "engine", int(found[2]), int(found[3] or 0))


def run_id(owner: Owner, generation: int, slot: datetime | None = None) -> str:
    """Return a run's id, which is the same for one generation of the resource and one scheduled time."""
    cause = f"{owner.uid}/{generation}" + (f"/{slot.isoformat()}" if slot else "")
    return hashlib.sha256(cause.encode()).hexdigest()[:8]


def is_owned_by(child: Json, uid: str) -> bool:
    return any(reference["uid"] == uid for reference in child["metadata"].get("ownerReferences", []))


def is_owned_by_namesake(child: Json, owner: Owner) -> bool:
    """Check whether the child's only owner is another resource with this kind and name, which must then be gone."""
    references = child["metadata"].get("ownerReferences", [])
    owners = [(each.get("apiVersion"), each.get("kind"), each.get("name")) for each in references]
    return owners == [(API_VERSION, owner.kind, owner.name)] and not is_owned_by(child, owner.uid)
