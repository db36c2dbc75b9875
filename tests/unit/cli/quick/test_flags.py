"""The flags of `init` and `run --url`, and the manifest that they stand for."""

import httpx
import pytest
import yaml

from inferbench_cli.commands.init import ENGINES
from inferbench_cli.inputs import BadInputError
from inferbench_cli.quick.address import Address, parse_address
from inferbench_cli.quick.commentary import describe_other_fields, name_flags
from inferbench_cli.quick.discovery import choose_model
from inferbench_cli.quick.flags import Flags, build_benchmark, name_after
from inferbench_core.manifest import parse_manifest
from support.stored import inferbench

SERVER = ("--url", "llm.example:8000", "--model", "org/model")


@pytest.fixture(autouse=True)
def _no_key(monkeypatch):
    monkeypatch.delenv("INFERBENCH_API_KEY", raising=False)


def printed(*flags):
    done = inferbench("init", *flags)
    assert done.exit_code == 0, done.stderr
    assert inferbench("plan", "-", input=done.stdout).exit_code == 0
    return done.stdout


@pytest.mark.parametrize(
    "typed",
    [
        *("localhost:8000", "localhost:8000/", "localhost:8000/v1", "localhost:8000/v1/", ":8000", "8000"),
        *("HTTP://localhost:8000", " http://localhost:8000/v1/chat/completions/ ", "localhost:8000/v1/models"),
    ],
)
def test_every_way_to_type_an_address_gives_one_url(typed):
    assert parse_address(typed) == Address("http://localhost:8000", "chat")


@pytest.mark.parametrize(
    ("typed", "url", "api"),
    [
        ("[::1]:8000/v1", "http://[::1]:8000", "chat"),
        ("[fd00::1]", "http://[fd00::1]", "chat"),
        ("http://0.0.0.0:8000", "http://127.0.0.1:8000", "chat"),
        ("[::]:8000", "http://[::1]:8000", "chat"),
        ("llm.example:443", "https://llm.example:443", "chat"),
        ("llm.example/team/v1/completions", "http://llm.example/team/v1", "completions"),
        ("llm.example/v1/embeddings", "http://llm.example", "embeddings"),
        (
            "https://a.example/openai/deployments/d/chat/completions?api-version=1",
            "https://a.example/openai/deployments/d?api-version=1",
            "chat",
        ),
    ],
)
def test_an_address_keeps_what_it_says(typed, url, api):
    spec = build_benchmark(Flags(url=typed), "model").spec
    assert (spec.endpoint.url, spec.scenarios[0].api) == (url, api)


def test_init_prints_the_benchmark_that_run_measures():
    flags = Flags(url="llm.example:8000", rate="0.5,2", duration="90", input_tokens="64..512", slo="ttft=1s")
    text = printed(*SERVER, "--rate=0.5", "--rate=2", "--duration=90", "--input-tokens=64..512", "--slo=ttft=1s")
    assert parse_manifest(text.encode()) == [build_benchmark(flags, "org/model")]
    assert yaml.safe_load(text)["spec"] == {
        "model": {"name": "org/model", "tokenizer": "server"},
        "endpoint": {"url": "http://llm.example:8000"},
        "scenarios": [
            {
                "name": "chat",
                "workload": {"synthetic": {"inputTokens": "64..512", "outputTokens": 32}},
                "load": {"rate": [0.5, 2], "duration": "90s"},
            }
        ],
        "slo": {"ttft": "1s"},
    }


@pytest.mark.parametrize(
    ("flags", "load"),
    [
        ((), {"concurrency": [1, 4, 16, 64], "duration": "5s"}),
        (("--concurrency", "4"), {"concurrency": [4]}),
        (("--requests", "10"), {"concurrency": [1, 4], "requests": 10}),
    ],
)
def test_only_a_run_with_no_load_flag_is_short(flags, load):
    assert yaml.safe_load(printed(*SERVER, *flags))["spec"]["scenarios"][0]["load"] == load


def test_a_model_and_a_gpu_give_the_smallest_manifest_and_no_flags_give_a_starter():
    smallest = printed("--model", "org/model", "--gpu", "H100")
    assert yaml.safe_load(smallest)["spec"] == {"model": {"name": "org/model"}, "gpu": {"model": "H100"}}
    assert printed().startswith("# Change the model")


@pytest.mark.parametrize("engine", ENGINES)
def test_each_engine_gives_a_manifest_that_is_planned(engine):
    text = printed("--model", "org/model", "--engine", engine, "--gpu", "H100")
    assert yaml.safe_load(text)["spec"]["engine"] == {"type": engine}


def test_a_key_is_asked_for_but_never_printed_nor_sent_by_a_guessed_scheme(monkeypatch):
    monkeypatch.setenv("INFERBENCH_API_KEY", "hunter2")
    text = printed(*SERVER)
    assert "apiKeySecret" in text and "hunter2" not in text
    assert "https://llm.example or" in inferbench("init", "--url", "llm.example", "--model", "m").stderr


