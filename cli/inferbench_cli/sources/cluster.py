"""ibench/NAME and isuite/NAME: the resources, and the ConfigMaps that hold their measurements."""

import re
from collections.abc import Collection, Iterator

from pydantic import ValidationError

from inferbench_cli.inputs import BadInputError
from inferbench_cli.sources import kube
from inferbench_cli.sources.source import Places, Source, no_measurements, not_started
from inferbench_cli.study import Entry
from inferbench_core.cells import SUITE_LABEL, Cell, Values
from inferbench_core.locations import OBJECT_NAME
from inferbench_core.manifest import NAME_RULE, Benchmark, Suite, parse_resource
from inferbench_core.measurement import Measurement, MeasurementError
from inferbench_core.mistakes import ManifestError
from inferbench_core.planning import resolve, spec_hash
from inferbench_core.schema import Json
from inferbench_core.spec import API_VERSION, KIND, PLURAL, Spec
from inferbench_core.status import Status
from inferbench_core.suite_spec import SUITE_PLURAL
from inferbench_core.suite_status import SuiteStatus
from inferbench_loadgen.errors import describe
from inferbench_operator import store
from inferbench_operator.identity import Family, Owner, is_owned_by

API = f"apis/{API_VERSION}"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def find(kind: str, name: str, places: Places) -> Source:
    if not NAME_RULE.holds(name):
        raise BadInputError(f"{name!r} is not the name of an {kind}: it {NAME_RULE.message}")
    if places.namespace is not None and not re.fullmatch(OBJECT_NAME, places.namespace):
        raise BadInputError(f"{places.namespace!r} is not the name of a namespace")
    namespace = kube.connect(places.kubeconfig, places.context, places.namespace)
    if not (resource := namespace.get(API, f"{PLURAL if kind == KIND else SUITE_PLURAL}/{name}")):
        raise BadInputError(f"the namespace {namespace.name} has no {kind} named {name}; choose another with -n")
    resource = _without_bookkeeping(resource)
    try:
        parsed = parse_resource({key: value for key, value in resource.items() if key != "status"})
        if isinstance(parsed, Benchmark):
            entry = _entry(namespace, resource, parsed.spec, {})
            return Source(name, [resource], entry.status, lambda _: [entry], notes=_notes(resource))
        status = SuiteStatus.model_validate(resource.get("status", {}))
    except ManifestError as error:
        raise BadInputError(f"{name} is not valid, so it has no results: {describe(error)}") from None
    except ValidationError as error:
        raise _unreadable(name, error) from None
    suite = parsed
    return Source(name, [resource], status, lambda names: _cells(namespace, suite, names), suite, _notes(resource))


def _cells(namespace: kube.Namespace, suite: Suite, names: Collection[str] | None) -> list[Entry]:
    if names is None:
        found = namespace.find(API, PLURAL, {SUITE_LABEL: suite.name})
    else:
        found = [child for name in names if (child := namespace.get(API, f"{PLURAL}/{name}"))]
    uid = suite.resource["metadata"]["uid"]
    children = {child["metadata"]["name"]: child for child in found if is_owned_by(child, uid)}

    def entry(cell: Cell) -> Entry:
        if not (child := children.get(cell.name)):
            return not_started(cell)
        # A scheduled suite gives its children a runId of its own.
        spec = cell.spec.replace(run_id=child["spec"]["runId"]) if "runId" in child["spec"] else cell.spec
        return _entry(namespace, child, spec, cell.values)

    return [entry(cell) for cell in suite.cells if names is None or cell.name in names]


def _entry(namespace: kube.Namespace, resource: Json, spec: Spec, values: Values) -> Entry:
    metadata = resource["metadata"]
    try:
        status = Status.model_validate(resource.get("status", {}))
    except ValidationError as error:
        raise _unreadable(metadata["name"], error) from None
    if not status.run or status.run.spec_hash != spec_hash(spec):  # its figures are those of another spec
        is_refused = status.observed_generation == metadata["generation"] and status.failure and not values
        refused = status.replace(results=[], summary=None, searches=[], capacity=[])
        return Entry(
            metadata["name"],
            values,
            resolve(spec),
            refused if is_refused or not status.run else Status(),
            no_measurements,
        )
    family = Family(Owner(namespace.name, metadata["name"], metadata["uid"]), status.run.id, status.run.attempt)
    return Entry(metadata["name"], values, resolve(spec), status, lambda: _measurements(namespace, family))


def _measurements(namespace: kube.Namespace, family: Family) -> Iterator[Measurement]:
    found = namespace.find("api/v1", "configmaps", family.labels("measurement"))
    # Their names end in a number, so the shorter come first.
    for config_map in sorted(found, key=lambda each: (len(each["metadata"]["name"]), each["metadata"]["name"])):
        if is_owned_by(config_map, family.owner.uid):
            try:
                yield store.read_measurement(config_map).measurement
            except MeasurementError as error:
                raise BadInputError(f"the ConfigMap {config_map['metadata']['name']}: {error}") from None


def _notes(resource: Json) -> list[str]:
    metadata = resource["metadata"]
    is_seen = resource.get("status", {}).get("observedGeneration") == metadata["generation"]
    return [] if is_seen else [f"The operator has not yet seen the last change to {metadata['name']}."]


def _without_bookkeeping(resource: Json) -> Json:
    metadata = {
        key: value for key, value in resource["metadata"].items() if key not in ("managedFields", "annotations")
    }
    kept = {key: value for key, value in resource["metadata"].get("annotations", {}).items() if key != LAST_APPLIED}
    return resource | {"metadata": metadata | ({"annotations": kept} if kept else {})}


def _unreadable(name: str, error: ValidationError) -> BadInputError:
    return BadInputError(f"the status of {name} was written by another version of inferbench: {describe(error)}")
