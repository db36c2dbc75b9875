"""States that are hard to bring about in a cluster, as snapshots."""

from dataclasses import replace
from datetime import timedelta

import pytest

from inferbench_core.manifest import parse_spec
from inferbench_core.measurement import Point
from inferbench_core.planning import resolve
from inferbench_core.protocol import LoadgenState, RunPlan, combined
from inferbench_core.status import Failure, Status
from inferbench_operator.decide import decide
from inferbench_operator.events import events
from inferbench_operator.identity import Family, Owner
from inferbench_operator.manifests import Image, engine_pod, loadgen_job
from inferbench_operator.snapshot import Bind, Commit, Create, Delete, Release, Snapshot, Start
from support.pipeline import NOW, measurement, reply
from support.specs import simulated

SPEC = parse_spec(simulated(gpu={"model": "A30"}))
NEW = Snapshot(NOW, Image("inferbench"), "token", Owner("team", "first", "uid"), 1, Status(), SPEC)
ACCEPTED = replace(NEW, status=decide(NEW).status)
FAMILY = Family(NEW.owner, ACCEPTED.status.run.id, 1)
FIRST = Point(scenario="chat", concurrency=1, repeat=1)
UNREACHABLE = Failure(reason="Unreachable", message="It does not answer.")


def running(manifest, role, **status):
    well = {
        "phase": "Running",
        "podIP": "fd00::1",
        "conditions": [{"type": "Ready", "status": "True"}],
        "containerStatuses": [{"name": role, "state": {"running": {}}}],
    }
    metadata, spec = manifest["metadata"] | {"uid": role}, manifest["spec"] | {"nodeName": "node"}
    return {"kind": "Pod", "metadata": metadata, "spec": spec, "status": well | status}


JOB = loadgen_job(FAMILY, resolve(SPEC), NEW.image, 60)


def engine(**status):
    return running(engine_pod(FAMILY, resolve(SPEC), NEW.image, 60), "engine", **status)


def loadgen(**status):
    return running(JOB["spec"]["template"], "loadgen", **status)


def exited(name, code):
    return [{"name": name, "state": {"terminated": {"exitCode": code, "message": "key=hunter2"}}}]


def healthy(**changes):
    seen = replace(
        ACCEPTED,
        plan=RunPlan(benchmark="first", spec=resolve(SPEC), token="token"),
        job=JOB,
        children=[JOB, engine()],
        loadgen_pods=[loadgen()],
        engine_pod=engine(),
        loadgen=LoadgenState(ready=True, bound=True),
        gpu_products={"node": "NVIDIA-A30"},
    )
    return replace(seen, **{"status": decide(seen).status} | changes)


def test_the_run_is_written_before_anything_is_made():
    assert (decide(NEW).actions, decide(NEW).status.phase) == ([], "Pending")
    assert [action.manifest["kind"] for action in decide(ACCEPTED).actions] == ["ConfigMap"]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (LoadgenState(busy=True), []),
        (None, []),
        (LoadgenState(ready=True), [Bind]),
        (LoadgenState(ready=True, busy=True), []),
        (LoadgenState(ready=True, bound=True), [Start]),
        (LoadgenState(ready=True, bound=True, busy=True, point=FIRST), []),
        (LoadgenState(ready=True, bound=True, point=FIRST, measured=True), [Commit]),
    ],
)
def test_each_state_of_the_load_generator_has_one_next_step(state, expected):
    seen = healthy(loadgen=state)
    decision = decide(seen)
    assert [type(action) for action in decision.actions] == expected
    assert decide(replace(seen, status=decision.status)) == decision


IDLE = LoadgenState(ready=True, bound=True)
ARMING = IDLE.replace(point=FIRST, busy=True)
ARMED = ARMING.replace(armed=True)
SENDING = ARMED.replace(signalled=True)
DONE = SENDING.replace(busy=False, measured=True)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([IDLE, LoadgenState(ready=True)], [Bind]),
        ([ARMED, IDLE], [Start]),  # the operator died between two calls
        ([ARMED, ARMING], []),
        ([ARMED, ARMED], [Release]),
        ([DONE, ARMED], [Release]),
        ([DONE, SENDING], []),
        ([DONE, DONE], [Commit]),
    ],
)
def test_pods_move_on_together(states, expected):
    assert [type(action) for action in decide(healthy(loadgen=combined(states))).actions] == expected


def test_a_crashed_loadgen_pod_is_the_cause_when_the_job_removes_its_sibling():
    seen = healthy(loadgen_pods=[loadgen(phase="Failed", containerStatuses=exited("loadgen", 1))], loadgen=None)
    run = seen.status.run.replace(loadgen_pod_uids=["loadgen", "sibling"])
    assert decide(replace(seen, status=seen.status.replace(run=run))).status.failure.reason == "LoadgenFailed"


def test_a_refused_commit_is_tried_again_for_a_while_however_old_the_run():
    seen = healthy(loadgen=DONE, refusal="exceeded quota", now=NOW + timedelta(hours=3))
    assert (decide(seen).status.phase, decide(seen).actions) == ("Running", [Commit(FIRST, 1)])
    assert decide(replace(seen, refused_s=301)).status.failure.reason == "StoreRefused"


