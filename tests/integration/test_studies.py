"""A few cells of each study, by the script behind `make studies`."""

import json
import runpy

import pytest
import yaml

from support.studies import STUDIES
from support.system import ROOT

pytestmark = pytest.mark.patient

SCRIPT = runpy.run_path(str(ROOT / "hack/studies.py"))


@pytest.fixture
def rehearse(tmp_path):
    def rehearse(number, override=None, **kept):
        """Each cell's status, by its values. `kept` has the values to keep of some axes."""
        manifest = SCRIPT["shorten"](yaml.safe_load(STUDIES[number - 1].read_bytes()))
        spec = manifest["spec"]
        for axis in (each for each in spec["matrix"] if each["name"] in kept):
            values = axis.get("values") or [each["name"] for each in axis["variants"]]
            others = [value for value in values if not str(value).endswith(kept[axis["name"]])]
            spec["exclude"] = [*spec.get("exclude", []), {axis["name"]: others}]
        if override:
            spec["overrides"].append(override)
        page = SCRIPT["rehearse"](manifest, tmp_path / "out").read_text()
        assert manifest["metadata"]["name"] in page and "simulated" in page.lower() and "<table" in page
        cells = [json.loads(path.read_text()) for path in (tmp_path / "out").glob("*/result.json")]
        assert all(cell["status"]["environment"]["simulated"] for cell in cells)
        values = [json.loads(cell["metadata"]["annotations"]["inferbench.dev/values"]).values() for cell in cells]
        return {" ".join(each).rpartition("/")[2]: cell["status"] for each, cell in zip(values, cells, strict=True)}

    return rehearse


def speed(status, point=0):
    return status["results"][point]["throughput"]["outputTokensPerSecond"]


def test_a_larger_model_is_slower_in_a_burst(rehearse):
    cells = rehearse(1, model=("7B-Instruct", "14B-Instruct"))
    assert [each["peakConcurrency"] for each in cells["Qwen2.5-7B-Instruct"]["results"]] == [50, 100]
    assert speed(cells["Qwen2.5-7B-Instruct"]) > speed(cells["Qwen2.5-14B-Instruct"])


def test_a_stack_fails_with_its_cause(rehearse, tmp_path):
    rehearse(2, stack="tgi", precision="bfloat16", model="13b-hf")
    cells = json.loads((tmp_path / "out/result.json").read_text())["status"]["cells"]
    assert [cell["reason"] for cell in cells] == ["OutOfMemory", "Succeeded", "Succeeded", *["UnsupportedGpu"] * 3]
    two, four = (cell["summary"]["outputTokensPerSecond"] for cell in cells[1:3])
    assert two < four < 2 * two


def test_throughput_grows_with_the_clients_and_the_card(rehearse):
    lighter = {"scenarios": [{"name": "chat", "load": {"concurrency": [1, 8]}}]}
    cells = rehearse(3, {"when": {"gpu": ["H100", "B200"]}, "spec": lighter}, gpu=("H100", "B200"))
    assert speed(cells["H100"]) < speed(cells["B200"]) < speed(cells["H100"], 1)


def test_one_engine_runs_without_graphs(rehearse):
    sweeps = [f"scenarios.{name}" for name in ("ramp", "out-64", "out-256", "out-1024", "out-4096")]
    lighter = {"when": {"speculation": "none"}, "unset": sweeps, "spec": {"repeats": 1}}
    cells = rehearse(4, lighter, model="gemma-3-4b-it")
    eager, graphed = cells["gemma-3-4b-it vllm none"], cells["gemma-3-4b-it sglang none"]
    assert (eager["environment"]["cudaGraphs"], graphed["environment"]["cudaGraphs"]) == (False, True)
    assert speed(eager) < speed(graphed)


def test_only_the_disk_still_holds_the_first_prompts(rehearse):
    cells = rehearse(5)
    plain, disk = (cells[name]["results"][1] for name in ("plain", "disk"))
    assert plain["engine"]["prefixCacheHitRate"] == 0 < disk["engine"]["prefixCacheHitRate"]
    assert disk["e2eMs"]["p50"] < plain["e2eMs"]["p50"]
    assert cells["disk"]["run"]["energyJoules"] < cells["plain"]["run"]["energyJoules"]
