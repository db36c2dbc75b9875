"""What Helm renders, the alert rules through promtool, and a release's life on a real API server."""

import json
import shutil
import subprocess

import pytest
import yaml

from inferbench_core.deployment import rollouts
from inferbench_core.spec.endpoint_spec import RESOURCE_GROUPS
from support.specs import simulated
from support.system import CACHE, ROOT, eventually

CHART = ROOT / "charts/inferbench"
TEMPLATE = (CACHE / "kubernetes/bin/helm", "template", "bench", CHART, "--namespace=ops", "--set=crds.install=false")
PARTS = ("podMonitor", "serviceMonitor", "prometheusRule", "dashboards.sidecar", "dashboards.grafanaOperator")
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in (ROOT / "dashboards").glob("*.json")}

OWNER = {"namespace": "team", "benchmark": "test"}
SELECTOR = 'namespace="team", benchmark="test"'
DESCRIBE = "kubectl describe ibench --namespace team test"
DONE = f'inferbench_benchmark_measurements_done{{{SELECTOR}, run="r1"}}'
RUNNING = f'inferbench_benchmark_phase{{{SELECTOR}, phase="Running"}}'
FAILURE = f'inferbench_benchmark_failure_info{{{SELECTOR}, reason="OutOfMemory"}}'
CONDITION = f'inferbench_benchmark_condition{{{SELECTOR}, condition="%s", status="%s"}}'
FAILED = ({"reason": "OutOfMemory"}, "team/test failed: OutOfMemory.", "For the cause and the remedy")
MISSED = ({}, "team/test has a scenario in which no point meets the SLO.", "For the results")
STUCK = ({"run": "r1", "measurements": "2"}, "team/test has made no measurement for 1h.", "For what it waits for")

# The alert, series with a value a minute, and what fires after 90 minutes.
ALERTS = {
    "failed": ("Failed", {FAILURE: "1x90"}, FAILED),
    "failed, and run again": ("Failed", {FAILURE: "1x88 stale", RUNNING: "0x88 1 1"}, None),
    "missed": ("SLOMissed", {CONDITION % ("SLOMet", "False"): "1x90"}, MISSED),
    "met": ("SLOMissed", {CONDITION % ("SLOMet", "True"): "1x90", CONDITION % ("Valid", "False"): "1x90"}, None),
    "not yet judged": ("SLOMissed", {CONDITION % ("SLOMet", "Unknown"): "1x90"}, None),
    "stuck": ("Stuck", {DONE: "1x20 2x70", RUNNING: "1x90"}, STUCK),
    "slow": ("Stuck", {DONE: "1x45 2x45", RUNNING: "1x90"}, None),
    "finished": ("Stuck", {DONE: "2x90", RUNNING: "0x90", RUNNING.replace("Running", "Succeeded"): "1x90"}, None),
    "run again": ("Stuck", {DONE: "0x45 stale", DONE.replace("r1", "r2"): "_x46 0x45", RUNNING: "1x90"}, None),
}


def run(*command, **options):
    done = subprocess.run(command, text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def render(*settings):
    """The objects, by kind."""
    flags = [f"--set={each}" for each in settings]
    found = {}
    for each in filter(None, yaml.safe_load_all(run(*TEMPLATE, *flags))):
        found.setdefault(each["kind"], []).append(each)
    return found


def rule_test(alert, series, firing):
    expected = []
    if firing:
        labels, summary, description = firing
        annotations = {"summary": summary, "description": f"{description}: {DESCRIBE}"}
        expected.append({"exp_labels": OWNER | labels | {"severity": "warning"}, "exp_annotations": annotations})
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "alert_rule_test": [{"eval_time": "90m", "alertname": f"InferenceBenchmark{alert}", "exp_alerts": expected}],
    }
    return {"rule_files": ["rules.yaml"], "tests": [test]}


@pytest.fixture(scope="module")
def everything():
    return render(*(f"{part}.enabled=true" for part in PARTS))


def test_monitoring_is_off_by_default():
    assert set(render()) == {"ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Deployment"}


