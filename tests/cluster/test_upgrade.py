"""The upgrade from 0.1.0, with that release's own chart and image, which `hack/images release` builds."""

import pytest

from inferbench_storage import config_maps, results_folder
from inferbench_storage.folder import folder_at
from support.artifacts import assert_whole
from support.kube import conditions, uids
from support.specs import MODEST_LOADGEN, scenario, simulated
from support.staged_engine import staged
from support.system import CACHE, ROOT, eventually

REQUESTS = 3
SPEC = simulated(
    scenario(concurrency=[1, 2, 3], requests=REQUESTS),
    gpu={"model": "A30"},
    slo={"e2e": "10m"},
    cost={"perGpuHour": 1},
    require=[],
    **MODEST_LOADGEN,
)
# A load generator of 0.1.0 leaves these out of the result.json that it writes. Scoring its measurements gives them.
NEWER_FIGURES = [("throughput", "outputTokensPerSecondPerGpu")]

pytestmark = pytest.mark.skipif(
    not (CACHE / "images/release.inputs").exists(),
    reason="0.1.0 is not built, as this clone lacks commit e28d62b: run git fetch --unshallow and make test-cluster",
)


@pytest.fixture
def namespace(cluster):
    """The CRD of 0.1.0 has no `loadgen.maxReplicas`."""
    return cluster.restricted_namespace()


@pytest.fixture
def upgrade(cluster, operator_namespace):
    """Install 0.1.0 in the operator's place, and give the function that upgrades it as docs/how-to/install.md says."""

    def helm(verb, *arguments):
        cluster.run("helm", verb, "inferbench", *arguments, "--namespace", operator_namespace.name, "--wait")

    def upgrade():
        image = "image.repository=localhost/inferbench"
        helm("upgrade", ROOT / "charts/inferbench", "--reset-then-reuse-values", "--set", image)
        eventually(lambda: len(cluster.http.get(operator_namespace.path("pods")).json()["items"]) == 1)
        upgrades.append("done")

    upgrades = []
    helm("uninstall")
    cluster.kubectl("delete", "-f", ROOT / "crds")
    helm("install", CACHE / "release/charts/inferbench", "--set", "image.repository=localhost/release,image.tag=dev")
    cluster.kubectl("wait", "--for", "condition=Established", "-f", ROOT / "crds")
    yield upgrade
    if not upgrades:  # the other tests need this version
        upgrade()


def log_of(namespace, role, name):
    return namespace.kubectl("logs", namespace.pod(role, name)["metadata"]["name"]).stdout


def until_paused_in_second_point(namespace, name):
    namespace.until(lambda status: status.get("progress") == "1/3", name)
    eventually(lambda: "paused" in log_of(namespace, "engine", name))
    return namespace.status(name), stored(namespace, name)


def stored(namespace, name):
    return uids(namespace.children("configmaps", "measurement", name))


def formats_and_attempts(namespace, name):
    found = [config_maps.read_measurement(each) for each in namespace.children("configmaps", "measurement", name)]
    return [(each.measurement.format_version, each.measurement.attempt) for each in found]


def assert_same_figures(before, after):
    """The new version may add figures and reword warnings."""
    for key in ("requests", "tokens", "seconds", "ttftMs", "tpotMs", "itlMs", "e2eMs", "throughput", "goodput", "cost"):
        assert before[key] == after[key] or before[key].items() <= after[key].items(), key


def test_an_upgrade_measures_nothing_again_and_loses_nothing(upgrade, namespace, s3):
    namespace.create_secret("s3", s3)
    artifacts = {"url": "s3://bucket/upgrade", "envFromSecret": "s3"}
    namespace.apply(SPEC, "finished")
    namespace.apply(staged(SPEC | {"artifacts": artifacts}, pauses_after=REQUESTS), "running")
    namespace.apply(staged(SPEC, falls_back=True, pauses_after=REQUESTS), "evicted")
    suites = namespace.suites
    suites.apply({"template": SPEC, "matrix": [{"name": "seed", "field": "seed", "values": [1]}]})
    finished, suite, cells = namespace.finished("finished"), suites.finished(), suites.cells()
    finished_stored = stored(namespace, "finished")
    running, running_stored = until_paused_in_second_point(namespace, "running")
    evicted, evicted_stored = until_paused_in_second_point(namespace, "evicted")
    assert formats_and_attempts(namespace, "finished") == [(1, 1)] * 3

    upgrade()

    # The old pods finish the point that they were in, and the new operator takes it from them.
    namespace.kubectl("exec", namespace.pod("engine", "running")["metadata"]["name"], "--", "kill", "-HUP", "1")
    namespace.kubectl("delete", "pod", namespace.pod("engine", "evicted")["metadata"]["name"], "--wait=false")
    status = namespace.finished("running")
    assert (status["run"]["id"], formats_and_attempts(namespace, "running")) == (running["run"]["id"], [(1, 1)] * 3)
    assert running_stored.items() < stored(namespace, "running").items()
    assert [each["requests"] for each in status["results"]] == [{"succeeded": REQUESTS, "failed": 0}] * 3
    assert_same_figures(running["results"][0], status["results"][0])
    assert [each["goodput"]["attainment"] for each in status["results"]] == [1] * 3
    folder = folder_at(status["artifacts"]["url"])
    assert_whole(folder, status, NEWER_FIGURES)
    assert folder.read(results_folder.ENGINE_LOG).decode().count("paused") == 2  # one for each client of that point

    # A new attempt does not hide that the first point ran on the CPU, and does not inherit it.
    status = namespace.finished("evicted")
    assert formats_and_attempts(namespace, "evicted") == [(1, 1), (2, 2), (2, 2)]
    assert evicted_stored.items() < stored(namespace, "evicted").items()
    assert_same_figures(evicted["results"][0], status["results"][0])
    warnings = [[each["reason"] for each in result["warnings"]] for result in status["results"]]
    assert ["CpuFallback" in each for each in warnings] == [True, False, False]
    assert conditions(status)["Valid"] == "False"

    assert (namespace.status("finished"), suites.status(), suites.cells()) == (finished, suite, cells)

    # An edit has the new version score the old measurements.
    namespace.apply(SPEC | {"retries": 3}, "finished")
    status = namespace.finished("finished")
    assert (status["run"], stored(namespace, "finished")) == (finished["run"], finished_stored)
    for before, after in zip(finished["results"], status["results"], strict=True):
        assert_same_figures(before, after)
