"""`watch`, `list`, `report` and `compare` on a real API server with the operator, and on a real S3 server."""

import asyncio
import csv
import io
import json
import subprocess

import pytest
import yaml

from inferbench_cli import notebook, sources, watching
from inferbench_cli.sources import cluster_inventory
from support.command import INFERBENCH
from support.kube import conditions
from support.specs import scenario, simulated
from support.stored import SPEC, inferbench, reported, store, store_cells
from support.suites import SEEDS, axis, suite
from support.system import free_port

QUICK = scenario(concurrency=[1], requests=2)


@pytest.fixture
def there(namespace):
    return "--kubeconfig", namespace.cluster.kubeconfig, "-n", namespace.name


def listed(*arguments):
    return json.loads(inferbench("list", *arguments, "--format", "json").stdout)["runs"]


async def requests_in_a_notebook(source, **options):
    """Which has an event loop running."""
    return notebook.load(source, **options).requests


def kubeconfig(cluster, path, server=None, token=None, **context):
    """With a context named `other`."""
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["contexts"].append({"name": "other", "context": {"cluster": "test", "user": "test", **context}})
    config["clusters"][0]["cluster"] |= {"server": server} if server else {}
    config["users"][0]["user"] |= {"token": token} if token else {}
    path.write_text(yaml.dump(config))
    return path


def test_a_benchmark_is_watched_reported_and_scored_as_the_operator_would(namespace, there, operator, tmp_path):
    spec = simulated(scenario(concurrency=[1, 2], requests=4), schedule="@yearly")
    namespace.apply(spec)
    done = subprocess.run([INFERBENCH, "watch", "ibench/test", *there], text=True, capture_output=True)
    assert (done.returncode, "SIMULATED" in done.stdout, "\x1b" in done.stderr) == (0, True, False)
    found = reported("inferencebenchmark.inferbench.dev/test", *there)
    assert found["status"] == namespace.status() and "managedFields" not in found["metadata"]

    config = kubeconfig(namespace.cluster, tmp_path / "config", namespace=namespace.name)
    requests = asyncio.run(requests_in_a_notebook("ibench/test", kubeconfig=config, context="other"))
    assert requests.concurrency.tolist() == [1] * 4 + [2] * 4

    first = namespace.status()["run"]["id"]
    assert conditions(namespace.miss_slots())["Ready"] == "True"
    assert inferbench("watch", "ibench/test", *there).exit_code == 0
    assert namespace.status()["run"]["id"] != first and conditions(namespace.status())["Finished"] == "True"

    second = namespace.status()["run"]["id"]
    for arguments in (there, ("ibench/test", *there), ("-A", *there[:2])):
        runs = [each for each in listed(*arguments) if each["namespace"] == namespace.name]
        assert [(each["id"], each.get("source")) for each in runs] == [(second, "ibench/test"), (first, None)]
    assert f"  ibench/test -n {namespace.name} --kubeconfig " in inferbench("list", "-A", *there[:2]).stdout
    earlier, later = reported("--trend", "ibench/test", *there)["runs"]
    assert (earlier["run_id"], later["run_id"], earlier["workload"]) == (first, second, later["workload"])
    assert earlier["output_tokens_per_second"] > 0

    ours = reported("ibench/test", "--slo", "ttft=1ms", *there)["status"]
    with operator.down():
        namespace.apply(spec | {"runId": 2})
        assert "has not yet seen" in inferbench("watch", "ibench/test", "--timeout", "1ms", *there).stderr
        assert ",Pending," in inferbench("report", "ibench/test", "--format", "csv", "--slo", "ttft=1s", *there).stdout
        namespace.apply(spec | {"slo": {"ttft": "1ms"}, "require": ["SLOMet"]})
    assert inferbench("watch", "ibench/test", *there).exit_code == 1
    assert ours["results"] == namespace.status()["results"]

    namespace.apply(simulated(scenario(request={"jsonSchema": "{"})))
    assert inferbench("watch", "ibench/test", *there).exit_code == 1
    assert "test is not valid" in inferbench("report", "ibench/test", *there).stderr


