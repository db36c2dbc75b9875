"""`inferbench run`, as a process."""

import asyncio
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys

import pandas as pd
import psutil
import pytest
import yaml

from support.command import command, llama, run, status
from support.driving import against
from support.kube import conditions
from support.server import REPLY, serving
from support.specs import dataset, scenario, simulated
from support.stored import reported
from support.system import CACHE, ROOT, TOKENIZER, WEIGHTS, background, eventually, free_port

ONE_THEN_ENDLESS = simulated(
    scenario(concurrency=[1], requests=2), scenario("endless", concurrency=[2], duration="1h", warmup="0s")
)


def test_a_run_prints_a_table_and_writes_a_folder(tmp_path):
    done = run(tmp_path, simulated(slo={"ttft": "1m"}))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "SIMULATED" in done.stdout
    assert "Measuring" not in done.stdout

    rows = pd.read_parquet(tmp_path / "out/requests.parquet")
    assert rows.concurrency.tolist() == [1] * 4 + [2] * 4
    for result in status(tmp_path)["results"]:
        own = rows[rows.concurrency == result["concurrency"]]
        assert result["ttftMs"]["p99"] == pytest.approx(own.ttft_ms.quantile(0.99), abs=0.001)

    again = run(tmp_path, simulated())
    assert (again.returncode, "--overwrite" in again.stderr) == (2, True)
    assert "goodput" in status(tmp_path)["results"][0]


@pytest.mark.parametrize(
    ("api", "template_tokens", "tokenizer"), [("chat", 30, str(TOKENIZER)), ("completions", 0, None)]
)
def test_llama_server_counts_the_tokens_that_were_asked_for(tmp_path, monkeypatch, api, template_tokens, tokenizer):
    monkeypatch.setenv("PATH", str(CACHE / "llama/bin"), prepend=os.pathsep)
    spec = yaml.safe_load((ROOT / "examples/demo.yaml").read_text())["spec"]
    spec["model"]["tokenizer"] = tokenizer
    spec["scenarios"] = [scenario(api=api, input_tokens=24, output_tokens=6, concurrency=[2], requests=4)]
    done = run(tmp_path, spec, "--claim", f"weights={WEIGHTS.parent}")

    assert "SIMULATED" not in done.stdout
    assert status(tmp_path)["environment"]["tokenizer"] == (tokenizer or "the engine's /tokenize")
    (result,) = status(tmp_path)["results"]
    assert result["requests"] == {"succeeded": 4, "failed": 0}
    assert result["tokens"] == {"input": 4 * (24 + template_tokens), "output": 4 * 6}


@pytest.mark.parametrize(
    ("victim", "number", "reason"),
    [
        ("inferbench run", signal.SIGINT, "Interrupted"),
        ("inferbench run", signal.SIGTERM, "Interrupted"),
        ("inferbench_simulator", signal.SIGKILL, "EngineCrashed"),
        ("inferbench_loadgen.timing.worker", signal.SIGKILL, "LoadgenFailed"),
    ],
)
def test_a_run_that_is_cut_short_keeps_its_points_and_leaves_no_process(tmp_path, victim, number, reason):
    with background(tmp_path / "log", *command(tmp_path, ONE_THEN_ENDLESS)) as process:
        eventually(lambda: status(tmp_path).get("progress") == "1/2")
        root = psutil.Process(process.pid)
        eventually(lambda: any("inferbench_loadgen.timing.worker" in child.cmdline() for child in root.children()))
        children = root.children()
        next(each for each in [root, *children] if victim in " ".join(each.cmdline())).send_signal(number)
        assert process.wait() == 1

    ended = status(tmp_path)
    assert (ended["phase"], ended["failure"]["reason"], "partial" in ended["message"]) == ("Failed", reason, True)
    assert len(pd.read_parquet(tmp_path / "out/requests.parquet")) == 2
    assert not any(child.is_running() for child in children)
    assert "Traceback" not in (tmp_path / "log").read_text()


# Workers that ignore SIGTERM, leave the session and their parent, or drop their environment.
WITH_WORKERS = """echo "key $INFERBENCH_API_KEY"
(trap '' TERM; setsid sleep 600 & echo "worker $!")
(env -i sleep 600 & echo "worker $!")
env -i setsid sleep 600 & echo "worker $!"
exec "$@"
"""


