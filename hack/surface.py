"""Maintain surface.yaml, the list of fields, commands and metrics that users rely on.

Additions are written to the file. A change that would break users fails, and is named. With --check, nothing is
written, and an addition that is not yet listed fails too.
"""

import hashlib
import inspect
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import yaml
from generate import KINDS, ROOT, default_of, schema_of
from prometheus_client import Metric
from prometheus_client.parser import text_string_to_metric_families

from inferbench_cli import notebook
from inferbench_cli.main import main as inferbench
from inferbench_core.engines.adapter import COUNTERS, GAUGES
from inferbench_core.measurement.protocol import Assignment, ReplicaTarget
from inferbench_core.measurement.records import Point
from inferbench_core.schema import Json
from inferbench_core.spec.benchmark_spec import API_VERSION
from inferbench_core.spec.load_spec import Load, Stage
from inferbench_core.spec.scenario_spec import Scenario, TrafficClass
from inferbench_core.spec.slo_spec import Slo
from inferbench_loadgen import live_metrics as loadgen
from inferbench_loadgen.telemetry.metrics_pages import GpuPage
from inferbench_operator.runtime.metrics import Metrics
from inferbench_operator.runtime.series import SPEND_PARTS
from inferbench_simulator.command import main as simulator

SNAPSHOT = ROOT / "surface.yaml"
CHART = ROOT / "charts/inferbench"
STORED = ROOT / "tests/formats/1"
HEAD = """\
# What users build on. `make generate` adds to this list and loosens it, and refuses to remove or tighten anything.
# To break something on purpose, edit its line by hand. See docs/internals/contributing.md#compatibility.
"""

Entries = Iterator[tuple[str, Json]]  # a name, and the facts that are promised of it
Surface = dict[str, Json]

LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
CONSTRAINTS = ("type", "enum", "format", "rule", *LOWER_BOUNDS, *UPPER_BOUNDS)  # Dropping one breaks nobody.


def fields(name: str, schema: Json, definitions: Json, is_required: bool = False) -> Entries:
    if reference := schema.get("$ref"):
        schema = definitions[reference.rpartition("/")[2]]
    if schema.get("x-kubernetes-int-or-string"):
        schema = schema | {"type": ["integer", "string"]}
    facts = {key: schema[key] for key in CONSTRAINTS if key in schema}
    rules = schema.get("x-kubernetes-validations", [])
    across_fields = rules if "properties" in schema else []
    if text := "".join([schema.get("pattern", ""), *(each["rule"] for each in rules if not across_fields)]):
        facts["rule"] = _digest(text)
    if default := default_of(schema):
        facts["default"] = default
    yield name, facts | ({"required": True} if is_required else {})
    for each in across_fields:
        yield name + _digest(each["rule"]), {"says": each["message"]}
    for key, inner in schema.get("properties", {}).items():
        yield from fields(f"{name}.{key}", inner, definitions, key in schema.get("required", []))
    for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from fields(name + suffix, schema[key], definitions)


def _digest(rule: str) -> str:
    return "#" + hashlib.sha256(rule.encode()).hexdigest()[:6]


def resources() -> Entries:
    for kind in KINDS:
        yield kind.short_name, {"names": [kind.name, kind.plural], "versions": [API_VERSION]}
        yield from fields(f"{kind.short_name}.spec", schema_of(kind.spec), {})
        yield from fields(f"{kind.short_name}.status", schema_of(kind.status), {})


def chart() -> Entries:
    schema = json.loads((CHART / "values.schema.json").read_text("utf-8"))
    values = yaml.safe_load((CHART / "values.yaml").read_text("utf-8"))
    for name, facts in fields("values", schema, schema["definitions"]):
        value = values
        for key in name.split(".")[1:]:
            value = value.get(key) if isinstance(value, dict) else None
        yield name, facts | ({} if isinstance(value, dict | None) else {"default": value})


