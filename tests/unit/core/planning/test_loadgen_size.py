"""What the load generator's pods request."""

import pytest

from inferbench_core.planning.loadgen_size import LARGEST_POD, SMALLEST_POD, size_pod
from inferbench_core.planning.points import measured_settings, resolve
from inferbench_core.spec.validation import parse_spec
from inferbench_operator.manifests.loadgen_job import choose_resources
from support.pipeline import spec
from support.specs import MODEL, scenario, trace

LARGE = scenario(output_tokens=250, concurrency=[1, 2000])  # 100,000 tokens and 400 requests a second


def test_the_smallest_benchmark_asks_for_the_smallest_pod_and_its_set_up_gains_no_field():
    smallest = resolve(parse_spec({"model": MODEL, "gpu": {}}))
    assert size_pod(smallest) == SMALLEST_POD == (500, 512)
    assert measured_settings(smallest)["loadgen"] == {"replicas": 1}


@pytest.mark.parametrize(
    ("load", "pods", "expected"),
    [
        (LARGE, 1, (1700, 640)),
        (LARGE, 2, (900, 512)),
        (scenario(output_tokens=250, rate=[400]), 1, (1700, 640)),
        (scenario(output_tokens=250, rate=[400], maxInFlight=100), 1, SMALLEST_POD),
        (scenario(output_tokens=250, concurrency=[2000], request={"stream": False}), 1, (500, 512)),
        (scenario(output_tokens=250, concurrency=[2000], request={"ignoreEos": False}), 1, (3700, 768)),
        (scenario(input_tokens=100_000, concurrency=[16_384]), 1, LARGEST_POD),
        (scenario(workload=trace()), 1, SMALLEST_POD),
    ],
)
def test_a_pod_is_sized_for_its_share_of_the_highest_load(load, pods, expected):
    assert size_pod(spec(scenarios=[scenario("small", concurrency=[1]), load], loadgen={"replicas": pods})) == expected


@pytest.mark.parametrize(
    ("written", "requests"),
    [
        ({}, {"cpu": "1700m", "memory": "640Mi"}),
        ({"requests": {"cpu": "100m"}}, {"cpu": "100m", "memory": "640Mi"}),
        ({"limits": {"cpu": 1, "memory": "600Mi"}}, {"cpu": 1, "memory": "600Mi"}),
        ({"limits": {"cpu": "8", "memory": "lots"}}, {"cpu": "1700m", "memory": "640Mi"}),
    ],
)
def test_what_the_user_wrote_wins(written, requests):
    template = {"spec": {"containers": [{"name": "loadgen", "resources": written}]}}
    assert choose_resources(spec(scenarios=[LARGE], loadgen={"podTemplate": template}))["requests"] == requests


@pytest.mark.parametrize(("asked", "limit"), [("1Gi", "4Gi"), ("8Gi", "8Gi")])
def test_the_default_memory_limit_is_never_below_the_users_request(asked, limit):
    template = {"spec": {"containers": [{"name": "loadgen", "resources": {"requests": {"memory": asked}}}]}}
    assert choose_resources(spec(loadgen={"podTemplate": template}))["limits"] == {"memory": limit}


@pytest.mark.parametrize(("replicas", "most"), [(1, 4), (3, 6), (20, 32)])
def test_the_default_limit_leaves_room_to_grow(replicas, most):
    assert spec(loadgen={"replicas": replicas}).loadgen.most_replicas == most
