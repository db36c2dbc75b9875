"""States that are hard to bring about in a cluster, as snapshots."""

from dataclasses import replace
from datetime import timedelta

import pytest

from inferbench_core.failures.engine_log import redact_log
from inferbench_core.measurement.protocol import EndSignal, LoadgenState, RunPlan, Span, combine_states
from inferbench_core.planning.points import resolve
from inferbench_core.spec.validation import parse_spec
from inferbench_core.status.benchmark_status import Failure
from inferbench_operator.benchmark.decide import decide
from inferbench_operator.benchmark.snapshot import Bind, Commit, Create, Delete, End, Release, Start
from inferbench_operator.runtime.events import benchmark_events
from support.pipeline import NOW, measurement, reply
from support.snapshots import (
    ACCEPTED,
    ARMED,
    ARMING,
    DONE,
    FIRST,
    IDENTITY,
    IDLE,
    JOB,
    NEW,
    SENDING,
    SPEC,
    UNREACHABLE,
    after,
    deployed,
    engine,
    exited,
    healthy,
    loadgen,
    starting,
)
from support.specs import reaching, simulated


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


SENT = SENDING.replace(sent=True)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([IDLE, LoadgenState(ready=True)], [Bind]),
        ([ARMED, IDLE], [Start]),  # the operator died between two calls
        ([ARMED, ARMING], []),
        ([ARMED, ARMED], [Release]),
        ([DONE, ARMED], [Release]),
        ([SENT, SENDING], []),
        ([SENT, SENT], [End]),
        ([DONE.replace(sent=True, ended=True), SENT], [End]),  # the operator died between two calls
        ([SENT.replace(ended=True)] * 2, []),
        ([DONE.replace(sent=True, ended=True)] * 2, [Commit]),
        ([DONE, SENDING], []),  # pods of an earlier release never say that they have sent their share
        ([DONE, DONE], [Commit]),
    ],
)
def test_pods_move_on_together(states, expected):
    assert [type(action) for action in decide(healthy(loadgen=combine_states(states))).actions] == expected


@pytest.mark.parametrize("state", [ARMED, SENT])
def test_pods_finish_their_point_although_an_earlier_one_must_be_measured_again(state):
    later = FIRST.replace(concurrency=2)
    expected = End(EndSignal(point=later)) if state.sent else Release(later)
    assert decide(healthy(loadgen=combine_states([state.replace(point=later)] * 2))).actions == [expected]


def test_the_pods_are_told_the_measured_period_of_all_that_had_requests():
    spans = [None, Span(start_us=20, end_us=900), Span(start_us=10, end_us=500)]
    seen = healthy(loadgen=combine_states([SENT.replace(span=span) for span in spans]))
    assert decide(seen).actions == [End(EndSignal(point=FIRST, span=Span(start_us=10, end_us=900)))]


def test_a_crashed_loadgen_pod_is_the_cause_when_the_job_removes_its_sibling():
    seen = healthy(loadgen_pods=[loadgen(phase="Failed", containerStatuses=exited("loadgen", 1))], loadgen=None)
    run = seen.status.run.replace(loadgen_pod_uids=["loadgen", "sibling"])
    assert decide(replace(seen, status=seen.status.replace(run=run))).status.failure.reason == "LoadgenFailed"


def test_a_refused_commit_is_tried_again_for_a_while_however_old_the_run():
    seen = healthy(loadgen=DONE, refusal="exceeded quota", now=NOW + timedelta(hours=3))
    assert (decide(seen).status.phase, decide(seen).actions) == ("Running", [Commit(FIRST, 1)])
    assert decide(replace(seen, refused_s=301)).status.failure.reason == "StoreRefused"


def test_a_point_whose_measurement_was_deleted_is_stored_again_under_a_free_name():
    second = {"kind": "ConfigMap", "metadata": IDENTITY.metadata("measurement", 2)}
    seen = healthy(loadgen=DONE, children=[second], measurements=[measurement([reply()], concurrency=2)])
    assert decide(seen).actions == [Commit(FIRST, 3)]


def test_a_failure_to_read_the_spec_ends_with_its_cause():
    halted = decide(healthy(spec=None, problem=Failure(reason="InvalidSpec", message="spec.x: unknown field"))).status
    assert halted.failure.reason == "InvalidSpec"
    assert decide(healthy(status=halted)).status.failure is None


