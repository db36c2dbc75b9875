"""This module runs the same closed loop with each benchmark client, and reads what the client reports."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import install
import numpy as np
import product
from model import TOKENIZER
from rig import BenchError, Rig, Server, Usage, compile_program, last_lines, run_client
from workloads import prompt_file

VLLM_RS_RESULT = "vllm-rs.json"


class ClosedLoop(NamedTuple):
    streams: int
    requests: int
    input_tokens: int
    output_tokens: int
    seed: int = 0
    server_hangs_up: bool = False  # llama-server does, though it promises keep-alive; vllm-rs then loses requests


class ClientReport(NamedTuple):
    usage: Usage
    seconds: float  # from the first send to the last finish
    output_tokens: int
    ttft_ms: tuple[float, float]  # p50 and p99
    input_tokens: int | None = None
    median_tpot_ms: float | None = None
    warnings: str = ""
    e2e_ms: tuple[float, float] | None = None


def inferbench(rig: Rig, server: Server, load: ClosedLoop) -> ClientReport:
    scenario = {
        "workload": {"synthetic": {"inputTokens": load.input_tokens, "outputTokens": load.output_tokens}},
        "load": {"concurrency": [load.streams], "requests": load.requests},
    }
    result, usage = product.run(rig, {"url": server.url}, scenario, seed=load.seed)
    return ClientReport(
        usage,
        result["seconds"],
        result["tokens"]["output"],
        (result["ttftMs"]["p50"], result["ttftMs"]["p99"]),
        result["tokens"]["input"],
        result["tpotMs"]["p50"],
        product.warnings(result),
        (result["e2eMs"]["p50"], result["e2eMs"]["p99"]),
    )


def vllm_rs(rig: Rig, server: Server, load: ClosedLoop, *options: str) -> ClientReport:
    # Its own random prompts are checked against vLLM's /tokenize, and llama-server's differs.
    prompts = prompt_file(rig, [load.input_tokens] * load.requests, load.seed)
    report = rig.folder / VLLM_RS_RESULT
    command = [
        *(install.program("vllm-rs"), "bench", "serve", "--backend", "openai-chat", "--base-url", server.url),
        *("--model", "bench", "--tokenizer", tokenizer_folder(rig)),
        *("--dataset-name", "custom", "--dataset-path", prompts, "--custom-output-len", load.output_tokens),
        *("--max-concurrency", load.streams, "--num-prompts", load.requests, "--ignore-eos", "--temperature", 0),
        *(("--header", "Connection=close") if load.server_hangs_up else ()),
        *("--disable-tqdm", "--save-result", "--result-dir", report.parent, "--result-filename", report.name),
        *options,
    ]
    usage = run_client(rig, command, report)
    result = json.loads(report.read_text())
    return ClientReport(
        usage,
        result["duration"],
        result["total_output_tokens"],
        (result["median_ttft_ms"], result["p99_ttft_ms"]),
        result["total_input_tokens"],
        result["median_tpot_ms"],
    )


def aiperf(rig: Rig, server: Server, load: ClosedLoop) -> ClientReport:
    report = rig.folder / "aiperf" / "profile_export_aiperf.json"
    command = [
        *("env", f"HF_HUB_CACHE={hub_cache(rig)}"),
        *(install.program("aiperf"), "profile", "--endpoint-type", "chat", "--streaming", "--url", server.url),
        *("--model", "bench", "--tokenizer", "local/tokenizer", "--use-server-token-count"),
        *("--isl", load.input_tokens, "--osl", load.output_tokens),
        *("--concurrency", load.streams, "--request-count", load.requests),
        *("--no-gpu-telemetry", "--no-server-metrics", "--ui", "none"),
        *("--export-level", "summary", "--artifact-dir", report.parent),
    ]
    usage = run_client(rig, command, report)
    result = json.loads(report.read_text())
    ttft_ms = result["time_to_first_token"]
    seconds, tokens = result["benchmark_duration"]["avg"], round(result["total_osl"]["avg"])
    return ClientReport(usage, seconds, tokens, (ttft_ms["p50"], ttft_ms["p99"]))


def guidellm(rig: Rig, server: Server, load: ClosedLoop) -> ClientReport:
    report = rig.folder / "guidellm.json"
    command = [
        *("env", "GUIDELLM__MAX_WORKER_PROCESSES=1"),  # with its default ten on one core, it sent nothing
        *(install.program("guidellm"), "run", "--disable-console-interactive"),
        *("--backend", f"kind=openai_http,target={server.url},model=bench,validate_backend=false"),
        *("--tokenizer", f"kind=huggingface_auto,model={tokenizer_folder(rig)}"),
        *("--data", f"kind=synthetic_text,prompt_tokens={load.input_tokens},output_tokens={load.output_tokens}"),
        *("--profile", f"kind=concurrent,streams={load.streams}"),
        *("--constraint", f"kind=max_requests,count={load.requests}", "--output", f"kind=json,path={report}"),
    ]
    usage = run_client(rig, command, report)
    (result,) = json.loads(report.read_text())["benchmarks"]
    if not (requests := result["requests"]["successful"]):
        raise BenchError(f"no request succeeded:\n{last_lines(rig.folder / 'client.log')}")
    seconds = max(each["request_end_time"] for each in requests) - min(each["request_start_time"] for each in requests)
    ttft_ms = result["metrics"]["time_to_first_token_ms"]["successful"]["percentiles"]
    return ClientReport(
        usage, seconds, sum(each["output_tokens"] for each in requests), (ttft_ms["p50"], ttft_ms["p99"])
    )


def floor(rig: Rig, server: Server, load: ClosedLoop) -> ClientReport:
    log = rig.folder / "client.log"
    command = [
        compile_program(rig, "floor"),
        server.port,
        load.streams,
        load.requests,
        load.input_tokens,
        load.output_tokens,
    ]
    usage = run_client(rig, command, log)
    try:
        sent_ns, first_ns, last_ns = np.loadtxt(log, np.int64, ndmin=2).T
    except ValueError:
        raise BenchError(last_lines(log)) from None
    p50_ms, p99_ms = np.percentile(first_ns - sent_ns, [50, 99]) / 1e6
    return ClientReport(
        usage, (last_ns.max() - sent_ns.min()) / 1e9, len(sent_ns) * load.output_tokens, (p50_ms, p99_ms)
    )


def tokenizer_folder(rig: Rig) -> Path:
    """Return a folder with the tokenizer and a config, as transformers does not load a tokenizer.json alone."""
    if not (folder := rig.folder / "tokenizer").exists():
        shutil.copytree(TOKENIZER.parent, folder)
        (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    return folder


def hub_cache(rig: Rig) -> Path:
    """Return a hub cache that has the tokenizer as local/tokenizer, because AIPerf takes no path when offline."""
    repository, commit = rig.folder / "hub" / "models--local--tokenizer", "0" * 40
    shutil.copytree(tokenizer_folder(rig), repository / "snapshots" / commit, dirs_exist_ok=True)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs" / "main").write_text(commit)
    return repository.parent


CLIENTS: dict[str, Callable[[Rig, Server, ClosedLoop], ClientReport]] = {
    "floor": floor,
    "vllm-rs": vllm_rs,
    "inferbench": inferbench,
    "aiperf": aiperf,
    "guidellm": guidellm,
}
