"""Defines the flags of `init` and `run --url`, and builds the manifest that they stand for."""

import functools
import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from typing import Any

import click

from inferbench_cli.inputs import BadInputError
from inferbench_cli.quick import discovery
from inferbench_cli.quick.address import Address, parse_address
from inferbench_cli.sources.slo_edits import EXAMPLE, parse_slo
from inferbench_core.engines.adapter import API_KEY_VARIABLE
from inferbench_core.manifest import Benchmark, parse_resource
from inferbench_core.schema import Json
from inferbench_core.spec.api_rules import POOLING_APIS
from inferbench_core.spec.benchmark_spec import API_VERSION, KIND
from inferbench_core.spec.engine_spec import SERVER_TOKENIZER
from inferbench_core.spec.scenario_spec import DEFAULT_CONCURRENCY
from inferbench_core.spec.validation import ManifestError
from inferbench_core.spec.workload_spec import DEFAULT_TOKENS

# With these, four points fit in a minute, and a server that gives 10 tokens a second ends two requests in a point.
SHORT_DURATION = "5s"
SHORT_OUTPUT_TOKENS = 32
KEY_SECRET = {"name": "api-key", "key": "key"}
MAX_NAME_CHARS = 63
FLAGS_BY_FIELD = {
    "endpoint.url": "--url",
    "model.name": "--model",
    "engine.type": "--engine",
    "gpu.model": "--gpu",
    "load.concurrency": "--concurrency",
    "load.rate": "--rate",
    "load.requests": "--requests",
    "load.duration": "--duration",
    "synthetic.inputTokens": "--input-tokens",
    "synthetic.outputTokens": "--output-tokens",
    "slo.ttft": "--slo ttft",
    "slo.tpot": "--slo tpot",
    "slo.e2e": "--slo e2e",
    "slo.rate": "--slo rate",
    "slo.attainment": "--slo attainment",
}
EXCLUSIVE_FLAGS = (("concurrency", "rate"), ("requests", "duration"), ("url", "engine"), ("url", "gpu"))


@dataclass(frozen=True)
class Flags:
    """The flags as they were typed. One that was left out is None."""

    url: str | None = None
    model: str | None = None
    engine: str | None = None
    gpu: str | None = None
    concurrency: str | None = None
    rate: str | None = None
    requests: str | None = None
    duration: str | None = None
    input_tokens: str | None = None
    output_tokens: str | None = None
    slo: str | None = None

    @property
    def given(self) -> dict[str, str]:
        """Return the flags that were typed, by names such as `--input-tokens`."""
        return {f"--{name.replace('_', '-')}": text for name, text in asdict(self).items() if text is not None}

    @property
    def arguments(self) -> list[str]:
        return [word for pair in self.given.items() for word in pair]

    @property
    def is_short_run(self) -> bool:
        """Return whether the flags name a server and leave its load to us."""
        return "--url" in self.given and not {"--concurrency", "--rate", "--requests", "--duration"} & {*self.given}


def benchmark_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that describe a benchmark, and pass them to the command as `flags`."""

    def join(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> str | None:
        return ",".join(texts) if texts else None

    list_option = functools.partial(click.option, multiple=True, callback=join)

    @click.option("--url", metavar="ADDRESS", help="A server that already runs, such as localhost:8000.")
    @click.option("--model", metavar="NAME", help="The model.  [default: the one that --url serves]")
    @list_option("--concurrency", metavar="N,N", help="The numbers of clients, one point each.  [default: 1,4,16,64]")
    @list_option("--rate", metavar="N,N", help="Request rates a second, instead of numbers of clients.")
    @click.option("--requests", metavar="N", help="The requests of each point, instead of a duration.")
    @click.option("--duration", metavar="TIME", help="The length of a point.  [default: 30s; 5s for --url alone]")
    @click.option("--input-tokens", metavar="N", help="A prompt's length, or a range such as 64..512.  [default: 128]")
    @click.option("--output-tokens", metavar="N", help="A reply's length, likewise.  [default: 128; 32 with --url]")
    @list_option("--slo", metavar=EXAMPLE, help="The limits ttft, tpot and e2e, with attainment and rate.")
    @functools.wraps(command)
    def with_flags(**options: Any) -> None:
        typed = {each.name: options.pop(each.name, None) for each in fields(Flags)}
        command(flags=Flags(**typed), **options)

    return with_flags


def read_flags(flags: Flags, must_answer: bool = False) -> Benchmark:
    """Return the flags' benchmark. If they name no model, check them first, and then ask the server for its model.

    With `must_answer`, a server that does not answer is a mistake in the flags even if they name the model.
    """
    has_key = bool(os.environ.get(API_KEY_VARIABLE))
    if flags.model is not None:
        benchmark = build_benchmark(flags, flags.model, has_key)
        if must_answer:
            discovery.check_answers(benchmark.spec)
        return benchmark
    unnamed = build_benchmark(flags, "unknown", has_key)
    return build_benchmark(flags, discovery.find_model(unnamed.spec), has_key)


def build_benchmark(flags: Flags, model: str, has_key: bool = False) -> Benchmark:
    """Build the manifest, and validate it as one from a file. Raise BadInputError with the flag that is at fault."""
    for first, second in EXCLUSIVE_FLAGS:
        if {f"--{first}", f"--{second}"} <= {*flags.given}:
            raise BadInputError(f"--{first} and --{second} exclude each other; keep one")
    address = None if flags.url is None else parse_address(flags.url, has_key)
    spec = _describe_endpoint(address, model, has_key) if address else _describe_engine(flags, model)
    spec |= _drop_unset({"scenarios": _build_scenarios(flags, address), "slo": _build_slo(flags.slo)})
    resource = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name_after(model)}, "spec": spec}
    try:
        benchmark = parse_resource(resource)
    except ManifestError as error:
        raise BadInputError("\n".join(map(_name_flags, str(error).splitlines()))) from None
    assert isinstance(benchmark, Benchmark)
    return benchmark


def name_after(model: str) -> str:
    """Return a resource's name for a model, such as `qwen2-5-7b` for `Qwen/Qwen2.5-7B`."""
    last_part = model.lower().rstrip("/").rpartition("/")[2].removesuffix(".gguf")
    return "-".join(re.findall("[a-z0-9]+", last_part))[:MAX_NAME_CHARS].rstrip("-") or "benchmark"