@pytest.mark.parametrize(("ready", "expected"), [(False, []), (True, [Create])])
def test_no_gpu_is_claimed_until_the_load_generator_is_ready(ready, expected):
    seen = healthy(status=ACCEPTED.status, deployment=deployed(), loadgen=LoadgenState(ready=ready))
    assert [type(action) for action in decide(seen).actions] == expected


def exporter(number, *ports):
    containers = [{"ports": [{"containerPort": port} for port in ports]}]
    return {"spec": {"containers": containers}, "status": {"podIP": f"192.0.2.{number}"}}


def test_the_load_generator_is_bound_to_the_engines_own_address_and_its_nodes_exporter():
    found = {"node": ("dcgm", exporter(9)), "other": ("dcgm", exporter(1))}
    (bind,) = decide(healthy(loadgen=LoadgenState(ready=True), exporters_by_node=found)).actions
    assert bind.target.url == "http://[fd00::1]:8000"
    assert [(each.url, each.pods) for each in bind.target.exporters] == [
        ("http://192.0.2.9:9400/metrics", [engine()["metadata"]["name"]])
    ]


def test_an_endpoints_pods_are_sampled_on_each_of_their_nodes():
    def server(name, node):
        containers = [{"resources": {"limits": {"amd.com/gpu": "2"}}}]
        return engine() | {"metadata": {"name": name}, "spec": {"nodeName": node, "containers": containers}}

    spec = parse_spec(reaching(podSelector={"app": "llm"}))
    seen = replace(NEW, spec=spec)
    decision = decide(
        healthy(
            spec=spec,
            status=decide(seen).status,
            plan=RunPlan(benchmark="first", spec=resolve(spec), token=""),
            children=[],
            loadgen=LoadgenState(ready=True),
            deployment=deployed(server("a", "one"), server("b", "two"), server("c", "one"), spec=spec),
            exporters_by_node={"one": ("amd", exporter(1)), "two": ("amd", exporter(2, 5555))},
        )
    )
    assert [(each.url, each.pods) for each in decision.actions[0].target.exporters] == [
        ("http://192.0.2.1:5000/metrics", ["a", "c"]),
        ("http://192.0.2.2:5555/metrics", ["b"]),
    ]
    assert (decision.status.environment.node, decision.status.environment.gpu_count) == ("one, two", 6)
    assert decision.status.environment.server_pods == 3


EVICTION = [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": "preempted"}]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"deployment": deployed()}, "PodLost"),
        (
            {"deployment": deployed(engine(conditions=EVICTION, containerStatuses=exited("engine", 0)))},
            "PreemptionByScheduler",
        ),
        (
            {"deployment": deployed(engine(phase="Failed", reason="Evicted", containerStatuses=exited("engine", 137)))},
            "Evicted",
        ),
        ({"loadgen_pods": [loadgen(phase="Succeeded", containerStatuses=exited("loadgen", 0))]}, "PodLost"),
        ({"loadgen": None, "loadgen_silent_since": NOW - timedelta(seconds=121)}, "LoadgenSilent"),
        ({"loadgen": LoadgenState(ready=True, bound=True, failure=UNREACHABLE)}, "Unreachable"),
    ],
)
def test_a_disruption_frees_the_pods_and_starts_another_attempt(changes, reason):
    decision = decide(healthy(**changes))
    assert (decision.status.run.attempt, decision.status.run.disruptions[0].reason) == (2, reason)
    assert decision.actions == [Delete(JOB), Delete(engine())]


def stuck(reason, message="no such image"):
    state = {"waiting": {"reason": reason, "message": message}}
    return starting(engine(phase="Pending", conditions=[], containerStatuses=[{"name": "engine", "state": state}]))


def unscheduled(message, **pod_spec):
    why = {"type": "PodScheduled", "status": "False", "message": message}
    pod = engine(phase="Pending", conditions=[why], containerStatuses=[])
    return starting(pod | {"spec": pod["spec"] | {"nodeName": None, **pod_spec}})


LOADING = starting(engine(conditions=[]))
QUOTA = "pods is forbidden: exceeded quota: q, requested: {0}={1}, used: {0}={2}, limited: {0}={3}"
THROTTLED = stuck("ErrImagePull", "failed to pull: 429 Too Many Requests")
NO_SECRET = stuck("CreateContainerConfigError", 'secret "hf" not found')
NO_CLAIM = unscheduled('0/3 nodes are available: persistentvolumeclaim "w" not found.')
GAVE_UP = {"engine_log": redact_log(["CUDA out of memory.", "RuntimeError: Engine core initialization failed."])}


