"""Rewrites a spec so that the simulator stands in for its engine in a rehearsal."""

import re
from collections.abc import Container, Sequence
from itertools import pairwise

from inferbench_cli.rehearsal import virtual_routing
from inferbench_cli.study import REHEARSAL_RUN_ID
from inferbench_core.deployment.preflight import forecast
from inferbench_core.engines.settings import Settings
from inferbench_core.manifest import Benchmark, Suite, parse_resource
from inferbench_core.schema import Json
from inferbench_core.spec.benchmark_spec import Spec, TelemetrySpec
from inferbench_core.spec.engine_spec import Engine, ModelSpec
from inferbench_core.spec.gate_spec import LAST_PASSED
from inferbench_core.spec.layout_spec import Router
from inferbench_core.spec.scenario_spec import Request
from inferbench_core.status.benchmark_status import Failure
from inferbench_core.suites.space import FATAL_FORECASTS

NO_WEIGHTS = "simulated/weights"  # It has the form of a hub id, so that no file is looked for.
NEED_WHOLE_CONTEXT = ("vllm", "triton")
# The simulator's flag for each engine's own flags and variables.
FLAGS = {
    "--memory-fraction": ("--gpu-memory-utilization", "--mem-fraction-static", "--cuda-memory-fraction"),
    "--prefill-tokens-per-step": ("--max-num-batched-tokens", "--chunked-prefill-size"),
    "--disk-cache-gb": ("GALAHAD_DISK_BUDGET_GB", "LMCACHE_MAX_LOCAL_DISK_SIZE"),
}
PATTERNS = {
    "--memory-fraction": r"0?\.\d+|1(\.0+)?",
    "--prefill-tokens-per-step": r"[1-9]\d{2,8}",
    "--disk-cache-gb": r"\d{1,6}(\.\d+)?",
}
# The fields that a rehearsal ignores, apart from those that depend on the engine's type.
IGNORED = {
    "model": ("source", "revision", "tokenizer"),
    "engine": ("image", "command", "config", "speculative", "podTemplate"),
    "engine.parallelism": ("expert",),
    "engine.router": ("image", "podTemplate"),
    "engine.prefill.parallelism": ("expert",),
    "engine.prefill.gpu": ("nodeSelector", "exclusiveNode", "allocation"),
    "gpu": ("nodeSelector", "exclusiveNode", "allocation"),
    "loadgen": ("replicas", "maxReplicas", "podTemplate"),
}
IGNORED_IN_REQUEST = ("temperature", "jsonSchema", "extraBody", "sessionHeader")
# These have an effect only if the simulator knows both the model's size and the card.
SIZING_FIELDS = (
    "spec.model.name",
    "spec.gpu.model",
    "spec.engine.dtype",
    "spec.engine.quantization",
    "spec.engine.eager",
)
_FLAG = re.compile(r"--?[A-Za-z][\w.-]{0,63}")


def set_rehearsal_run_id(found: Benchmark | Suite) -> Benchmark | Suite:
    """Give the resource its own runId, so that a rehearsal and a real run never resume each other's results."""
    return parse_resource(found.resource | {"spec": found.resource["spec"] | {"runId": REHEARSAL_RUN_ID}})


def drop_remote_storage(spec: Spec) -> Spec:
    """Remove the artifacts, and take a baseline from the results folder unless it is another folder."""
    if spec.baseline and not spec.baseline.folder:
        spec = spec.replace(baseline=spec.baseline.replace(source=LAST_PASSED))
    return spec.replace(artifacts=None)


def replace_engine(spec: Spec) -> Spec:
    """Return a spec with the same load and GPUs on the simulator. It needs no weights, keys, endpoint or exporter."""
    engine = spec.engine or Engine()
    if engine.type != "simulator":
        shared = {name: getattr(engine, name) for name in Settings.model_fields.keys() - {"config"}}
        prefill = engine.prefill and engine.prefill.replace(args=_translate_arguments(engine, engine.prefill.args))
        arguments = _translate_arguments(engine)
        engine = Engine().replace(type="simulator", args=arguments, replicas=engine.replicas, prefill=prefill, **shared)
    adapters = spec.model.adapters and [each.replace(source=NO_WEIGHTS) for each in spec.model.adapters]
    return drop_remote_storage(spec).replace(
        model=ModelSpec(name=spec.model.name).replace(adapters=adapters),
        engine=engine.replace(speculative=None, env=[], api_key_secret=None),
        endpoint=None,
        telemetry=TelemetrySpec(source="none" if spec.telemetry.source == "none" else "auto"),
    )