def with_workers(spec, monkeypatch):
    monkeypatch.setenv("INFERBENCH_API_KEY", "hunter2")
    port, simulator = free_port(), [sys.executable, "-m", "inferbench_simulator", "engine", "--model", "test-model"]
    engine = {"type": "custom", "command": ["sh", "-c", WITH_WORKERS, "sh", *simulator, f"--port={port}"], "port": port}
    return spec | {"engine": engine}


def processes_of(process, folder):
    workers = re.findall(r"worker (\d+)", (folder / "out/engine.log").read_text())
    assert len(workers) == 3
    return {*psutil.Process(process.pid).children(recursive=True), *(psutil.Process(int(pid)) for pid in workers)}


def alive(processes):
    """Where nothing reaps an orphan, it stays as a zombie."""
    statuses = {each: each.as_dict(["status"])["status"] for each in psutil.process_iter() if each in processes}
    return [each for each, state in statuses.items() if state != psutil.STATUS_ZOMBIE]


def test_sigkill_leaves_the_finished_points_no_process_and_no_key(tmp_path, monkeypatch):
    arguments = command(tmp_path, with_workers(ONE_THEN_ENDLESS, monkeypatch))
    with background(tmp_path / "log", *arguments, start_new_session=True) as process:
        eventually(lambda: status(tmp_path).get("progress") == "1/2")
        root = psutil.Process(process.pid)
        eventually(lambda: any("inferbench_loadgen.timing.worker" in child.cmdline() for child in root.children()))
        started = processes_of(process, tmp_path)
    eventually(lambda: not alive(started), lambda: [each.cmdline() for each in alive(started)], patience_s=60)

    assert (tmp_path / "out/engine.log").read_text().startswith("key [key]")
    (result,) = reported(tmp_path / "out", "--slo", "ttft=1m")["status"]["results"]
    assert (result["requests"]["succeeded"], conditions(status(tmp_path))["Finished"]) == (2, "False")


def test_a_full_disk_ends_the_run_and_it_goes_on_when_there_is_room(tmp_path, monkeypatch):
    spec = with_workers(simulated(scenario(concurrency=[1], duration="300ms", warmup="0s"), repeats=8), monkeypatch)
    spec["engine"]["command"][2] = WITH_WORKERS.replace("trap '' TERM; ", "")
    with subprocess.Popen(command(tmp_path, spec), stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: status(tmp_path).get("results"))
        started = processes_of(process, tmp_path)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4, 4))
        errors = process.stderr.read()
    assert (process.returncode, "the finished points are in" in errors, "Traceback" in errors) == (1, True, False)
    assert not alive(started)
    assert not [*tmp_path.glob("out/**/.*"), *tmp_path.glob("out/engine.log")]  # as its key could not be removed

    kept = {path: path.read_bytes() for path in tmp_path.glob("out/measurements/*")}
    assert len(kept) >= status(tmp_path)["results"][0]["repeats"]
    run(tmp_path, spec)
    assert (status(tmp_path)["phase"], status(tmp_path)["progress"]) == ("Succeeded", "8/8")
    assert all(path.read_bytes() == content for path, content in kept.items())


def test_nothing_in_the_folder_is_lost_to_a_run_that_may_not_start(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/result.json").write_text("mine")
    (tmp_path / "rows.jsonl").write_text('{"prompt": "a"}\n{"text": "b"}\n')
    assert "--overwrite" in run(tmp_path, simulated()).stderr
    done = run(tmp_path, simulated(scenario(workload=dataset("rows.jsonl", "jsonl"))), "--overwrite")
    assert (done.returncode, (tmp_path / "out/result.json").read_text()) == (2, "mine")
    assert "rows.jsonl" in done.stderr and "line 2" in done.stderr


def test_an_engine_that_cannot_start_shows_its_log(tmp_path):
    done = run(tmp_path, simulated(args=["--no-such-flag"]))
    assert (done.returncode, status(tmp_path)["failure"]["reason"]) == (1, "BadArgument")
    assert "--no-such-flag" in done.stdout


@pytest.fixture
def llama_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(CACHE / "llama/bin"), prepend=os.pathsep)


def test_llama_server_takes_every_setting_and_its_key(tmp_path, monkeypatch, llama_on_path):
    monkeypatch.setenv("INFERBENCH_API_KEY", "hunter2-planted\n")
    settings = {"maxModelLen": 512, "maxSequences": 3, "eager": True, "prefixCaching": False}
    spec = llama(**settings, speculative={"method": "ngram"}, apiKeySecret={"name": "llm", "key": "key"})
    done = run(tmp_path, spec)

    found, log = status(tmp_path), (tmp_path / "out/engine.log").read_text()
    assert found["results"][0]["requests"] == {"succeeded": 2, "failed": 0}, done.stdout
    assert found["environment"]["kvCacheTokens"] == 3 * 512
    assert found["environment"]["startupSeconds"] > 0
    assert found["environment"]["engineVersion"].startswith("b")  # from a route that needs the key
    assert found["environment"]["command"].startswith("GGML_CUDA_DISABLE_GRAPHS=1 llama-server --model /")
    assert all(words in log for words in ("api_keys: ****", "'ngram-simple'", "prompt cache is disabled"))
    assert "hunter2" not in log + json.dumps(found)