@pytest.mark.slow
def test_a_suite_gives_its_cells_and_its_artifacts_give_the_same(namespace, there, s3, monkeypatch):
    namespace.create_secret("s3", s3)
    template = simulated(QUICK, artifacts={"url": f"s3://bucket/{namespace.name}", "envFromSecret": "s3"})
    matrix = suite(axis("seed", "seed", 1, 2), template=template, schedule="@yearly", parallelism=2)
    namespace.suites.apply(matrix)
    assert inferbench("watch", "isuite/test", *there).exit_code == 0
    namespace.suites.miss_slots()
    done = inferbench("watch", "isuite/test", *there)
    assert (done.exit_code, "  seed=1: [0/1] " in done.stderr) == (0, True)

    def rows(source):
        text = inferbench("report", source, "--slo", "ttft=1m", "--format", "csv", *there).stdout
        return sorted(csv.DictReader(io.StringIO(text)), key=lambda row: row["axis_seed"])

    runs = {seed: cell["status"]["run"]["id"] for seed, cell in namespace.suites.cells().items()}
    in_cluster, url = rows("isuite/test"), f"s3://bucket/{namespace.name}/test"
    assert [(row["run_id"], row["attainment"]) for row in in_cluster] == [(runs["1"], "1.0"), (runs["2"], "1.0")]
    assert rows(url) == in_cluster
    pairs = json.loads(inferbench("compare", "isuite/test", url, "--format", "json", *there).stdout)["pairs"]
    assert [{each["change"] for each in pair["differences"]} for pair in pairs] == [{0}, {0}]

    monkeypatch.setattr(cluster_inventory, "PAGE_SIZE", 1)
    assert [each["kind"] for each in listed(*there)] == ["InferenceBenchmarkSuite"] * 2
    cells = [each for each in listed("--cells", *there) if "suite" in each]
    stored = {each["id"]: each["source"] for each in listed(url)}
    assert {each["id"] for each in cells} == stored.keys() and len(stored) == 4
    assert sum(each["source"] == stored[each["id"]] for each in cells) == 2  # the past runs
    from_history, from_artifacts = (reported("--trend", each, *there)["runs"] for each in ("isuite/test", url))
    assert [each | {"source": ""} for each in from_history] == [each | {"source": ""} for each in from_artifacts]

    namespace.suites.apply(matrix | {"runId": 2, "suspend": True})
    namespace.suites.until(lambda status: status["phase"] == "Suspended")
    assert [(row["phase"], row["succeeded"]) for row in rows("isuite/test")] == [("Pending", "")] * 2
    source = sources.find("isuite/test", sources.Places({}, namespace.name, None, str(namespace.cluster.kubeconfig)))
    assert watching.build_view(source).headline.startswith("[0/2] Suspended")


def test_a_cluster_that_cannot_be_read_says_why(cluster, tmp_path):

    for number, (changes, words) in enumerate(
        [
            ({}, "the namespace default has no InferenceBenchmark named absent"),
            ({"token": "expired"}, "the cluster answers 401"),
            ({"server": f"https://127.0.0.1:{free_port()}"}, "does not answer"),
        ]
    ):
        done = inferbench(
            "watch", "ibench/absent", "--kubeconfig", kubeconfig(cluster, tmp_path / str(number), **changes)
        )
        assert (done.exit_code, words in done.stderr) == (2, True), done.stderr


def test_each_level_of_the_artifacts_on_s3(s3, monkeypatch):
    root = "s3://bucket/levels"
    for day in (0, 1):
        store(f"{root}/test/2030010{day + 1}-000000-run{day}", day=day)
    store_cells(f"{root}/matrix", suite(SEEDS, template=SPEC))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    assert reported(f"{root}/test/20300101-000000-run0/result.json")["status"]["run"]["id"] == "run0"
    assert reported(f"{root}/test/", "--slo", "ttft=1s")["status"]["run"]["id"] == "run1"
    assert len(reported(f"{root}/matrix")["items"]) == 3
    assert "no finished run: matrix." in inferbench("report", root, "--format", "csv").stderr
    for url, words in {f"{root}/absent": "holds no result.json", "s3://bucket": "name a folder in it"}.items():
        assert words in inferbench("report", url).stderr
    runs = listed(root)
    assert (len(runs), runs[0]["source"]) == (5, f"{root}/test/20300102-000000-run1")
    assert runs[0] in listed("s3://bucket") and listed(f"{root}/absent") == []
    assert [each["compared"] for each in reported("--trend", f"{root}/test/")["runs"]] == [False, True]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "cannot read s3://bucket/levels" in inferbench("list", root).stderr
    assert "cannot read s3://bucket/levels" in inferbench("report", root).stderr