def test_a_misspelt_claim_is_named_in_plain_words():
    seen = healthy(**unscheduled('0/3 nodes are available: persistentvolumeclaim "w" not found. not found'))
    failure = decide(replace(seen, **after(seconds=10))).status.failure
    assert (
        failure.message == """The engine's pod needs a PersistentVolumeClaim named "w", and the namespace has none."""
    )


def test_a_hung_engine_fails_the_run_with_the_end_of_its_log():
    hung = LoadgenState(ready=True, bound=True, failure=UNREACHABLE.replace(reason="EngineHung"))
    status = decide(healthy(loadgen=hung, engine_log=redact_log(["waiting for rank 1"]))).status
    assert (status.failure.reason, status.failure.log_tail, status.run.attempt) == (
        "EngineHung",
        "waiting for rank 1",
        1,
    )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"deployment": deployed(engine(phase="Succeeded", containerStatuses=exited("engine", 0)))}, "EngineCrashed"),
        (
            {
                "deployment": deployed(
                    engine(phase="Failed", containerStatuses=[], initContainerStatuses=exited("fetch", 1))
                )
            },
            "EngineCrashed",
        ),
        (
            {
                "deployment": deployed(engine(containerStatuses=exited("engine", 1))),
                "loadgen": LoadgenState(bound=True, failure=UNREACHABLE),
            },
            "EngineCrashed",
        ),
        (stuck("InvalidImageName"), "InvalidImageName"),
        (stuck("ErrImagePull", "failed to resolve reference: not found"), "ImagePullFailed"),
        (stuck("ImagePullBackOff", 'Back-off pulling image "a": ErrImagePull: 401 Unauthorized'), "ImagePullFailed"),
        (THROTTLED | after(minutes=21), "ImagePullFailed"),
        (NO_SECRET | after(seconds=10), "SecretMissing"),
        (stuck("CreateContainerConfigError", "couldn't find key a in Secret b/c") | after(hours=1), "SecretMissing"),
        (stuck("CreateContainerConfigError", 'configmap "a" not found') | after(hours=1), "ConfigMapMissing"),
        (stuck("CreateContainerConfigError", "has runAsNonRoot and image") | after(hours=1), "PodSecurityViolation"),
        (NO_CLAIM | after(seconds=10), "ClaimMissing"),
        (LOADING | after(minutes=21), "StartupTimeout"),
        (LOADING | GAVE_UP, "OutOfMemory"),
        (GAVE_UP | {"loadgen": LoadgenState(ready=True, bound=True, failure=UNREACHABLE)}, "OutOfMemory"),
        ({"refusal": QUOTA.format("requests.nvidia.com/gpu", 8, 2, 4)}, "QuotaExceeded"),
        ({"refusal": QUOTA.format("limits.memory", "4Gi", 0, "1Gi")}, "QuotaExceeded"),
        ({"refusal": 'violates PodSecurity "restricted:latest"'}, "PodSecurityViolation"),
        ({"loadgen": LoadgenState(ready=True, failure=UNREACHABLE)}, "Unreachable"),
        ({"now": NOW + timedelta(hours=6)}, "Timeout"),
        (unscheduled("Insufficient nvidia.com/gpu") | after(hours=3), "PendingTimeout"),
    ],
)
def test_a_failure_frees_the_pods_and_is_not_tried_again(changes, reason):
    seen = healthy(**changes)
    decision = decide(seen)
    assert (decision.status.failure.reason, decision.status.run.attempt) == (reason, 1)
    assert decision.actions == [Delete(JOB), Delete(engine())]
    assert benchmark_events(seen.status, decision.status)[-1][:2] == ("Warning", reason)
    assert decide(replace(seen, status=decision.status, children=[])).actions == []


@pytest.mark.parametrize(
    ("changes", "phase", "reason"),
    [
        (THROTTLED | after(minutes=19), "Starting", "ErrImagePull"),
        (stuck("ImagePullBackOff", 'Back-off pulling image "a"'), "Starting", "ImagePullBackOff"),
        (NO_SECRET | after(seconds=9), "Starting", "CreateContainerConfigError"),
        (NO_CLAIM | after(seconds=9), "Pending", "Unschedulable"),
        (LOADING | after(minutes=19), "Starting", "LoadingModel"),
        (unscheduled("", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]) | after(hours=1), "Pending", "Queued"),
        (starting() | {"status": ACCEPTED.status, "refusal": QUOTA.format("pods", 1, 4, 4)}, "Pending", "Refused"),
    ],
)
def test_what_may_pass_is_waited_for(changes, phase, reason):
    status = decide(healthy(**changes)).status
    assert (status.phase, status.condition("Ready").reason) == (phase, reason)