def commands() -> Entries:
    for program, group in (("inferbench", inferbench), ("inferbench_simulator", simulator)):
        context = click.Context(group)
        for name in group.list_commands(context):
            command = group.get_command(context, name)
            assert command
            yield f"{program}.{name}", {}
            for position, each in enumerate(command.params, 1):
                is_option = isinstance(each, click.Option)
                yield f"{program}.{name}.{max(each.opts, key=len) if is_option else position}", _parameter(each)


def _parameter(parameter: click.Parameter) -> Json:
    info = parameter.to_info_dict()
    facts = {
        "flags": parameter.opts + parameter.secondary_opts if isinstance(parameter, click.Option) else None,
        "takes": "nothing" if info.get("is_flag") else "a value",
        "repeats": parameter.multiple or parameter.nargs == -1 or None,
        "type": {"integer": "integer", "float": "number"}.get(parameter.type.name.split()[0]),
        "enum": list(info["type"].get("choices", [])) or None,
        "minimum": info["type"].get("min"),
        "maximum": info["type"].get("max"),
        "default": parameter.default if isinstance(parameter.default, str | int | float) else None,
        "required": parameter.required or None,
    }
    return {key: value for key, value in facts.items() if value is not None}


def metrics() -> Entries:
    """Yield each metric with its type and labels. Sample data is fed in first, as only a series shows its labels."""
    live = loadgen.LiveMetrics("benchmark")
    mix = [TrafficClass(name="chat"), TrafficClass(name="index", api="embeddings")]
    scenario = Scenario(name="chat", mix=mix, load=Load(stages=[Stage(rate=1, duration="1m")]))
    with live.point(Assignment(point=Point(scenario="chat", rate=1, repeat=1), slo=Slo(e2e="1s")), True, scenario):
        values = {field: 1.0 for field, *_ in (loadgen.GPU_SERIES | loadgen.ENGINE_SERIES).values()}
        live.observe_gpus(None, GpuPage("dcgm", {"uuid": values}, has_gpus=True, shared=False, simulated=True))
        live.observe_replicas([(ReplicaTarget(name="engine-0"), dict.fromkeys(GAUGES + COUNTERS, 1.0))])
        live.observe_engine(values)
    kept, crowded = Metrics(), Metrics(max_scrape_mib=1)
    for path in [STORED / "benchmark/result.json", *STORED.glob("suite/*/result.json")]:
        resource = json.loads(path.read_text("utf-8"))
        resource["metadata"] |= {"namespace": "default", "uid": str(path), "generation": 1}
        resource["status"]["observedGeneration"] = 1
        for result in resource["status"].get("results", []):  # A point's figures stand in for a class's and a stage's.
            result |= {"classes": [result | {"name": "chat"}], "stages": [result | {"rate": 1}]}
            _add_deployment_figures(result)
        kept.benchmarks.update(resource)
        if path.parent.name == "benchmark":
            for spender in _list_spenders(resource):
                kept.benchmarks.update(spender)
            too_many = {"results": resource["status"]["results"] * 100}
            crowded.benchmarks.update(resource | {"status": resource["status"] | too_many})
    pages = b"".join([*crowded.render(), *kept.render()]).decode()
    of_operator = dict(_families(text_string_to_metric_families(pages)))
    yield from sorted([*_families(live.registry.collect()), *of_operator.items()])


def _list_spenders(benchmark: Json) -> Iterator[Json]:
    """Yield a benchmark and a suite that have spent something, with a budget in each unit."""
    spend = {"gpuSeconds": 4, "cost": 1, "currency": "USD"} | {f"{part}Seconds": 1 for part in SPEND_PARTS}
    status = benchmark["status"] | {"run": benchmark["status"]["run"] | {"spend": spend}}
    for kind in KINDS:
        for unit in ("gpuHours", "cost"):
            name = f"{kind.short_name}-{unit}"
            metadata = benchmark["metadata"] | {"name": name, "uid": name}
            spec = benchmark["spec"] | {"budget": {unit: 1}}
            yield benchmark | {"kind": kind.name, "metadata": metadata, "spec": spec, "status": status}


