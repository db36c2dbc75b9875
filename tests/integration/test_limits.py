"""Resources that are too large, invalid or damaged, on a real API server."""

import json

import pytest

from inferbench_core.status import size_limits
from integration.pod_runner import HELD
from support.kube import MERGE, conditions, reason
from support.largest import largest_status, largest_suite_status, padded, with_note, with_note_in_template
from support.specs import scenario, simulated
from support.suites import axis, suite
from support.system import eventually

ENDLESS = simulated(scenario(concurrency=[1], duration="1h", warmup="0s"))
QUICK = simulated(scenario(concurrency=[1], requests=2))
MAX_ANNOTATION_BYTES = 256 << 10


def patch(namespace, change, name="test", part=""):
    path = namespace.path(namespace.plural, name) + part
    return namespace.cluster.http.patch(path, content=json.dumps(change), headers=MERGE)


def test_etcd_holds_the_largest_status_beside_the_largest_spec_and_annotations(namespace, operator):
    benchmark, a_suite = padded(QUICK, with_note), padded(suite(), with_note_in_template)
    with operator.down():
        for own, spec, status in (
            (namespace, benchmark, largest_status(repeated=False)),
            (namespace.suites, a_suite, largest_suite_status()),
        ):
            own.apply(spec)
            held = patch(own, {}).json()["metadata"]["annotations"]
            room = MAX_ANNOTATION_BYTES - sum(map(len, [*held, *held.values(), "more"]))
            patch(own, {"metadata": {"annotations": {"more": "x" * room}}}).raise_for_status()
            fitted = size_limits.trim_status(status).to_json()
            fitted["message"] += "x" * (size_limits.MAX_STATUS_BYTES - size_limits.stored_bytes(fitted))
            stored = patch(own, {"status": fitted}, part="/status").raise_for_status().json()
            assert (stored["status"], "managedFields" in stored["metadata"]) == (fitted, True)
            assert (
                "too large" in patch(own, {"status": {"phase": "Failed", "progress": "x" * 10**5}}, part="/status").text
            )
            own.kubectl("delete", f"{own.plural}/test")


def test_bad_resources_hold_no_pod_and_stall_no_other(namespace):
    suites, seeds = namespace.suites, axis("seed", "seed", 1)
    too_many = simulated(*(scenario(f"s{number}", concurrency=list(range(1, 33))) for number in range(16)))
    namespace.apply(too_many, "invalid")
    suites.apply(suite(seeds, template=too_many), "invalid")
    namespace.apply(ENDLESS, "damaged")
    suites.apply(suite(seeds, template=ENDLESS), "damaged")
    (cell,) = (each["metadata"]["name"] for each in eventually(lambda: suites.cells("damaged")).values())
    for name in ("damaged", cell):
        namespace.pod("engine", name)

    before_all_time = {"status": {"run": {"startedAt": "0000-01-01T00:00:00Z"}}}  # a date to Go, and none to Python
    for own, name in ((suites, "damaged"), (namespace, "damaged"), (namespace, cell)):
        patch(own, before_all_time, name, "/status").raise_for_status()
    namespace.apply(QUICK)
    assert conditions(namespace.finished())["Ready"] == "True"

    for own in (namespace, suites):
        status = own.finished("invalid")
        assert (reason(status), "512 points, and the limit is 256" in status["message"]) == ("InvalidSpec", True)
    status = namespace.finished("damaged")
    assert (reason(status), status["message"].split()[0]) == ("StatusUnreadable", "status.run.startedAt")
    assert [each["reason"] for each in suites.finished("damaged")["cells"]] == ["StatusUnreadable"]
    for name in ("invalid", "damaged", cell):
        namespace.until_no_pods(name)


@pytest.mark.slow
def test_a_status_that_etcd_refuses_all_the_same_leaves_no_pod(namespace, operator):
    namespace.apply(ENDLESS | {"engine": {"type": "simulator", **HELD}})
    namespace.pod("engine")
    eventually(lambda: namespace.status()["run"].get("enginePodUid"))

    # Too large a spec is invalid, and this one leaves no room for the longer status that says so.
    fits, too_large = 1 << 20, 3 << 19
    with operator.down():
        while too_large - fits > 16:
            middle = (fits + too_large) // 2
            is_stored = patch(namespace, {"spec": with_note({}, "x" * middle)}).is_success
            fits, too_large = (middle, too_large) if is_stored else (fits, middle)
    namespace.until_no_pods()
    assert "request is too large" in operator.log.read_text()
