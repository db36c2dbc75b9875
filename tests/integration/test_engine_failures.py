"""Real vLLM, SGLang and Ollama fail on the CPU, and `inferbench run` says why."""

import http.server
import json
import os
import shutil
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import trustme

from support.command import command, status
from support.real_engines import PROGRAMS, environment_with, real, run_real
from support.specs import scenario
from support.system import CHECKPOINT, WEIGHTS, free_port

pytestmark = pytest.mark.patient

# vLLM runs this in its core's process, once for each token.
FAULTY_PLUGIN = """
from vllm.v1.sample.logits_processor import LogitsProcessor

class Faulty(LogitsProcessor):
    steps = 0

    def __init__(self, *arguments):
        pass

    def is_argmax_invariant(self):
        return False

    def update_state(self, update):
        pass

    def apply(self, logits):
        self.steps += 1
        if self.steps > 15:
            raise ArithmeticError("a fault in the core")
        return logits
"""


def failure_of(folder, spec, **variables):
    done = run_real(folder, spec, **variables)
    assert done.returncode == 1, done.stdout + done.stderr
    return status(folder)["failure"]


def assert_fails(folder, spec, reason, words, **variables):
    failure = failure_of(folder, spec, **variables)
    assert (failure["reason"], words in failure["message"]) == (reason, True), failure
    return failure


@pytest.mark.slow
def test_vllm_with_a_config_and_no_weights(tmp_path):
    model = shutil.copytree(CHECKPOINT, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    failure = assert_fails(tmp_path, real("vllm", source=model), "ModelNotFound", "Cannot find any model weights")
    assert "in _prepare_weights" in failure["logTail"]  # the traceback of the error, and not only of its wrapper


@pytest.mark.slow
def test_vllm_with_a_bad_flag(tmp_path):
    assert_fails(tmp_path, real("vllm", args=["--no-such-flag"]), "BadArgument", "--no-such-flag")


@pytest.mark.slow
def test_vllm_with_a_longer_context_than_the_models(tmp_path):
    assert_fails(tmp_path, real("vllm", maxModelLen=100_000), "ContextAboveModelLimit", "100000")


def test_vllm_that_dies_in_a_run_shows_its_exception_and_keeps_only_whole_points(tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY_PLUGIN)
    # `python -m` finds the plugin in its working folder.
    (tmp_path / "vllm").write_text(f'#!/bin/sh\ncd {tmp_path}\nexec vllm-python -m vllm.entrypoints.cli.main "$@"\n')
    (tmp_path / "vllm").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(PROGRAMS["vllm"]), os.environ["PATH"]])
    whole = scenario("whole", output_tokens=2, concurrency=[1], requests=1)
    cut_short = scenario("cut-short", output_tokens=4, concurrency=[1], requests=6)

    spec = real("vllm", whole, cut_short, args=["--logits-processors", "faulty:Faulty"])
    failure = failure_of(tmp_path, spec, PATH=path)

    assert failure["reason"] == "EngineCrashed"
    assert failure["message"] == "The engine failed: ArithmeticError: a fault in the core"
    assert 'faulty.py", line' in failure["logTail"]
    assert [result["scenario"] for result in status(tmp_path)["results"]] == ["whole"]


@pytest.mark.slow
def test_sglang_that_kills_itself_after_an_exception_shows_the_exception(tmp_path):
    hooks = [{"name": "faulty", "target_modules": ["model.norm"], "hook_factory": "math:sqrt", "config": {}}]
    failure = failure_of(tmp_path, real("sglang", args=["--forward-hooks", json.dumps(hooks)]))
    assert failure["reason"] == "EngineCrashed"
    assert failure["message"] == "The engine failed: TypeError: must be real number, not dict"


@pytest.mark.slow
def test_sglang_with_a_kv_cache_that_is_smaller_than_a_prompt(tmp_path):
    load = scenario(input_tokens=300, output_tokens=2, concurrency=[1], requests=2)
    spec = real("sglang", load, args=["--max-total-tokens", "200"])
    failure = assert_fails(tmp_path, spec, "KvCacheTooSmall", "330 tokens")
    assert ("--max-total-tokens" in failure["hint"], "maxModelLen" in failure["hint"]) == (True, False)


def test_a_python_that_lacks_sglang(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    assert_fails(tmp_path, real("sglang"), "CommandNotFound", "No module named 'sglang'", PATH=path)


def test_ollama_with_a_folder_that_lacks_weights(tmp_path):
    (tmp_path / "empty").mkdir()
    assert_fails(tmp_path, real("ollama", source=tmp_path / "empty"), "ModelNotFound", "no Modelfile or safetensors")


@pytest.mark.parametrize(
    ("start", "size", "words"),
    [(4, 1000, "not in GGUF format"), (0, 100_000, "unexpected EOF"), (0, 5_000_000, "exceeds file size")],
    ids=["another format", "cut in its header", "cut in its tensors"],
)
def test_ollama_with_a_bad_file(tmp_path, start, size, words):
    with WEIGHTS.open("rb") as weights:
        weights.seek(start)
        (tmp_path / "bad.gguf").write_bytes(weights.read(size))
    assert_fails(tmp_path, real("ollama", source=tmp_path / "bad.gguf"), "BadModelFile", words)


def test_ollama_with_too_little_memory(tmp_path):
    spec = real("ollama", maxModelLen=8192, maxSequences=50_000)  # a KV cache of 9 TB
    assert_fails(tmp_path, spec, "HostOutOfMemory", "requires more system memory")


def pulling_through(proxy_port):
    """Ollama pulls a hub id from hf.co, so a proxy on loopback keeps its requests on this machine."""
    variables = {"HTTPS_PROXY": f"http://127.0.0.1:{proxy_port}", "NO_PROXY": "127.0.0.1"}
    return real("ollama", source="org/model", env=[{"name": name, "value": value} for name, value in variables.items()])


def test_ollama_with_an_unreachable_registry(tmp_path):
    assert_fails(tmp_path, pulling_through(free_port()), "HubUnreachable", "connection refused")


@pytest.mark.parametrize(("code", "reason"), [(404, "ModelNotFound"), (503, "DownloadFailed")])
def test_ollama_with_a_registry_that_refuses_the_pull(tmp_path, code, reason):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("hf.co").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    class RefusingProxy(http.server.BaseHTTPRequestHandler):
        """Answers in the registry's place, and forwards nothing."""

        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            with context.wrap_socket(self.connection, server_side=True) as tunnel:
                tunnel.recv(65_536)
                tunnel.sendall(f"HTTP/1.1 {code} Refused\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())

    with http.server.HTTPServer(("127.0.0.1", 0), RefusingProxy) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            spec = pulling_through(proxy.server_port)
            assert_fails(tmp_path, spec, reason, "pull model manifest", SSL_CERT_FILE=str(tmp_path / "ca.pem"))
        finally:
            proxy.shutdown()


def test_ollama_with_a_home_that_it_cannot_write(tmp_path):
    (home := tmp_path / "home").mkdir(mode=0o555)
    spec = real("ollama", env=[{"name": "HOME", "value": str(home)}])
    # Root writes anywhere until it gives up that capability.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run([*unprivileged, *command(tmp_path, spec)], env=environment_with("ollama", tmp_path))
    failure = status(tmp_path)["failure"]
    assert (failure["reason"], str(home) in failure["message"]) == ("PermissionDenied", True), failure
    assert "fsGroup" in failure["hint"]