def drop_router(spec: Spec) -> Spec:
    """Return a spec that needs no router's program on this machine. Prefill would bring a router back."""
    assert spec.engine
    return spec.replace(engine=spec.engine.replace(router=None, prefill=None))


def list_unused_fields(spec: Spec) -> list[str]:
    """Return the paths of a resolved spec's settings that have no effect in a rehearsal. A name may follow a path."""
    written = spec.model_dump(mode="json", exclude_defaults=True)
    paths = [f"{path}.{name}" for path, names in IGNORED.items() for name in names if name in _look_up(written, path)]
    router = spec.engine.router if spec.engine else None
    for scenario in spec.scenarios:
        paths += _list_unused_request_fields(f"scenarios.{scenario.name}", scenario.request, router)
        for entry in scenario.mix or []:
            paths += _list_unused_request_fields(f"scenarios.{scenario.name}.mix.{entry.name}", entry.request, router)
    if router:
        paths += _list_unused_flags("engine.router.args", router.args, virtual_routing.read_flags(router))
        if router.policy not in virtual_routing.MODELLED_POLICIES:
            paths.append("engine.router.policy")
        if router.policy not in virtual_routing.AFFINITY_POLICIES:
            paths.append("engine.router.type")
    if spec.endpoint:
        paths.append("endpoint")
    if (engine := spec.engine) and engine.type != "simulator":
        simulated = _find_simulated(engine).keys()
        paths += ["engine.type", *_list_unused_flags("engine.args", engine.args, simulated)]
        of_prefill = engine.prefill.args if engine.prefill else []
        paths += _list_unused_flags("engine.prefill.args", of_prefill, _find_simulated(engine, of_prefill))
        paths += [f"engine.env {variable.name}" for variable in engine.env if variable.name not in simulated]
    return [f"spec.{path}" for path in paths]


def _look_up(written: Json, path: str) -> Json:
    for name in path.split("."):
        written = written.get(name, {})
    return written


def _list_unused_flags(path: str, arguments: Sequence[str], simulated: Container[str]) -> list[str]:
    flags = dict.fromkeys(word.partition("=")[0] for word in arguments)
    return [f"{path} {flag}" for flag in flags if _FLAG.fullmatch(flag) and flag not in simulated]


def _list_unused_request_fields(path: str, request: Request | None, router: Router | None) -> list[str]:
    written = request.model_dump(exclude_defaults=True) if request else {}
    if router and virtual_routing.follows_header(router, written.get("sessionHeader", "")):
        del written["sessionHeader"]
    return [f"{path}.request.{name}" for name in IGNORED_IN_REQUEST if name in written]


def predict_failure(spec: Spec) -> Failure | None:
    """Return the failure that a resolved spec's real engine would have on its GPU. The simulator runs on any card."""
    found = next((each for each in forecast(spec) if each.reason in FATAL_FORECASTS), None)
    return Failure(reason=found.reason, message=f"Foreseen in a rehearsal: {found.message}") if found else None


def _find_simulated(engine: Engine, more_arguments: Sequence[str] = ()) -> dict[str, tuple[str, str]]:
    """Return the simulator's flag and its value, for each of the engine's flags and variables that it can read."""
    given = dict(pairwise(part for each in (*engine.args, *more_arguments) for part in each.split("=", 1)))
    given |= {each.name: each.value or "" for each in engine.env}
    return {
        name: (flag, given[name])
        for flag, names in FLAGS.items()
        for name in names
        if re.fullmatch(PATTERNS[flag], given.get(name, ""))
    }


def _translate_arguments(engine: Engine, more_arguments: Sequence[str] = ()) -> list[str]:
    words = [word for pair in _find_simulated(engine, more_arguments).values() for word in pair]
    return [*words, "--whole-context"] if engine.type in NEED_WHOLE_CONTEXT else words
