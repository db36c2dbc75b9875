"""Which cell `inferbench export` chooses, and what it says about it."""

from dataclasses import replace

import pytest
import yaml

from inferbench_cli.export import choice, sizing
from inferbench_cli.export.document import format_comment, write_export
from inferbench_cli.inputs import BadInputError
from inferbench_core.manifest import parse_resource
from inferbench_core.status.benchmark_status import Failure
from inferbench_core.status.suite_status import Best
from support.exports import LAYOUTS, container_of
from support.pipeline import spec
from support.rehearsals import run
from support.reports import entry, point, repeated, study
from support.specs import on_gpu, scenario
from support.stored import SPEC, inferbench, store, store_cells, store_suite

DIGEST = "sha256:" + "a" * 64
SLO = {"ttft": "1s"}
SERVED = on_gpu("vllm") | {"scenarios": SPEC["scenarios"], "slo": SLO}


def cell(values, *measured, **fields):
    values = values if isinstance(values, dict) else {"setup": values}
    return entry(values, *measured or [point()], **{"gpu": {}} | fields)


def export(*entries, **options):
    chosen = choice.choose_cell(study(*entries), **options)
    written = write_export(chosen, sizing.plan_serving(chosen, "llm"))
    return list(yaml.safe_load_all(written.text)), " ".join([*written.notes, *written.warnings]), written


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "Exporting fast (setup=fast), the best by throughput of 3 cells"),
        ({"slo": SLO}, "Exporting dear (setup=dear), the best by goodput of 2 cells. Another 1 had no valid"),
        ({"slo": SLO, "cost": {"perGpuHour": 1}}, "Exporting cheap (setup=cheap), the best by cost"),
    ],
)
def test_the_default_objective_is_the_most_telling_that_all_cells_have(fields, expected):
    dear = cell("dear", point(150), **fields | {"cost": {"perGpuHour": 9}})
    assert expected in export(cell("cheap", **fields), dear, cell("fast", point(200, 2000), **fields))[1]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([point(102)], [point(100)], "by 2.0%, which is a tie"),
        ([point(150)], [point(100)], "by 50%. Each was measured once"),
        (repeated(150, 151, 149), repeated(100, 101, 99), "more than the noise"),
        (repeated(150, 70, 110), repeated(100, 140, 60), "noise could explain"),
    ],
)
def test_it_says_how_sure_the_choice_is(first, second, expected):
    assert expected in export(cell("a", *first), cell("b", *second))[1]


def test_a_tuned_suite_gives_its_best_cell_sized_by_its_worst_measurement():
    slo = {"slo": SLO | {"rate": 30}}
    cells = [
        cell("lucky", point(200), **slo),
        cell("winner", point(150), **slo),
        cell({"setup": "winner", "repeat": "1"}, point(140), **slo),
    ]
    tuning = choice.Tuning("goodput", Best(cell="winner", confirmed=True, message="It is 20% better."))
    objects, said, _ = export(*cells, tuning=tuning)
    assert "It reached 14 good requests/s" in said  # and not the 15 for which it was chosen
    assert "Exporting winner, which tuning chose. It is 20% better." in said
    assert objects[0]["spec"]["replicas"] == 3
    said = export(*cells, tuning=tuning, objective="throughput")[1]
    assert "Exporting lucky" in said and "not a result that tuning confirmed" in said
    assert "Exporting winner (setup=winner), as --cell says" in export(*cells, cell="setup=winner")[1]


def test_cells_that_are_not_alike_are_pointed_out():
    said = export(cell("a"), cell("b", model={"name": "other"}, output_tokens=6))[1]
    assert "different models" in said and "differ in their traffic" in said


def test_a_scenario_that_not_every_cell_ran_is_named_and_left_out_of_the_check():
    _, said, written = export(cell("a", point(120), point(10, name="hard")), cell("b"))
    assert "Not every cell ran hard" in said
    assert [each["name"] for each in yaml.safe_load(written.check)["spec"]["scenarios"]] == ["chat"]


def export_layout(**fields):
    """Made-up points show no transfer of the KV cache, so those of a lone engine stand in for a layout's."""
    measured = cell("a", slo=SLO | {"rate": 25})
    return export(
        replace(measured, spec=spec(**fields | {"scenarios": measured.spec.scenarios, "slo": measured.spec.slo}))
    )


def test_prefill_and_decode_grow_in_their_measured_ratio_and_the_check_with_them():
    objects, said, written = export_layout(gpu={}, engine={"replicas": 2, "prefill": {}})
    assert [each["spec"]["replicas"] for each in objects if each["kind"] == "Deployment"] == [6, 3, 1]
    assert "6 decode replicas and 3 prefill replicas for 25 requests/s" in said and "closed loop" in said
    check = parse_resource(yaml.safe_load(written.check)).spec
    assert (check.endpoint.url, check.scenarios[0].load.concurrency) == ("http://llm:8000", [3])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layouts_check_is_a_valid_benchmark(layout):
    assert parse_resource(yaml.safe_load(export_layout(**LAYOUTS[layout])[2].check)).spec.endpoint.has_pods