def test_a_failure_to_read_the_spec_ends_with_its_cause():
    halted = decide(healthy(spec=None, problem=Failure(reason="InvalidSpec", message="spec.x: unknown field"))).status
    assert halted.failure.reason == "InvalidSpec"
    assert decide(healthy(status=halted)).status.failure is None


@pytest.mark.parametrize(("ready", "expected"), [(False, []), (True, [Create])])
def test_no_gpu_is_claimed_until_the_load_generator_is_ready(ready, expected):
    seen = healthy(status=ACCEPTED.status, engine_pod=None, loadgen=LoadgenState(ready=ready))
    assert [type(action) for action in decide(seen).actions] == expected


def test_the_load_generator_is_bound_to_the_engines_own_address():
    (bind,) = decide(healthy(loadgen=LoadgenState(ready=True), exporter_pod={"status": {"podIP": "192.0.2.9"}})).actions
    assert (bind.target.url, bind.target.exporter.url) == ("http://[fd00::1]:8000", "http://192.0.2.9:9400/metrics")


EVICTION = [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": "preempted"}]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"engine_pod": None}, "PodLost"),
        ({"engine_pod": engine(conditions=EVICTION, containerStatuses=exited("engine", 0))}, "PreemptionByScheduler"),
        ({"engine_pod": engine(phase="Failed", reason="Evicted", containerStatuses=exited("engine", 137))}, "Evicted"),
        ({"loadgen_pods": [loadgen(phase="Succeeded", containerStatuses=exited("loadgen", 0))]}, "PodLost"),
        ({"loadgen": None, "loadgen_silent_s": 121}, "LoadgenSilent"),
        ({"loadgen": LoadgenState(ready=True, bound=True, failure=UNREACHABLE)}, "Unreachable"),
    ],
)
def test_a_disruption_frees_the_pods_and_starts_another_attempt(changes, reason):
    decision = decide(healthy(**changes))
    assert (decision.status.run.attempt, decision.status.run.disruptions[0].reason) == (2, reason)
    assert decision.actions == [Delete(JOB), Delete(engine())]


def waiting(reason):
    return [{"name": "engine", "state": {"waiting": {"reason": reason, "message": "no such image"}}}]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"engine_pod": engine(phase="Succeeded", containerStatuses=exited("engine", 0))}, "EngineCrashed"),
        (
            {"engine_pod": engine(phase="Failed", containerStatuses=[], initContainerStatuses=exited("fetch", 1))},
            "EngineCrashed",
        ),
        (
            {
                "engine_pod": engine(containerStatuses=exited("engine", 1)),
                "loadgen": LoadgenState(bound=True, failure=UNREACHABLE),
            },
            "EngineCrashed",
        ),
        ({"engine_pod": engine(containerStatuses=waiting("InvalidImageName"))}, "InvalidImageName"),
        ({"loadgen": LoadgenState(ready=True, failure=UNREACHABLE)}, "Unreachable"),
        ({"now": NOW + timedelta(hours=6)}, "Timeout"),
        (
            {
                "now": NOW + timedelta(hours=3),
                "loadgen": LoadgenState(ready=True),
                "engine_pod": engine(containerStatuses=waiting("ImagePullBackOff")),
            },
            "PendingTimeout",
        ),
    ],
)
def test_a_failure_frees_the_pods_and_is_not_tried_again(changes, reason):
    seen = healthy(**changes)
    decision = decide(seen)
    assert (decision.status.failure.reason, decision.status.run.attempt) == (reason, 1)
    assert decision.actions == [Delete(JOB), Delete(engine())]
    assert events(seen.status, decision.status)[-1][:2] == ("Warning", reason)
    assert decide(replace(seen, status=decision.status, children=[])).actions == []


def test_a_long_run_is_not_pending():
    assert decide(healthy(now=NOW + timedelta(hours=3))).status.phase == "Running"


def test_the_log_of_a_pod_with_a_secret_is_left_out():
    crashed = engine(containerStatuses=exited("engine", 1))
    assert decide(healthy(engine_pod=crashed)).status.failure.log_tail == "key=hunter2"
    crashed["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "keys"}}]
    assert "hunter2" not in decide(healthy(engine_pod=crashed)).status.model_dump_json()


def test_a_run_keeps_the_defaults_that_it_started_with():
    started_with = resolve(parse_spec(simulated(gpu={"model": "A30"}, repeats=5)))
    assert decide(healthy(plan=RunPlan(benchmark="first", spec=started_with, token=""))).status.progress == "0/10"


def test_an_unreadable_spec_frees_the_pods_and_keeps_what_was_measured():
    before = decide(healthy(measurements=[measurement([reply()])])).status
    stored = {"kind": "ConfigMap", "metadata": FAMILY.metadata("measurement", 1)}
    problem = Failure(reason="InvalidSpec", message="spec.x: unknown field")
    decision = decide(healthy(status=before, spec=None, problem=problem, children=[JOB, stored]))
    assert (decision.actions, decision.status.results, decision.status.phase) == (
        [Delete(JOB)],
        before.results,
        "Failed",
    )
