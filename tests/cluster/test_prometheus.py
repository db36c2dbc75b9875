"""A real Prometheus scrapes the load generator, on the port that its annotation names."""

import contextlib
import subprocess

import httpx
import pytest
import yaml

from support.kube import measuring
from support.specs import scenario, simulated
from support.system import background, eventually, free_port


@contextlib.contextmanager
def prometheus(folder, target):
    job = {"job_name": "loadgen", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (folder / "prometheus.yml").write_text(yaml.dump({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}")

    def query(expression):
        assert process.poll() is None, (folder / "log").read_text()
        with contextlib.suppress(httpx.HTTPError):  # while it starts
            response = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}).raise_for_status()
            return [float(each["value"][1]) for each in response.json()["data"]["result"]]

    with background(folder / "log", "prometheus", *flags, cwd=folder) as process:
        yield query


def test_prometheus_sees_what_the_status_reports(namespace, tmp_path):
    endless = scenario("endless", concurrency=[3], duration="1h", warmup="0s")
    namespace.apply(simulated(scenario(output_tokens=5, concurrency=[2], requests=6), endless))
    (result,) = namespace.until(measuring(3))["results"]
    pod = namespace.pod("loadgen")
    target = f"{pod['status']['podIP']}:{pod['metadata']['annotations']['prometheus.io/port']}"

    with prometheus(tmp_path, target) as query:
        eventually(lambda: query('inferbench_requests_in_flight{scenario="endless"}') == [3])
        point = '{benchmark="test",scenario="chat",concurrency="2",simulated="true"}'
        assert query(f"inferbench_requests_total{point}") == [6]
        assert query(f"inferbench_output_tokens_total{point}") == [result["tokens"]["output"]]
        assert query(f"inferbench_itl_seconds_count{point}") == [6 * 4]
        mean_ms = query(f"1000 * inferbench_ttft_seconds_sum{point} / inferbench_ttft_seconds_count{point}")
        assert mean_ms == [pytest.approx(result["ttftMs"]["mean"], abs=0.002)]

    page = httpx.get(f"http://{target}/metrics").text
    linted = subprocess.run(["promtool", "check", "metrics"], input=page, text=True, capture_output=True)
    assert (linted.returncode, linted.stdout + linted.stderr) == (0, "")
