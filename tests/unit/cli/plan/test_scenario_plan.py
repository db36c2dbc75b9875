"""How `inferbench plan` describes mixes, stages and logs, and where their files are found."""

import json

import yaml

from inferbench_cli.inputs import localize
from inferbench_core.planning.points import resolve
from inferbench_core.spec.validation import parse_spec
from support.kube import manifest
from support.specs import MODEL, TTFT, adapted, dataset, mixing, searching, trace
from support.stored import inferbench


def planned(spec, *options):
    done = inferbench("plan", "-", *options, input=json.dumps(manifest(spec)))
    assert done.exit_code == 0, done.stderr
    return done.stdout


def test_a_plan_shows_each_class_and_stage():
    photos = {"weight": 3, "request": {"model": "legal"}, "workload": {"synthetic": {"images": {"count": 2}}}}
    ranking = {"api": "rerank", "workload": {"synthetic": {"batchSize": 16}}}
    stages = [{"rate": 5, "duration": "1m"}, {"rate": 15, "duration": "1m", "ramp": True}]
    spec = mixing(photos | TTFT, ranking, load={"stages": stages}, slo={"rate": 40}) | adapted("legal")
    text = planned(spec)
    assert "  Adapter      legal, from org/lora\n" in text
    assert text[text.index("Scenario") : text.index("  assuming")].splitlines() == [
        "Scenario       s: a mix",
        "  Class        a: 75% of requests, chat API, model legal, 128 tokens in, 128 out, 2 images of 512 x 512",
        "    SLO        TTFT <= 1s for 99% of requests",
        "  Class        b: 25% of requests, rerank API, 16 documents of 128 tokens",
        "    SLO        none",
        "  Points       2 stages at a mean rate of 7.5 a second, poisson arrivals; each 2m after 30s of warm-up",
        "  Stages       5 for 1m, then a ramp to 15 over 1m",
        "  SLO          that of each class; sized for 40 requests a second",
        "Load generator 1 pod that requests cpu 500m and memory 512Mi; "
        "it grows to at most 4 pods if a point saturates it",
        "Measurements   1",
        "Likely         0:02:44",
    ]


def test_a_plan_says_that_a_search_over_speed_replays_the_whole_log():
    text = planned(searching({"over": "speed"}, workload=trace(format="otel", maxPause="1m")))
    assert "otel trace /data/trace.jsonl, as sessions with pauses of at most 1m" in text
    assert "speed from 0.5 to 32; each the whole trace" in text
    assert "depends on the trace's length" in text


FILES = mixing({"workload": dataset("pvc://chats/a.json")}, {}, workload=dataset("configmap://docs/b.json"))


def test_the_load_generator_mounts_the_file_of_every_class():
    (job,) = (each for each in yaml.safe_load_all(planned(FILES, "--manifests")) if each["kind"] == "Job")
    mounts = {each["mountPath"] for each in job["spec"]["template"]["spec"]["containers"][0]["volumeMounts"]}
    assert {"/inferbench/pvc/chats", "/inferbench/configmap/docs"} <= mounts


def test_a_local_run_finds_the_file_of_every_class_and_adapter(tmp_path):
    for name in ("a.json", "b.json", "lora"):
        (tmp_path / name).touch()
    adapters = [{"name": "near", "source": "./lora"}, {"name": "far", "source": "org/lora"}]
    volumes = {("pvc", "chats"): tmp_path, ("configmap", "docs"): tmp_path}
    spec, paths = localize(resolve(parse_spec(FILES | {"model": MODEL | {"adapters": adapters}})), tmp_path, volumes)
    assert paths == {"pvc://chats/a.json": f"{tmp_path}/a.json", "configmap://docs/b.json": f"{tmp_path}/b.json"}
    assert spec.adapter_weights == [f"{tmp_path}/lora", "org/lora"]