def test_the_service_monitor_leads_to_the_operators_port(everything):
    (monitor,), (service,), (deployment,) = (everything[kind] for kind in ("ServiceMonitor", "Service", "Deployment"))
    (endpoint,), (port,), pod = monitor["spec"]["endpoints"], service["spec"]["ports"], deployment["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert (endpoint["port"], endpoint["honorLabels"]) == (port["name"], True)
    assert container["ports"] == [{"name": port["targetPort"], "containerPort": 8082}]
    assert "--metrics-port=8082" in container["args"]
    assert pod["metadata"]["annotations"] == {"prometheus.io/scrape": "true", "prometheus.io/port": "8082"}


@pytest.mark.parametrize(
    ("setting", "flags"), [("metrics.maxScrapeMiB=64", ["--max-scrape-mib=64"]), ("metrics=null", [])]
)
def test_the_operator_is_told_the_size_of_a_scrape(setting, flags):
    (container,) = render(setting)["Deployment"][0]["spec"]["template"]["spec"]["containers"]
    assert [flag for flag in container["args"] if "scrape" in flag] == flags


def test_the_pod_monitor_finds_load_generators_everywhere(everything):
    assert everything["PodMonitor"][0]["spec"] == {
        "namespaceSelector": {"any": True},
        "selector": {"matchLabels": {"inferbench.dev/role": "loadgen"}},
        "podMetricsEndpoints": [{"port": "metrics", "interval": "5s", "honorLabels": True}],
    }


@pytest.mark.parametrize("kind", ["PodMonitor", "ServiceMonitor", "PrometheusRule"])
def test_extra_labels_are_added_as_text(kind):
    part = kind[0].lower() + kind[1:]
    (found,) = render(f"{part}.enabled=true", f"{part}.labels.release=prom", f"{part}.labels.scrape=true")[kind]
    expected = {"release": "prom", "scrape": "true", "app.kubernetes.io/name": "inferbench"}
    assert expected.items() <= found["metadata"]["labels"].items()


def test_the_dashboards_arrive_unchanged(everything):
    files = {name: json.loads(text) for each in everything["ConfigMap"] for name, text in each["data"].items()}
    assert files == {f"inferbench-{name}.json": dashboard for name, dashboard in DASHBOARDS.items()}
    objects = {each["metadata"]["name"]: json.loads(each["spec"]["json"]) for each in everything["GrafanaDashboard"]}
    assert objects == {f"bench-{name}": dashboard for name, dashboard in DASHBOARDS.items()}


def test_the_sidecars_names_can_be_chosen():
    settings = ("enabled=true", "namespace=grafana", "label=board", "labelValue=2", "folderAnnotation=in", "folder=LLM")
    metadata = render(*(f"dashboards.sidecar.{each}" for each in settings))["ConfigMap"][0]["metadata"]
    assert metadata["labels"]["board"] == "2"
    assert (metadata["namespace"], metadata["annotations"]) == ("grafana", {"in": "LLM"})


def test_a_grafana_can_be_chosen():
    settings = ("enabled=true", "instanceSelector.matchLabels.team=ml")
    found = render(*(f"dashboards.grafanaOperator.{each}" for each in settings))
    assert found["GrafanaDashboard"][0]["spec"]["instanceSelector"] == {"matchLabels": {"team": "ml"}}
    assert "ConfigMap" not in found


@pytest.mark.parametrize("case", ALERTS)
def test_an_alert_fires_only_when_it_should(everything, tmp_path, case):
    (tmp_path / "rules.yaml").write_text(yaml.dump(everything["PrometheusRule"][0]["spec"]))
    (tmp_path / "test.yaml").write_text(yaml.dump(rule_test(*ALERTS[case])))
    run("promtool", "check", "rules", "--lint-fatal", "rules.yaml", cwd=tmp_path)
    run("promtool", "test", "rules", "test.yaml", cwd=tmp_path)


def test_the_pod_monitor_keeps_to_the_watched_namespaces():
    (monitor,) = render("podMonitor.enabled=true", "watchNamespaces={a,b}")["PodMonitor"]
    assert monitor["spec"]["namespaceSelector"] == {"matchNames": ["a", "b"]}


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("watchNamespace=a", "watchNamespace"),
        ("watchNamespaces=a", "watchNamespaces"),
        ("watchNamespaces={team-*}", "watchNamespaces"),
        ("rbac.readKinds={Secret}", "readKinds"),
        ("image.pullPolicy=always", "pullPolicy"),
        ("resources.limit.cpu=1", "limit"),
        ("dashboards.sidecar.enable=true", "enable"),
        ("podMonitor.interval=5", "interval"),
        ("metrics.maxScrapeMiB=0", "maxScrapeMiB"),
        ("metrics.maxScrapeMiB=50Mi", "maxScrapeMiB"),
        ("networkPolicy.scrapers[0].podSelector.app=prometheus", "app"),
        ("networkPolicy.enabled=true", "networkPolicy.namespaces"),
    ],
)
def test_a_mistaken_value_is_refused_by_name(setting, named):
    done = subprocess.run([*TEMPLATE, f"--set={setting}"], text=True, capture_output=True)
    assert (done.returncode, named in done.stderr) == (1, True), done.stderr