@pytest.mark.parametrize(
    ("spec", "reason", "line"),
    [
        (llama(args=["--ctx-size", "many"]), "BadArgument", 'error while handling argument "--ctx-size"'),
        (llama(TOKENIZER / "tokenizer.json"), "BadModelFile", "invalid magic characters"),
        (llama("org/model", args=["--offline"]), "DownloadFailed", "failed to download model"),
        (
            llama(maxModelLen=256) | {"scenarios": [scenario("a", 300, requests=1, concurrency=[1])]},
            "PromptTooLong",
            "exceeds",
        ),
    ],
)
def test_llama_servers_own_failures(tmp_path, llama_on_path, spec, reason, line):
    assert run(tmp_path, spec).returncode == 1
    failure = status(tmp_path)["failure"]
    assert (failure["reason"], line in failure["message"]) == (reason, True), failure


def test_a_key_is_removed_from_the_status_and_from_the_folders_log(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERBENCH_API_KEY", "hunter2")
    script = 'echo "CUDA out of memory, with $INFERBENCH_API_KEY"; exit 1'
    engine = {"type": "custom", "command": ["sh", "-c", script], "port": free_port()}
    done = run(tmp_path, simulated() | {"engine": engine | {"apiKeySecret": {"name": "llm", "key": "key"}}})
    assert status(tmp_path)["failure"]["message"].endswith("status 1: CUDA out of memory, with [key]")
    assert "hunter2" not in done.stdout + (tmp_path / "out/engine.log").read_text()


def test_a_program_that_cannot_be_started_ends_the_run(tmp_path):
    (script := tmp_path / "serve").write_text("#!/no/such/interpreter\n")
    script.chmod(0o755)
    run(tmp_path, simulated() | {"engine": {"type": "custom", "command": [str(script)], "port": free_port()}})
    assert status(tmp_path)["failure"]["reason"] == "CommandNotFound"


def test_a_custom_engine_is_measured_on_its_own_port_and_never_on_a_strangers(tmp_path):
    port = free_port()
    program = ["python", "-m", "inferbench_simulator", "engine", "--model", "test-model"]
    engine = {"type": "custom", "command": program, "args": ["--port", str(port)], "port": port}
    spec = simulated() | {"engine": engine | {"healthPath": "/v1/models"}}
    with socket.create_server(("127.0.0.1", port)):
        done = run(tmp_path, spec)
    assert (done.returncode, f"{port} is not free" in done.stderr) == (2, True)
    run(tmp_path, spec)
    assert (status(tmp_path)["phase"], status(tmp_path)["environment"]["simulated"]) == ("Succeeded", True)


@pytest.mark.parametrize(
    ("says", "limit", "reason"),
    [([], "1s", "StartupTimeout"), (["CUDA out of memory", "Engine core initialization failed"], "1h", "OutOfMemory")],
)
def test_an_engine_that_never_gets_ready_is_ended(tmp_path, says, limit, reason):
    spec = simulated(args=["--startup-seconds=3600", *(f"--say={line}" for line in says)])
    spec["engine"]["startupTimeout"] = limit
    run(tmp_path, spec)
    assert status(tmp_path)["failure"]["reason"] == reason


@pytest.mark.slow
async def test_fifty_short_points_that_end_with_requests_in_flight_are_each_saved(tmp_path):
    saved = set()

    async def answer_after_the_window(call):
        saved.add(len(list((tmp_path / "out/measurements").glob("*.gz"))))
        await asyncio.sleep(0.11)
        call.writer.write(REPLY)

    async with serving(answer_after_the_window) as server:
        load = scenario(concurrency=[1, 2], duration="100ms", warmup="0s")
        await asyncio.to_thread(run, tmp_path, against(server.url, load, repeats=25))
    assert (status(tmp_path)["phase"], status(tmp_path)["progress"]) == ("Succeeded", "50/50")
    assert saved <= set(range(50))
    assert len(saved) > 25  # a stalled client may miss a whole window
