"""Builds the lines that `run --url` prints beside its results: its start, each point, and its limits."""

import re
import shlex
import shutil

from inferbench_cli.local.benchmark_run import LocalRun
from inferbench_cli.quick.flags import FLAGS_BY_FIELD, Flags
from inferbench_cli.quick.short_run import ShortRun
from inferbench_cli.report import PIPE_WIDTH
from inferbench_cli.report.formatting import format_count, format_number
from inferbench_cli.terminal_text import printable, wrap
from inferbench_core.engines.adapter import API_KEY_VARIABLE
from inferbench_core.status.reasons import FailureReason
from inferbench_core.status.results import Result
from inferbench_loadgen.server.liveness import KEY_STATUSES
from inferbench_loadgen.server.tokenizer import WORD_COUNTER

MIN_WIDTH = 40
SHORT_RUN = (
    "This was a short run. It cannot vouch for a p99, for the most that the server can take, or for your traffic. For "
    "figures to decide on, add --duration 2m, and give your own --input-tokens, --output-tokens and --slo."
)
REFUSED = "If the model has another API, end --url with its route, such as /v1/completions or /v1/embeddings."
WORDS_BY_FIELD = FLAGS_BY_FIELD | {"engine.maxModelLen": "the server's context length"}
# A field's path, unless it is part of a name, an address or a flag. `repeats` is a field only where it ends a list.
_FIELD = re.compile(
    r"(?<![\w./:-])(?:cost|endpoint|engine|load|model|request|slo|synthetic|telemetry|workload)(?:\.[a-z]\w*)+"
    r"(?![\w/:-])|\bor\s+repeats\b"
)


def describe_start(run: LocalRun) -> str:
    endpoint, scenario = run.spec.endpoint, run.spec.scenarios[0]
    synthetic = scenario.workload.synthetic
    assert endpoint and synthetic
    lengths = f"{synthetic.input_tokens} tokens in"
    if not scenario.is_pooling:
        lengths += f" and {synthetic.output_tokens} out"
    if run.gpus.environment.simulated:
        return printable(f"Rehearsing {run.spec.model.name} on the simulator, with {lengths}.")
    key = f", and the key in {API_KEY_VARIABLE}" if endpoint.api_key_secret else ""
    return printable(f"Measuring {run.spec.model.name} at {endpoint.url}, with {lengths}{key}.")


def describe_point(result: Result) -> str:
    """Return a point's main figures as one line. A figure that was not observed is left out."""
    load = format_count(result.concurrency, "client") if result.concurrency else f"{result.rate:g} requests/s"
    throughput, requests = result.throughput, result.requests
    parts = []
    if requests.succeeded and throughput.output_tokens_per_second:
        parts.append(f"{format_number(throughput.output_tokens_per_second)} tokens/s")
    if requests.succeeded and throughput.inputs_per_second:
        parts.append(f"{format_number(throughput.inputs_per_second)} inputs/s")
    latencies = {"TTFT": result.ttft_ms, "TPOT": result.tpot_ms} if result.ttft_ms else {"E2E": result.e2e_ms}
    if medians := [f"{name} {format_number(each.p50)} ms" for name, each in latencies.items() if each]:
        parts.append(f"median {', '.join(medians)}")
    parts.append(format_count(requests.succeeded, "request"))
    if requests.failed:
        parts.append(f"{requests.failed:,} failed")
    return f"{load:>12}: {'; '.join(parts)}{' (simulated)' if result.simulated else ''}"


def name_flags(report: str) -> str:
    """Reword a report for someone who has typed flags, and has never seen a manifest's fields."""
    return _FIELD.sub(lambda found: WORDS_BY_FIELD.get(found[0], found[0]), report)


def describe_other_fields(report: str, flags: Flags) -> str:
    """Say how to set the fields that a report still names. The text is empty if it names none."""
    if not _FIELD.search(report):
        return ""
    command = shlex.join(["inferbench", "init", *flags.arguments])
    return printable(f"\nTo set a field that has no flag, write a manifest to edit and run:\n  {command} > FILE\n")


def describe_limits(run: LocalRun) -> str:
    """Say what the run's figures cannot vouch for. The text is empty if there is nothing to say."""
    width = max(shutil.get_terminal_size((PIPE_WIDTH, 0)).columns, MIN_WIDTH)
    return "".join(f"\n{wrap(note, width)}\n" for note in _list_limits(run))


def _list_limits(run: LocalRun) -> list[str]:
    if not any(result.requests.succeeded for result in run.status.results):
        errors = {kind for result in run.status.results for kind in result.requests.errors}
        if errors & {f"Http{status}" for status in KEY_STATUSES}:
            return [f"With --url, a valid key in {API_KEY_VARIABLE} is all that is needed."]
        is_too_long = run.status.failure and run.status.failure.reason == FailureReason.PROMPT_TOO_LONG
        return [REFUSED] if errors and not is_too_long else []
    notes = []
    if run.status.environment.tokenizer == WORD_COUNTER.name:
        notes.append("The server's /tokenize is missing or unusable, so the prompts' lengths were counted in words.")
    if isinstance(run, ShortRun):
        notes += [*run.notes, SHORT_RUN]
    return notes
