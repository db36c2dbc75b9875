"""The loadgen pod's API, over HTTP."""

import asyncio
import contextlib

import httpx
import pytest

from inferbench_core.failures.errors import RunError
from inferbench_core.measurement.encoding import decode
from inferbench_core.measurement.merging import merge
from inferbench_core.measurement.protocol import Assignment, LoadgenState, Target, combine_states
from inferbench_core.planning.points import resolve
from inferbench_core.spec.validation import parse_spec
from inferbench_core.telemetry.engine_use import count_whole_point, list_unread_replicas
from inferbench_loadgen import generator
from inferbench_loadgen.generator import Generator, OtherPods, start_now
from inferbench_loadgen.service import Service, serve
from support.driving import against
from support.server import answer_at_once, serving
from support.specs import scenario
from support.system import free_port

POINT = {"point": {"scenario": "chat", "concurrency": 1, "repeat": 1}}
KEYED_ENGINE = {"type": "llama-cpp", "apiKeySecret": {"name": "llm", "key": "key"}}


def service(url, **fields):
    data = against(url, scenario(concurrency=[1], requests=3)) | fields
    return Service(
        Generator("test", resolve(parse_spec({key: value for key, value in data.items() if value}))), "token"
    )


async def settled(api):
    while (state := (await api.get("/state?wait")).json())["busy"]:
        pass
    return state


@pytest.fixture
async def server():
    async with serving() as served:
        yield served


@pytest.fixture
async def api(server, request, monkeypatch):
    monkeypatch.setenv("INFERBENCH_API_KEY", "sk-planted")
    async with running_pod(server.url, **getattr(request, "param", {})) as client:
        yield client


@contextlib.asynccontextmanager
async def running_pod(url, **fields):
    port, stop, served = free_port(), asyncio.Event(), service(url, **fields)
    running = asyncio.create_task(serve(served, "127.0.0.1", port, 600, stop))
    async with httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{port}",
        headers={"Authorization": "Bearer token"},
        transport=httpx.AsyncHTTPTransport(retries=8),
        timeout=60,
    ) as client:
        await settled(client)
        client.stop, client.running, client.service = stop, running, served
        yield client
    stop.set()
    await running


@pytest.mark.parametrize("authorization", ["", "token", "Bearer toke", "Bearer other", b"Bearer t\xf6ken"])
async def test_only_health_and_metrics_need_no_token(api, authorization):
    calls = [(route.method, route.resource.canonical) for route in api.service.app().router.routes()]
    calls += [("GET", "/healthz/%2E%2E/state"), ("GET", "/state?token=token")]
    answers = {call: (await api.request(*call, headers={"Authorization": authorization})).status_code for call in calls}
    assert {path for (_, path), status in answers.items() if status != 401} == {"/healthz", "/metrics"}
    assert (answers["GET", "/healthz"], answers["GET", "/metrics"], answers["PUT", "/archive"]) == (200, 200, 401)


async def test_a_caller_with_the_token_cannot_send_an_endpoints_requests_elsewhere(api, server):
    async with serving() as other:
        for path, body in (("/target", {"url": other.url}), ("/point", POINT)):
            await api.put(path, json=body)
            await settled(api)
    assert (len(server.calls), len(other.calls)) == (3, 0)


async def test_a_call_made_twice_acts_once(api, server):
    assert (await api.put("/point", json=POINT)).status_code == 409
    for path, body in (("/target", {"url": server.url}), ("/point", POINT)):
        for _ in range(2):
            assert (await api.put(path, json=body)).status_code == 202
            await settled(api)
    assert decode((await api.get("/measurement")).content).totals.succeeded == len(server.calls) == 3
    assert server.asked.count("/v1/models") == 1


async def test_another_target_is_bound_between_points(api, server):
    for pods in (["one"], ["one", "two"]):
        target = {"url": server.url, "replicas": [{"name": name} for name in pods]}
        for path, body in (("/target", target), ("/point", {"point": POINT["point"] | {"repeat": len(pods)}})):
            assert (await api.put(path, json=body)).status_code == 202
            assert (await settled(api))["bound"]
        assert [each.name for each in decode((await api.get("/measurement")).content).telemetry.replicas] == pods


@pytest.mark.parametrize("api", [{"endpoint": None, "engine": KEYED_ENGINE}], indirect=True)
async def test_an_engines_key_stays_with_the_first_target(api, server):
    await api.put("/target", json={"url": server.url})
    assert (await settled(api))["bound"]
    async with serving() as other:
        for change in ({"url": other.url}, {"moreUrls": [other.url]}, {"replicas": [{"name": "a", "url": other.url}]}):
            assert (await api.put("/target", json={"url": server.url} | change)).status_code == 409