DEFAULT_EXPORTER_NAMESPACES = [
    "gpu-operator",
    "nvidia-gpu-operator",
    "gke-managed-system",
    "kube-amd-gpu",
    "openshift-amd-gpu",
]


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ((), [f"--exporter-namespace={name}" for name in DEFAULT_EXPORTER_NAMESPACES]),
        (("watchNamespaces=null", "exporterNamespaces={gpus}", "image.tag=7"), ["--exporter-namespace=gpus"]),
        (("watchNamespaces={a,b}", "global.team=ml"), ["--namespace=a", "--namespace=b"]),
    ],
)
def test_the_operator_is_told_its_namespaces(settings, flags):
    (container,) = render(*settings)["Deployment"][0]["spec"]["template"]["spec"]["containers"]
    assert [flag for flag in container["args"] if "namespace" in flag] == flags


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ((), ["Deployment"]),
        (("rbac.readKinds=null",), []),
        ((f"rbac.readKinds={{{','.join(RESOURCE_GROUPS)}}}",), list(RESOURCE_GROUPS)),
    ],
)
def test_the_operator_may_only_get_the_kinds_that_are_named(settings, kinds):
    rules = [rule for role in render(*settings)["ClusterRole"] for rule in role["rules"]]
    assert [rule for rule in rules if rule["apiGroups"][0] in RESOURCE_GROUPS.values()] == [
        {"apiGroups": [RESOURCE_GROUPS[kind]], "resources": [rollouts.KINDS[kind].plural], "verbs": ["get"]}
        for kind in kinds
    ]


def test_one_namespace_needs_nothing_outside_it():
    found = render("watchNamespaces={ops}", "rbac.readNodes=false", "rbac.userRoles=false")
    assert {each["metadata"].get("namespace") for objects in found.values() for each in objects} == {"ops"}


@pytest.mark.parametrize("scrapers", [[], [{"podSelector": {"matchLabels": {"app": "prometheus"}}}]])
def test_each_network_policy_names_who_may_connect(scrapers):
    settings = ["networkPolicy.scrapers[0].podSelector.matchLabels.app=prometheus"] * len(scrapers)
    found = render("networkPolicy.enabled=true", "networkPolicy.namespaces={team}", *settings)
    policies = {
        (each["metadata"]["namespace"], each["metadata"]["name"]): each["spec"] for each in found["NetworkPolicy"]
    }
    operator = found["Deployment"][0]["spec"]["selector"]
    in_ops = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ops"}}}
    loadgen, engine = ({"matchLabels": {"inferbench.dev/role": role}} for role in ("loadgen", "engine"))
    assert {place: (spec["podSelector"], spec.get("ingress", [])) for place, spec in policies.items()} == {
        ("ops", "bench"): (operator, [{"from": scrapers, "ports": [{"port": 8082}]}] if scrapers else []),
        ("team", "bench.ops-loadgen"): (
            loadgen,
            [{"from": [in_ops | {"podSelector": operator}, *scrapers], "ports": [{"port": 8080}]}],
        ),
        ("team", "bench.ops-engine"): (engine, [{"from": [{"podSelector": loadgen}, {"podSelector": engine}]}]),
    }