def test_the_start_is_timed_from_scheduling_and_its_limit_can_be_raised_meanwhile():
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": after(hours=3)["now"].isoformat()}
    seen = healthy(**starting(engine(conditions=[scheduled])))
    assert decide(replace(seen, **after(hours=3, minutes=19))).status.phase == "Starting"
    longer = SPEC.replace(engine=SPEC.engine.replace(startup_timeout="1h"))
    status = decide(replace(seen, spec=longer, **after(hours=3, minutes=59))).status
    assert (status.phase, status.run.id) == ("Starting", seen.status.run.id)


def test_a_long_run_is_not_pending():
    assert decide(healthy(now=NOW + timedelta(hours=3))).status.phase == "Running"


def test_the_log_of_a_pod_with_a_secret_is_left_out():
    crashed = engine(containerStatuses=exited("engine", 1))
    assert decide(healthy(deployment=deployed(crashed))).status.failure.log_tail == "key=hunter2"
    crashed["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "keys"}}]
    assert "hunter2" not in decide(healthy(deployment=deployed(crashed))).status.model_dump_json()


def test_what_really_ran_is_recorded_and_kept_once_the_load_starts():
    state = {"running": {"startedAt": NOW.isoformat()}}
    pod = engine(
        conditions=[{"type": "Ready", "status": "True", "lastTransitionTime": after(seconds=83)["now"].isoformat()}],
        containerStatuses=[{"name": "engine", "state": state, "imageID": "a.example/b@sha256:" + "c" * 64}],
    )
    labels = {"nvidia.com/gpu.product": "NVIDIA-A30-SHARED", "nvidia.com/cuda.driver-version.full": "580.65.06"}
    log = redact_log(["Initializing a V1 LLM engine (v0.31.0) enforce_eager=True", "GPU KV cache size: 245,728 tokens"])
    status = decide(healthy(**starting(pod), labels_by_node={"node": labels}, engine_log=log)).status
    assert status.to_json()["environment"] == {
        "node": "node",
        "gpuProduct": "NVIDIA-A30-SHARED",
        "gpuCount": 1,
        "gpuSharing": "time-slicing",
        "driverVersion": "580.65.06",
        "image": "inferbench",
        "imageDigest": "sha256:" + "c" * 64,
        "engineVersion": "0.31.0",
        "command": "python -m inferbench_simulator engine --model test-model --host 0.0.0.0 --port 8000 --gpus 1 "
        "--gpu A30-24GB",
        "cudaGraphs": False,
        "kvCacheTokens": 245_728,
        "startupSeconds": 83,
        "simulated": True,
    }
    assert [warning.reason for warning in status.warnings] == ["SharedGpu", "CudaGraphsOff"]
    assert (
        decide(healthy(status=status, deployment=deployed(pod), labels_by_node={})).status.environment
        == status.environment
    )


def test_a_run_keeps_the_defaults_that_it_started_with():
    started_with = resolve(parse_spec(simulated(gpu={"model": "A30"}, repeats=5)))
    assert decide(healthy(plan=RunPlan(benchmark="first", spec=started_with, token=""))).status.progress == "0/10"


def test_an_unreadable_spec_frees_the_pods_and_keeps_what_was_measured():
    before = decide(healthy(measurements=[measurement([reply()])])).status
    stored = {"kind": "ConfigMap", "metadata": IDENTITY.metadata("measurement", 1)}
    problem = Failure(reason="InvalidSpec", message="spec.x: unknown field")
    decision = decide(healthy(status=before, spec=None, problem=problem, children=[JOB, stored]))
    assert (decision.actions, decision.status.results, decision.status.phase) == (
        [Delete(JOB)],
        before.results,
        "Failed",
    )


def test_the_progress_of_a_point_is_a_field_only_during_its_window():
    def at(stage):
        return SENDING.replace(progress=SENDING.progress.replace(stage=stage, share_done=0.57))

    status = decide(healthy(loadgen=at("measuring"))).status
    assert status.message == "Measuring chat at concurrency 1: 50%."
    assert status.to_json()["pointProgress"] == {"scenario": "chat", "percent": 50}
    invalid = {"spec": None, "problem": Failure(reason="InvalidSpec", message="A typo.")}
    for changes in ({"loadgen": at("draining")}, {"deployment": deployed()}, after(hours=6), invalid):
        assert decide(healthy(status=status, **changes)).status.point_progress is None