def _add_deployment_figures(result: Json) -> None:
    """Give a stored result of one engine the figures that only a deployment of several has."""
    engine = {"peakQueueDepth": 1, "prefixCacheHitRate": 1, "kvTransferredBytes": 1}
    gpu = {"source": "dcgm", "utilizationPercent": 1}
    result["replicas"] = [{"name": "engine-0", "role": "replica", "share": 1, "engine": engine, "gpu": gpu}]
    result["engine"] = engine | result.get("engine", {})
    result["throughput"]["outputTokensPerSecondPerGpu"] = 1


def _families(families: Iterable[Metric]) -> Entries:
    for family in families:
        if family.name.startswith("inferbench_") and not family.name.endswith("_created"):
            labels = sorted({label for sample in family.samples for label in sample.labels} - {"le"})
            name = f"{family.name}_total" if family.type == "counter" else family.name
            yield name, {"kind": family.type, "labels": labels}


def python() -> Entries:
    yield "load", {}
    for position, (name, each) in enumerate(inspect.signature(notebook.load).parameters.items(), 1):
        place = {} if each.kind is each.KEYWORD_ONLY else {"position": position}
        yield f"load.{name}", place | ({"required": True} if each.default is each.empty else {"default": each.default})
    frames = notebook.load(STORED / "suite")
    for table in (name for name in dir(frames) if not name.startswith("_")):
        for column, kind in getattr(frames, table).dtypes.items():
            yield f"frames.{table}.{re.sub('^axis_.*', 'axis_NAME', column)}", {"dtype": str(kind)}


def current() -> Surface:
    return {name: facts for part in (resources, chart, commands, metrics, python) for name, facts in part()}


def breaks(promised: Surface, present: Surface) -> Iterator[str]:
    """Yield a message for each difference from the promised surface that would break users."""
    for name, before in promised.items():
        if "#" in name:
            continue  # Dropping a rule only accepts more, so it breaks nobody.
        if (after := present.get(name)) is None:
            yield f"{name} is gone"
            continue
        for fact in before | after:
            if fact == "default" and before.get("required") and "default" not in before:
                continue  # everyone gives a value already
            old, new = before.get(fact), after.get(fact)
            if old != new and not _is_harmless(name, fact, old, new):
                yield f"{name}: {fact} went from {'none' if old is None else old} to {'none' if new is None else new}"
    for name, after in present.items():
        if name not in promised and after.get("required") and name.rpartition(".")[0] in promised:
            yield f"{name} is new, and required"
        if name not in promised and "#" in name and name.partition("#")[0] in promised:
            yield f"a rule is new or changed ({after['says']}); if all that was valid still is, add `{name}: {{}}`"


def _is_harmless(name: str, fact: str, old: object, new: object) -> bool:
    if fact == "default":
        return False  # a manifest that stays the same would measure something else
    if fact in ("required", "type") and name.split(".")[1:2] == ["status"]:
        return False  # readers rely on it, and stored results were written to it
    if fact in ("required", *CONSTRAINTS) and None in (old, new):
        return new is None
    if isinstance(old, int | float) and isinstance(new, int | float) and fact in LOWER_BOUNDS + UPPER_BOUNDS:
        return new < old if fact in LOWER_BOUNDS else new > old
    if isinstance(new, list):
        return all(each in new for each in (old if isinstance(old, list) else [old]))
    return old is None


def text_of(surface: Surface) -> str:
    def line(name: str, facts: Json) -> str:
        return f"{name}: {yaml.safe_dump(facts, default_flow_style=True, sort_keys=False, width=10_000)}"

    return HEAD + "".join(line(name, facts) for name, facts in surface.items())


def keep(path: Path, present: Surface, may_write: bool) -> None:
    """Exit if the present surface breaks the file's. Otherwise update the file or, if it may not, exit when it is
    stale."""
    promised = yaml.safe_load(path.read_text("utf-8"))
    if broken := list(breaks(promised, present)):
        sys.exit("\n  ".join([f"This would break users. Undo it or, if it is meant, edit {path.name}:", *broken]))
    if may_write:
        path.write_text(text_of(present), "utf-8")
    elif promised != present:
        sys.exit(f"{path.name} is stale: run `make generate`")


if __name__ == "__main__":
    keep(SNAPSHOT, current(), "--check" not in sys.argv)
