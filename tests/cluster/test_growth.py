"""A load generator that a CPU limit starves, with a real kubelet, Job controller and scheduler."""

from support.kube import conditions
from support.specs import scenario, simulated

# The kernel lets the pod run for 15 ms in each 100, which is too little for this rate on any core.
STARVED = {
    "name": "loadgen",
    "resources": {"limits": {"cpu": "150m"}},
    "env": [{"name": "HF_HUB_OFFLINE", "value": "1"}],
}
RATE, SECONDS = 800, 2
PATIENCE_S = 600  # so little CPU also makes each pod slow to start


def test_a_starved_pod_gets_a_second_one_and_its_point_is_measured_again_on_the_same_engine(namespace, set_timeouts):
    set_timeouts(loadgen_growth_s=PATIENCE_S)
    load = scenario(output_tokens=16, rate=[RATE], requests=RATE * SECONDS, request={"timeout": "5m"})
    loadgen = {"maxReplicas": 2, "podTemplate": {"spec": {"containers": [STARVED]}}}
    namespace.apply(simulated(load, args=["--step-ms", "5"], loadgen=loadgen, require=[]))
    first = namespace.until(lambda status: "enginePodUid" in status["run"], patience_s=PATIENCE_S)["run"]
    status = namespace.until(lambda status: conditions(status)["Finished"] == "True", patience_s=PATIENCE_S)

    run, (result,) = status["run"], status["results"]
    assert (status["phase"], run["attempt"], run["enginePodUid"]) == ("Succeeded", 1, first["enginePodUid"]), status
    assert (run["growth"]["pods"], run["growth"]["retries"], len(run["loadgenPodUids"])) == (2, 1, 2), status
    assert sum(result["requests"][kind] for kind in ("succeeded", "failed")) == RATE * SECONDS
    assert len(namespace.children("configmaps", "measurement")) == 1
    grew = [each["message"] for each in namespace.events() if each["reason"] == "LoadgenGrew"]
    assert grew == [run["growth"]["message"]] and "from 1 to 2 pods" in grew[0]
    # Whether two such pods are enough depends on the machine. If they are not, the limit must be named.
    for warning in result.get("warnings", []):
        assert warning["reason"] != "ClientSaturated" or "loadgen.maxReplicas" in warning["message"]
    namespace.until_no_pods()