def _describe_endpoint(address: Address, model: str, has_key: bool) -> Json:
    endpoint = {"url": address.url, "apiKeySecret": KEY_SECRET if has_key else None}
    return {"model": {"name": model, "tokenizer": SERVER_TOKENIZER}, "endpoint": _drop_unset(endpoint)}


def _describe_engine(flags: Flags, model: str) -> Json:
    engine, gpu = _drop_unset({"type": flags.engine}), _drop_unset({"model": flags.gpu})
    return _drop_unset({"model": {"name": model}, "engine": engine, "gpu": gpu})


def _build_scenarios(flags: Flags, address: Address | None) -> list[Json] | None:
    """Return the one scenario, or None if it would be the default one."""
    api = address.api if address else "chat"
    lengths = {"inputTokens": _read_value(flags.input_tokens), "outputTokens": _read_value(flags.output_tokens)}
    if address:
        defaults = {"inputTokens": DEFAULT_TOKENS, "outputTokens": None if api in POOLING_APIS else SHORT_OUTPUT_TOKENS}
        lengths = defaults | _drop_unset(lengths)
    load: Json = {
        "concurrency": _read_list("--concurrency", flags.concurrency, int),
        "rate": _read_list("--rate", flags.rate, float),
        "requests": None if flags.requests is None else _read_number("--requests", flags.requests, int),
        "duration": flags.duration and re.sub(r"^[\d.]+$", r"\g<0>s", flags.duration),
    }
    if load["requests"] and not (load["concurrency"] or load["rate"]):  # more clients would have nothing to send
        load["concurrency"] = [each for each in DEFAULT_CONCURRENCY if each <= load["requests"]]
    if flags.is_short_run:
        load |= {"concurrency": list(DEFAULT_CONCURRENCY), "duration": SHORT_DURATION}
    workload = _drop_unset({"synthetic": _drop_unset(lengths)})
    written = _drop_unset({"api": None if api == "chat" else api, "workload": workload, "load": _drop_unset(load)})
    return [{"name": api, **written}] if written else None


def _build_slo(text: str | None) -> Json | None:
    if text is None:
        return None
    slo = parse_slo(text)
    if slo.by_class:
        raise BadInputError(f"--slo: flags describe no classes, so leave out the name and write it as {EXAMPLE}")
    return slo.model_dump(mode="json", exclude_unset=True)


def _read_value(text: str | None) -> int | str | None:
    return int(text) if text and re.fullmatch("[0-9]{1,12}", text) else text


def _read_list(flag: str, text: str | None, kind: type[int | float]) -> list[float] | None:
    return None if text is None else [_read_number(flag, part, kind) for part in re.split(r"[,\s]+", text.strip("[] "))]


def _read_number(flag: str, text: str, kind: type[int | float]) -> float:
    if re.fullmatch("0[0-9]+", text):
        raise BadInputError(f"{flag}: {text} begins with a zero; write a number with no thousands separator")
    if re.fullmatch("[0-9]{1,12}", text):
        return int(text)
    if kind is float and re.fullmatch(r"[0-9]{0,12}\.[0-9]+", text):
        return float(text)
    raise BadInputError(f"{flag}: {text!r} is not a {'whole ' if kind is int else ''}number above 0")


def _drop_unset(section: Json) -> Json:
    return {name: value for name, value in section.items() if value not in (None, {})}


def _name_flags(mistake: str) -> str:
    """Reword a mistake in the manifest as one in the flags."""
    for field, flag in FLAGS_BY_FIELD.items():
        mistake = re.sub(rf"[\w.\[\]]*\b{re.escape(field)}\b(\[\d+\])?", flag, mistake)
    mistake = re.sub(r"add spec\.gpu, such as \{model: (\w+)\}", r"add one, as in --gpu \1", mistake)
    mistake = mistake.replace("set spec.endpoint", "give --url")
    mistake = mistake.replace(": use the field repeats to measure a point again", "")
    return re.sub(r"^spec\S*: ", "", mistake)