def test_the_images_and_the_weights_are_those_that_were_measured():
    ran = {"image": "vllm/old:v0.30.0", "image_digest": DIGEST, "router_image_digest": DIGEST, "model_commit": "b" * 40}
    command = "vllm serve test-model --host :: --port 8000 --injected"
    objects, said, _ = export(cell("a", engine={"router": {}}, environment=ran | {"command": command}))
    assert container_of(objects)["image"] == f"vllm/old:v0.30.0@{DIGEST}"
    assert container_of(objects, "router")["image"].endswith(f"@{DIGEST}")
    assert {"::", "b" * 40} <= set(container_of(objects)["args"])
    assert "not pinned" not in said and said.endswith("does not give today: --injected")


@pytest.mark.parametrize(
    ("image", "digest"), [("vllm/a:1", None), ("vllm/a:1", f"{DIGEST}, {DIGEST}"), ("localhost/a:1", DIGEST)]
)
def test_an_image_with_no_digest_to_pull_by_keeps_its_tag_with_a_warning(image, digest):
    objects, said, _ = export(cell("a", environment={"image": image, "image_digest": digest}))
    assert (container_of(objects)["image"], f"{image} is not pinned" in said) == (image, True)


@pytest.mark.parametrize(
    ("only", "options", "expected"),
    [
        (lambda: entry("a", point()), {}, "it measured an endpoint"),
        (lambda: cell("a", engine={"type": "simulator"}), {}, "its engine is the simulator"),
        (lambda: cell("a", slo={"ttft": "1ms"}), {}, "no valid point that meets the SLO"),
        (lambda: cell("a", failure=Failure(reason="OutOfMemory", message="")), {}, "failed with OutOfMemory"),
        (lambda: cell("a"), {"objective": "cost"}, "needs a price"),
        (lambda: cell("a"), {"cell": "setup=b"}, "--cell matches no cell of test, which has: a"),
        (lambda: cell("a", engine={"type": "custom", "command": ["serve"]}), {}, "add --image"),
    ],
)
@pytest.mark.parametrize("count", [1, 2])
def test_what_cannot_serve_is_refused(only, options, expected, count):
    with pytest.raises(BadInputError, match=expected):
        export(*[only()] * count, **options)


def test_no_text_breaks_out_of_a_comment():
    comment = format_comment(["a\nkind: Pod\r---\x85b: 1\u2028c: 2\u2029\x1b[0m\0 " + "d" * 300])
    assert yaml.safe_load(comment) is None
    assert all(line.startswith("# ") and line.isprintable() for line in comment.splitlines())


def test_keys_in_plain_text_become_references_to_a_secret(tmp_path):
    env = [{"name": "HF_TOKEN", "value": "first-secret-value"}]
    template = {"metadata": {"annotations": {"password": "third-secret-value"}}}
    store(tmp_path, SERVED | {"engine": {"env": env, "args": ["--api-key", "hunter2"], "podTemplate": template}})
    done = inferbench("export", tmp_path)
    assert "secret-value" not in done.output and "hunter2" not in done.output
    container = container_of(list(yaml.safe_load_all(done.stdout)))
    assert container["args"][-2:] == ["--api-key", "$(INFERBENCH_SECRET_ENGINE_API_KEY)"]
    assert {each["name"]: each["valueFrom"]["secretKeyRef"] for each in container["env"]} == {
        "HF_TOKEN": {"name": "test-keys", "key": "ENGINE_HF_TOKEN"},
        "INFERBENCH_SECRET_ENGINE_API_KEY": {"name": "test-keys", "key": "ENGINE_API_KEY"},
    }
    said = " ".join(done.stderr.split())
    assert "Secret test-keys with the entries ENGINE_HF_TOKEN, ENGINE_API_KEY" in said and "Replace [key]" in said


@pytest.mark.parametrize("write", [store_suite, store_cells])
def test_a_stored_suite_is_exported_with_the_options(tmp_path, write):
    write(tmp_path, {"template": SERVED, "matrix": [{"name": "gpus", "field": "gpu.count", "values": [2, 1]}]})
    done = inferbench("export", tmp_path, "--name", "chat", "--image", "mirror/vllm:1", "--slo", "rate=10")
    deployment, service = objects = list(yaml.safe_load_all(done.stdout))
    assert container_of(objects)["resources"] == {"limits": {"nvidia.com/gpu": 1}}
    assert (service["metadata"]["name"], container_of(objects)["image"]) == ("chat", "mirror/vllm:1")
    assert deployment["spec"]["replicas"] == 9  # four replies in 3.48 s
    assert "nvidia.com/gpu: 2" in inferbench("export", tmp_path, "--cell", "gpus=2").stdout
    for options in (["--name", "7"], ["--image", "a b"], ["--slo", "ttft=1ms"]):
        refused = inferbench("export", tmp_path, *options)
        assert (refused.exit_code, refused.stdout) == (2, "")


def test_a_rehearsal_exports_its_real_engine_below_a_warning(tmp_path):
    search = scenario(search={"min": 1, "max": 4}, duration="20s")
    assert run(tmp_path, SERVED | {"scenarios": [search]}, "--simulate").exit_code == 0
    done = inferbench("export", tmp_path / "out")
    assert done.stdout.startswith("# SIMULATED") and "Warning: SIMULATED" in done.stderr
    assert container_of(list(yaml.safe_load_all(done.stdout)))["command"] == ["vllm", "serve"]
    check = parse_resource(yaml.safe_load(done.stderr.partition("namespace:\n\n")[2]))
    assert check.spec.scenarios[0].load.rate == [4]