@pytest.mark.parametrize(
    ("model", "name"),
    [("Qwen/Qwen2.5-7B", "qwen2-5-7b"), ("/m/a_b.gguf", "a-b"), ("模型", "benchmark"), ("a" * 62 + ":b", "a" * 62)],
)
def test_the_name_follows_the_model(model, name):
    assert name_after(model) == name


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--url", ""), "--url: give the server's address"),
        (("--url", "http//llm.example"), "--url: the scheme needs a colon and two slashes"),
        (("--url", "::1:8000"), "--url: put an IPv6 address in brackets"),
        (("--url", "localhost:99999"), "--url: has an IP address or a port that cannot exist"),
        (("--url", "ftp://llm.example"), "--url: must be a base URL"),
        (("--url", "me:hunter2@llm.example:80"), "--url: must be a base URL"),
        (("--model", "a b"), "--model: must be a name without spaces"),
        (("--concurrency", "0"), "--concurrency: must be greater than"),
        (("--concurrency", "1.5"), "--concurrency: '1.5' is not a whole number"),
        (("--concurrency", "1,024"), "--concurrency: 024 begins with a zero"),
        (("--rate", "nan"), "--rate: 'nan' is not a number"),
        (("--rate", "1", "--concurrency", "1"), "--concurrency and --rate exclude each other"),
        (("--requests", "0"), "--requests: must be greater than"),
        (("--requests", "2", "--concurrency", "4"), "--requests must be at least the highest value in --concurrency"),
        (("--duration", "soon"), "--duration: must be a duration"),
        (("--input-tokens", "1k"), "--input-tokens: must be a number"),
        (("--output-tokens", "0"), "--output-tokens: must be a number"),
        (("--slo", "ttft=200"), "--slo ttft: must be a duration"),
        (("--slo", "rate=3"), "--slo rate is the request rate"),
        (("--slo", "rag.ttft=1s"), "--slo: flags describe no classes"),
        (("--gpu", "H100"), "--url and --gpu exclude each other"),
    ],
)
def test_a_mistake_names_its_flag(flags, message):
    done = inferbench("init", *SERVER, *flags)
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith(f"Error: {message}") and "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run",), "--url localhost:8000"),
        (("run", "--model", "m"), "inferbench init"),
        (("run", "-", "--rate", "1"), "--rate is for a run with no FILE"),
        (("run", "localhost:8000"), "address goes after --url"),
        (("run", "https://llm.example/v1"), "address goes after --url"),
        (("run", *SERVER, "--concurrency", "1", "4"), "4 is no file; join a flag's numbers with commas"),
        (("run", "absent.yaml"), "No such file"),
        (("init", "--gpu", "H100"), "give --model"),
        (("init", "--model", "m"), "as in --gpu A10G"),
    ],
)
def test_a_command_says_what_it_lacks(arguments, message):
    done = inferbench(*arguments)
    assert done.exit_code == 2 and message in done.stderr


def test_one_number_in_place_of_a_manifests_list_is_shown_as_a_list():
    text = printed(*SERVER, "--concurrency", "4").replace("[4]", "4")
    assert "concurrency: must be a list, even of one number: write [4]" in inferbench("plan", "-", input=text).stderr


@pytest.mark.parametrize("listing", [{"data": [{"id": "m"}]}, {"data": [{"id": "m"}, {"id": "m"}]}, [{"id": "m"}]])
def test_the_one_model_is_found(listing):
    assert choose_model("URL", httpx.Response(200, json=listing), has_key=False) == "m"


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (httpx.Response(200, json={"data": []}), "lists no model"),
        (httpx.Response(200, json={"data": None}), "lists no model"),
        (httpx.Response(200, json={"data": [{"id": "a"}, {"id": "b"}]}), "2 models.*\n  --model a\n  --model b$"),
        (httpx.Response(200, json=[{"id": str(each)} for each in range(25)]), "and 5 more$"),
        (httpx.Response(200, json={"data": [{"id": 1}]}), "no list of models"),
        (httpx.Response(200, text="<html>"), "no list of models"),
        (httpx.Response(404, json={}), r"no list of models \(status 404\).*--model"),
        (httpx.Response(401), "put its API key in INFERBENCH_API_KEY"),
        (httpx.Response(503), "still loading"),
        (httpx.Response(308, headers={"location": "https://llm.example"}), "redirects to https://llm.example"),
    ],
)
def test_a_server_without_exactly_one_model_gets_a_remedy(response, message):
    with pytest.raises(BadInputError, match=message):
        choose_model("URL", response, has_key=False)


def test_flags_can_be_rehearsed(tmp_path):
    done = inferbench("run", *SERVER, "--requests", "1", "--simulate", "-o", tmp_path)
    assert done.exit_code == 0 and done.stderr.startswith("Rehearsing org/model on the simulator")
    assert "1 request (simulated)" in done.stderr
    assert "Raise --duration, --requests or repeats." in " ".join(done.stdout.split())
    assert "\n  inferbench init --url llm.example:8000 --model org/model --requests 1 > FILE\n" in done.stderr


def test_only_a_fields_own_path_becomes_a_flag():
    kept = "org/model.name at http://endpoint.url:80 has load.rateLimit"
    assert name_flags(f"{kept}. Check endpoint.url and model.name.") == f"{kept}. Check --url and --model."
    assert describe_other_fields("Check --url and --model.", Flags(url="8000")) == ""