async def test_the_first_pod_samples_from_before_any_pod_starts_until_the_last_one_ends():
    answered, gpu_scrapes = [], asyncio.Queue()

    async def answer(call):
        if answered:  # the second pod's request outlasts two new readings of the GPU
            for _ in range(gpu_scrapes.qsize() + 3):
                await gpu_scrapes.get()
        answered.append(call)
        await answer_at_once(call)

    async def show_metrics(call):
        page = f"vllm:generation_tokens_total {2 * len(answered)}\n"
        if call.path == "/gpus":
            gpu_scrapes.put_nowait(call)
            page = f'DCGM_FI_DEV_POWER_USAGE{{UUID="a",gpu="0"}} {len(server.asked)}\n'
        call.writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(page), page.encode()))

    async def until(pod, step):
        while not (state := LoadgenState.model_validate((await pod.get("/state?wait")).json())).failure:
            if getattr(state, step):
                return state
        raise AssertionError(state.failure)

    point = POINT["point"] | {"concurrency": 2}
    fields = {"scenarios": [scenario(concurrency=[2], requests=2, warmup="0s")]}
    async with (
        serving(answer, answer_get=show_metrics) as server,
        running_pod(server.url, **fields) as first,
        running_pod(server.url, **fields) as second,
    ):
        pods, states = (first, second), []
        target = {"url": server.url, "replicas": [{"name": "engine", "url": server.url}]}
        for number, pod in enumerate(pods):
            await pod.put("/target", json=target | {"exporters": [{"url": f"{server.url}/gpus"}]})
            await until(pod, "bound")
            await pod.put("/point", json={"point": point, "pod": number, "pods": 2, "maxGpuSamples": 2})
            assert "/metrics" in server.asked
        for pod in pods:  # one after the other, so that the first is sure to end first
            await until(pod, "armed")
            assert (await pod.put("/end", json={"point": point})).status_code == 409
            await pod.put("/signal", json={"point": point, "delayS": 0})
            states.append(await until(pod, "sent"))
        end = {"point": point, "span": combine_states(states).span.model_dump()}
        assert (await first.put("/end", json=end | {"retry": 1})).status_code == 409
        for pod in pods * 2:
            assert (await pod.put("/end", json=end)).status_code == 202
            await until(pod, "measured")
        parts = [decode((await pod.get("/measurement")).content) for pod in pods]

    whole = merge(parts)
    assert (list_unread_replicas(whole), count_whole_point([whole], "output_tokens")) == ([], 4)
    assert any(parts[0].window_us < sample.at_us <= whole.window_us for sample in whole.telemetry.samples)


async def measure_beside_other_pods(url, wait_for_end):
    spec = resolve(parse_spec(against(url, scenario(concurrency=[1], requests=1, warmup="0s"))))
    with contextlib.closing(Generator("test", spec)) as pod:
        await pod.prepare()
        await pod.bind(Target(url=url))
        async with asyncio.timeout(120):
            return await pod.measure(Assignment.model_validate(POINT), OtherPods(lambda: None, start_now, wait_for_end))


async def test_a_pod_finds_a_dead_server_before_it_waits_for_the_others():
    async def die(call):
        server.close()
        call.writer.transport.abort()

    async def wait_for_end(span):
        pytest.fail("the server could be back by the time that the other pods have ended")

    async with serving(die) as server:
        with pytest.raises(RunError, match="does not answer"):
            await measure_beside_other_pods(server.url, wait_for_end)


async def test_a_pod_whose_clock_was_set_back_does_not_wait_for_it_to_catch_up(server, monkeypatch):
    async def end_a_day_later(span):
        return span.replace(end_us=86_400 * 10**6)

    monkeypatch.setattr(generator, "MAX_LATE_START_S", 0)
    assert (await measure_beside_other_pods(server.url, end_a_day_later)).totals.succeeded == 1


async def test_a_pod_that_is_scraped_stays_for_its_last_scrape(api):
    as_prometheus = {"X-Prometheus-Scrape-Timeout-Seconds": "10"}
    await api.get("/metrics", headers=as_prometheus)
    api.stop.set()
    assert not (await asyncio.wait([api.running], timeout=1))[0]
    assert (await api.get("/metrics", headers=as_prometheus)).is_success
    await api.running


async def test_it_leaves_when_no_operator_calls():
    stop = asyncio.Event()
    await serve(service("http://llm.example"), "127.0.0.1", free_port(), 0.01, stop)
    assert not stop.is_set()
