import pytest

from inferbench_cli.plan import benchmark_plan
from inferbench_core.manifest import Benchmark
from inferbench_core.spec.validation import parse_spec
from support.specs import deployed_by, laid_out, on_gpu, scenario

APART = on_gpu("vllm", {"model": "H100", "count": 4}, nodes=2, prefill={"nodes": 1, "gpu": {"model": "L40S"}})


def benchmark(spec):
    return Benchmark({"metadata": {"name": "layout"}}, parse_spec(spec))


def lines(spec):
    return [" ".join(line.split()) for line in benchmark_plan.describe(benchmark(spec)).splitlines()]


def line(spec, label):
    return next(each for each in lines(spec) if each.startswith(label))


def test_a_plan_shows_the_layout_and_the_command_of_each_role():
    assert line(APART, "Layout").endswith("1 decode of 8 x H100 on 2 nodes, cache_aware; 9 GPUs in all")
    assert "--tensor-parallel-size 8" in line(APART, "Command")
    assert "kv_producer" in line(APART, "Prefill ")
    assert line(APART, "Prefill node") == "Prefill node 1 x nvidia.com/gpu"
    assert "--decode http://engine-0:8000 --prefill http://prefill-0:8000" in line(APART, "command")


def test_a_plan_prices_every_gpu_at_its_own_price():
    timed = {"scenarios": [scenario(concurrency=[1], duration="1h", warmup="0s")]}
    priced = APART | timed | {"cost": {"perGpuHour": 3, "perPrefillGpuHour": 1}}
    assert line(priced, "Likely") == "Likely 1:03:01, 9.45 GPU-hours, 26.25 USD"


def test_a_plan_has_an_object_for_every_pod():
    kinds = [each["kind"] for each in benchmark_plan.build_objects(benchmark(APART), "inferbench")]
    assert kinds == ["ConfigMap", "Job", "Service", "Pod", "Pod", "Pod", "Pod"]


def test_a_lone_engine_has_no_layout():
    assert not any(each.startswith(("Layout", "Router")) for each in lines(laid_out()))


def test_a_plan_says_what_an_endpoint_waits_for_and_how_a_gpu_is_claimed():
    assert "after Deployment llm has rolled out" in lines(deployed_by())
    claimed = on_gpu("vllm", {"model": "A30", "allocation": "dra"})
    assert line(claimed, "Node") == "Node 1 x A30, from a claim on the class gpu.nvidia.com"


def test_a_warning_says_if_it_is_about_the_prefill_replicas():
    spec = on_gpu("vllm", {"model": "H100"}, dtype="bfloat16", prefill={"gpu": {"model": "T4"}})
    assert line(spec, "WARNING").startswith("WARNING UnsupportedDtype: This is about engine.prefill. bfloat16 needs")


def test_a_plan_warns_of_the_fields_that_a_router_drops():
    asking = {"scenarios": [scenario(request={"extraBody": {"priority": 1}})]}
    assert "drops the fields of request.extraBody" in line(on_gpu("sglang", router={}) | asking, "WARNING")
    assert not any(each.startswith("WARNING") for each in lines(laid_out(router={}) | asking))


def test_a_plan_warns_if_the_routers_policy_cannot_hold():
    with_schema = {"scenarios": [scenario(request={"jsonSchema": "{}"})]}
    assert "choose the least loaded" in line(laid_out(router={}) | with_schema, "WARNING")
    assert "X-Session-ID" in line(laid_out(router={"policy": "consistent_hash"}), "WARNING")


def test_a_plan_warns_if_the_prefill_replicas_lose_the_gpus_model():
    unnamed = on_gpu("vllm", {"model": "H100", "count": 4}, prefill={"gpu": {"count": 2}})
    assert "the prefill replicas may get any GPU" in line(unnamed, "WARNING")
    for spec in (APART, on_gpu("vllm", {"model": "H100"}, prefill={})):
        assert not any(each.startswith("WARNING") for each in lines(spec))


def test_a_plan_says_if_another_gpu_model_has_no_price_of_its_own():
    assert "set cost.perPrefillGpuHour" in line(APART | {"cost": {"perGpuHour": 3}}, "Prefill price")
    for cost in ({"perGpuHour": 3, "perPrefillGpuHour": 1}, {"perHour": 25}):
        assert not any(each.startswith("Prefill price") for each in lines(APART | {"cost": cost}))


def test_a_plan_shows_the_load_generators_size_and_what_it_rests_on():
    large = APART | {"scenarios": [scenario(output_tokens=250, rate=[4000], maxInFlight=10_000)]}
    assert "1 pod that requests cpu 4000m" in line(large, "Load generator")
    assert line(large, "needs").endswith("cores in all, for 500,000 streamed tokens and 2,000 requests a second")
    assert line(large, "assuming") == "assuming that each reply gets 50 tokens a second"


def with_cpu(**resources):
    return {"podTemplate": {"spec": {"containers": [{"name": "loadgen", "resources": resources}]}}}


@pytest.mark.parametrize(
    ("loadgen", "advice"),
    [
        ({}, "loadgen.replicas: 5, as"),
        ({"maxReplicas": 2}, "loadgen.replicas: 5 and a maxReplicas of at least that"),
        (with_cpu(requests={"cpu": 8}), "loadgen.replicas: 3, as"),
        (with_cpu(limits={"cpu": "500m"}), "even 32 such pods are too few"),
        ({"replicas": 5}, None),
    ],
)
def test_a_plan_says_how_many_pods_a_million_tokens_a_second_take(loadgen, advice):
    million = APART | {"scenarios": [scenario(output_tokens=250, rate=[4000])], "loadgen": loadgen}
    assert "1,000,000 streamed tokens" in line(million, "needs")
    assert advice in line(million, "consider") if advice else "consider" not in "".join(lines(million))