def may(cluster, user, verb, resource, namespace=""):
    path, _, group = resource.partition(".")
    name, _, subresource = path.partition("/")
    asked = {"verb": verb, "group": group, "resource": name, "subresource": subresource, "namespace": namespace}
    review = {"spec": {"user": user, "resourceAttributes": asked}}
    answer = cluster.http.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", json=review)
    return answer.raise_for_status().json()["status"]["allowed"]


@pytest.mark.parametrize(("role", "verbs"), [("view", ["list"]), ("edit", ["list", "create", "patch", "delete"])])
def test_the_user_roles_join_the_built_in_ones_and_write_no_status(cluster, role, verbs):
    built_in, own = (
        cluster.http.get(f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{name}").json()
        for name in (role, f"inferbench-{role}")
    )
    (selector,) = built_in["aggregationRule"]["clusterRoleSelectors"]
    assert selector["matchLabels"].items() <= own["metadata"]["labels"].items()

    team = cluster.restricted_namespace()
    team.kubectl("create", "rolebinding", "user", f"--clusterrole=inferbench-{role}", "--user=user")
    eventually(lambda: may(cluster, "user", "list", "inferencebenchmarks.inferbench.dev", team.name))
    for plural in ("inferencebenchmarks", "inferencebenchmarksuites"):
        asked = ("list", "create", "patch", "delete")
        assert [verb for verb in asked if may(cluster, "user", verb, f"{plural}.inferbench.dev", team.name)] == verbs
        assert not may(cluster, "user", "patch", f"{plural}/status.inferbench.dev", team.name)


def test_a_release_is_narrowed_by_an_upgrade_and_leaves_only_the_results(cluster, tmp_path):
    home, team, gpus = (cluster.restricted_namespace() for _ in range(3))
    release, account = ("life", "--namespace", home.name), f"system:serviceaccount:{home.name}:life"
    older = shutil.copytree(CHART, tmp_path / "older")
    (older / "templates/crd.yaml").write_text(
        (CHART / "templates/crd.yaml").read_text().replace("name: Phase\n", "name: Older\n")
    )

    def rights():
        pods = [may(cluster, account, verb, "pods", each.name) for each in (team, gpus) for verb in ("list", "create")]
        return [*pods, may(cluster, account, "list", "nodes")]

    def forge(user):
        config_map = {"metadata": {"name": "forged", "labels": {"inferbench.dev/run": "abcd1234"}}}
        headers = {"Impersonate-User": user} if user else {}
        return cluster.http.post(team.path("configmaps"), params={"dryRun": "All"}, json=config_map, headers=headers)

    def columns():
        return team.kubectl("get", "ibench").stdout.split()

    cluster.run("helm", "install", *release, older, "--take-ownership")
    team.apply(simulated(suspend=True))
    eventually(lambda: "OLDER" in columns())
    eventually(lambda: rights() == [True] * 5, rights)  # the API server reads roles from a cache

    values = f"watchNamespaces={{{team.name}}},exporterNamespaces={{{gpus.name}}},rbac.readNodes=false"
    cluster.run(
        "helm", "upgrade", *release, CHART, "--set", values + ",networkPolicy.enabled=true,admissionPolicy.enabled=true"
    )
    eventually(lambda: "PHASE" in columns())
    eventually(lambda: rights() == [True, True, True, False, False], rights)
    assert not any(may(cluster, account, verb, "secrets", team.name) for verb in ("get", "list", "watch"))
    assert len(team.kubectl("get", "networkpolicies", "--output=name").stdout.split()) == 2
    eventually(lambda: "only inferbench's operator" in forge(None).text)
    assert forge(account).is_success
    team.kubectl("create", "configmap", "plain")
    assert "only inferbench's" in team.kubectl("label", "configmap/plain", "inferbench.dev/run=a", check=False).stderr

    cluster.run("helm", "uninstall", *release)
    kinds = "deploy,sa,netpol,roles,rolebindings,clusterroles,clusterrolebindings"
    kinds += ",validatingadmissionpolicies,validatingadmissionpolicybindings"
    assert not cluster.kubectl("get", kinds, "--all-namespaces", "-l", "app.kubernetes.io/instance=life").stdout
    assert "test" in columns()
    team.kubectl("delete", "ibench/test")
