"""Failures with real kubelets: llama-server's own, the pod's own, and other engines' as the simulator replays them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from inferbench_operator.manifests.pod_parts import RESTRICTED
from support.failures import HARMLESS, LINES, SGLANG_WRAPPER, TGI_WRAPPER, TRITON_WRAPPER, VLLM_WRAPPER
from support.kube import NamespaceWithoutGrowth, conditions, measuring
from support.specs import MODEL, MODEST_LOADGEN, scenario, simulated

OWN_IMAGE = "localhost/inferbench:dev"
KEY = {"name": "llm", "key": "key"}


@pytest.fixture
def default(cluster):
    """It has the claims, and admits an image that runs as root."""
    return NamespaceWithoutGrowth(cluster, "default")


def llama(source="smollm2.gguf", **engine):
    return {
        "model": {"name": "smollm2", "source": f"pvc://weights/{source}", "tokenizer": "pvc://tokenizers/smollm2"},
        "engine": {"type": "llama-cpp", "image": "localhost/llama-server:dev", **engine},
        "scenarios": [scenario(concurrency=[1], requests=1)],
    }


def patched(**container):
    return {"spec": {"containers": [{"name": "engine", **container}]}}


def with_engine(**engine):
    return simulated() | {"engine": {"type": "simulator", **engine}}


def saying(*lines):
    return ["--say", "\n".join(lines)]


def failure_of(namespace, spec):
    namespace.apply(MODEST_LOADGEN | spec)
    status = namespace.finished()
    assert (status["phase"], status["run"]["attempt"]) == ("Failed", 1)
    namespace.until_no_pods()
    return status["failure"]


@pytest.mark.parametrize(
    ("spec", "reason", "words", "field"),
    [
        (llama("missing.gguf"), "ModelNotFound", "failed to open GGUF file", "model.source"),
        (llama(args=["--no-such-flag"]), "BadArgument", "invalid argument: --no-such-flag", "engine.args"),
        (llama(podTemplate=patched(resources={"limits": {"memory": "48Mi"}})), "OOMKilled", "memory", "podTemplate"),
    ],
    ids=["no model file", "a bad flag", "a memory limit"],
)
def test_llama_servers_own_failures(default, spec, reason, words, field):
    failure = failure_of(default, spec)
    assert (failure["reason"], words in failure["message"], field in failure["hint"]) == (reason, True, True), failure


def test_a_llama_server_that_falls_back_to_the_cpu_is_not_valid(default):
    default.apply(llama() | {"gpu": {"model": "A10G"}})
    status = default.finished()
    assert (status["phase"], conditions(status)["Valid"]) == ("Succeeded", "False")
    assert [warning["reason"] for warning in status["warnings"]] == ["CpuFallback"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reason", "wrapper"),
    [
        ("KvCacheTooSmall", VLLM_WRAPPER),
        ("BadTensorParallelSize", SGLANG_WRAPPER),
        ("GatedModel", TGI_WRAPPER),
        ("UnsupportedDtype", TRITON_WRAPPER),
    ],
)
def test_another_engines_log_gives_its_reason(namespace, reason, wrapper):
    line = LINES[reason][1 if reason == "BadTensorParallelSize" else 0]
    said = [f"--say={each}" for each in wrapper]
    failure = failure_of(namespace, simulated(args=[*saying(*HARMLESS, line), *said, "--exit-status=1"]))
    assert (failure["reason"], failure["message"].endswith(line.strip())) == (reason, True)
    assert failure["logTail"].endswith(wrapper[-1])


def test_an_engine_that_lingers_after_its_failure_is_not_waited_for(namespace):
    args = [*saying(LINES["OutOfMemory"][0], VLLM_WRAPPER[-1]), "--startup-seconds=3600"]
    assert failure_of(namespace, simulated(args=args))["reason"] == "OutOfMemory"


OF_PODS = [
    (with_engine(image="localhost/absent:1"), "ImagePullFailed", "localhost/absent:1"),
    (with_engine(apiKeySecret=KEY), "SecretMissing", 'secret "llm" not found'),
    (with_engine() | {"model": MODEL | {"cacheClaim": "cache"}}, "ClaimMissing", 'Claim named "cache"'),
    (
        with_engine(
            podTemplate={
                "spec": {"volumes": [{"name": "keys", "secret": {"secretName": "tls"}}]}
                | patched(volumeMounts=[{"name": "keys", "mountPath": "/keys"}])["spec"]
            }
        ),
        "SecretMissing",
        'secret "tls" not found',
    ),
    (with_engine(podTemplate=patched(command=["vllm"])), "CommandNotFound", "executable file not found"),
    (with_engine(type="vllm") | {"gpu": {}}, "PodSecurityViolation", "violates PodSecurity"),
    (with_engine(args=["--startup-seconds=3600"], startupTimeout="1s"), "StartupTimeout", "within 1s"),
    (with_engine(args=[*saying("KeyError: 7"), "--exit-status=3"]), "EngineCrashed", "status 3: KeyError: 7"),
]


def test_the_pods_own_failures(cluster):
    specs, namespaces = [spec for spec, _, _ in OF_PODS], [cluster.restricted_namespace() for _ in OF_PODS]
    with ThreadPoolExecutor(4) as pool:  # three of them wait for ten seconds
        for failure, (_, reason, words) in zip(pool.map(failure_of, namespaces, specs), OF_PODS, strict=True):
            assert (failure["reason"], words in failure["message"]) == (reason, True), failure


@pytest.mark.slow
def test_keys_reach_both_pods_by_reference_and_never_the_status(namespace):
    namespace.kubectl("create", "secret", "generic", "llm", "--from-literal=key=hunter2", "--from-literal=own=hunter3")
    endless = scenario("endless", concurrency=[2], duration="1h", warmup="0s")
    spec = with_engine(apiKeySecret=KEY) | {"scenarios": [scenario(concurrency=[1], requests=2), endless]}
    namespace.apply(spec)
    assert namespace.until(measuring(2))["results"][0]["requests"] == {"succeeded": 2, "failed": 0}
    assert "hunter" not in namespace.kubectl("get", "ibench,pods,jobs,configmaps", "-o", "json").stdout

    # SGLang takes its key as an argument, and logs it.
    own = {"name": "OWN", "valueFrom": {"secretKeyRef": KEY | {"key": "own"}}}
    script = patched(command=["sh", "-c", 'echo "$OWN $*" | tr " " "\\n" | grep -e hunter; exit 1', "-"])
    script["spec"]["containers"][0]["securityContext"] = RESTRICTED
    engine = {"type": "sglang", "image": OWN_IMAGE, "apiKeySecret": KEY, "env": [own], "podTemplate": script}
    failure = failure_of(namespace, {"model": MODEL, "gpu": {}, "engine": engine})
    assert failure["logTail"] == "[key]\n--api-key=[key]"


def test_a_key_that_ends_in_a_newline_is_named_before_an_engine_starts(namespace):
    namespace.kubectl("create", "secret", "generic", "llm", "--from-literal=key=hunter2\n")
    failure = failure_of(namespace, with_engine(apiKeySecret=KEY))
    assert (failure["reason"], "newline" in failure["message"]) == ("BadCredentials", True)


def test_tritons_model_repository_is_in_its_container(default):
    listing = "cd /inferbench/config/models && ls -A . && cat model/config.pbtxt model/1/model.json; exit 1"
    engine = {
        "type": "triton",
        "image": OWN_IMAGE,
        "eager": True,
        "podTemplate": patched(command=["sh", "-c", listing]),
    }
    spec = {"model": MODEL | {"tokenizer": "pvc://tokenizers/smollm2"}, "gpu": {}, "engine": engine}
    folder, backend, *_, arguments = failure_of(default, spec)["logTail"].splitlines()
    assert (folder, backend) == ("model", 'backend: "vllm"')
    assert json.loads(arguments) == {"model": "test-model", "tensor_parallel_size": 1, "enforce_eager": True}


# It goes on answering after it has given up, as real vLLM does while it shuts down.
GIVES_UP = """
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        print("ZeroDivisionError: planted", "EngineCore encountered a fatal error", sep="\\n", flush=True)
        self.send_error(500)

ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""


def test_a_point_during_which_the_engine_gave_up_is_not_committed(default):
    spec = llama() | {"engine": {"type": "custom", "image": OWN_IMAGE, "command": ["python", "-c", GIVES_UP]}}
    assert "ZeroDivisionError: planted" in failure_of(default, spec)["message"]
    assert not default.children("configmaps", "measurement")
