"""Builds `scenario.load`, which says what was sent."""

from inferbench_cli.formats.llmd.fields import hash_config
from inferbench_cli.study import Entry
from inferbench_core.measurement.records import Measurement
from inferbench_core.schema import Json
from inferbench_core.spec import lengths
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.spec.workload_spec import Synthetic
from inferbench_core.status.results import Result


def build_load(entry: Entry, result: Result, stage: int, repeats: list[Measurement]) -> Json | None:
    """Return the load, or None if its required input length is known from neither the spec nor a successful request."""
    scenario = entry.spec.scenario(result.scenario)
    # The workload of an imported file only gives the range of its lengths.
    synthetic = None if scenario.mix or entry.is_imported else _find_synthetic(scenario)
    if not (input_length := _describe_input(synthetic, result)):
        return None
    config = scenario.model_dump(mode="json", exclude_defaults=True)
    spans = scenario.load.stage_spans
    is_enforced = synthetic and not scenario.is_pooling and scenario.request.ignore_eos is not False
    return {
        "metadata": {
            "cfg_id": hash_config([config, result.title]),
            "description": result.title,
            "treatment": scenario.name,
        },
        "standardized": {
            **_describe_tool(entry, repeats),
            "source": _find_source(entry, scenario),
            "stage": stage,
            "input_seq_len": input_length,
            "output_seq_len": _describe_lengths(synthetic.output_tokens) if synthetic and is_enforced else None,
            "prefix": _describe_prefix(synthetic) if synthetic else None,
            "multi_turn": _describe_turns(scenario, synthetic),
            "rate_qps": spans[stage].mean_rate if spans else result.rate,
            "concurrency": result.concurrency or scenario.load.max_in_flight,
        },
        "native": {"config": None if entry.is_imported else config},
    }


def _find_synthetic(scenario: Scenario) -> Synthetic | None:
    return None if scenario.workload.source else scenario.workload.synthetic or Synthetic()


def _describe_tool(entry: Entry, repeats: list[Measurement]) -> Json:
    if entry.is_imported:
        return {"tool": next((each.imported.tool for each in repeats if each.imported), ""), "tool_version": ""}
    version = entry.status.environment.inferbench_version
    pods = max((each.loadgen.pods for each in repeats if each.loadgen), default=entry.spec.loadgen.replicas)
    return {"tool": "inferbench", "tool_version": version or "", "parallelism": pods}


def _find_source(entry: Entry, scenario: Scenario) -> str:
    """Say where the prompts' tokens came from. A trace may hold its text or only lengths, so that is unknown."""
    found = {
        "unknown" if entry.is_imported or each.workload.trace else "sampled" if each.workload.dataset else "random"
        for each in scenario.classes
    }
    return found.pop() if len(found) == 1 else "unknown"


def _describe_input(synthetic: Synthetic | None, result: Result) -> Json | None:
    """Return the lengths that the spec asks for, if they are those of a whole request, or else the measured mean."""
    if synthetic and synthetic.turns == 1 and (synthetic.batch_size or 1) == 1 and not synthetic.images:
        return _describe_lengths(synthetic.input_tokens)
    if not result.requests.succeeded:
        return None
    return {"distribution": "other", "value": round(result.tokens.input / result.requests.succeeded, 3)}


def _describe_lengths(written: int | str) -> Json:
    shape, first, second = lengths.parse(written)
    if shape != "uniform":
        return {"distribution": "gaussian" if shape == "normal" else "other", "value": first, "std_dev": second}
    if first == second:
        return {"distribution": "fixed", "value": first}
    return {"distribution": "uniform", "value": (first + second) / 2, "min": first, "max": second}


def _describe_prefix(synthetic: Synthetic) -> Json | None:
    """Return the shared prefixes. The schema needs the prompts in a group, which only `prompts` limits."""
    if not (synthetic.shared_prefix_tokens and synthetic.prompts) or synthetic.prompts % synthetic.prefix_groups:
        return None
    return {
        "prefix_len": _describe_lengths(synthetic.shared_prefix_tokens),
        "num_groups": synthetic.prefix_groups,
        "num_users_per_group": synthetic.prompts // synthetic.prefix_groups,
        "num_prefixes": 1,
    }


def _describe_turns(scenario: Scenario, synthetic: Synthetic | None) -> Json | None:
    if not any(each.workload.has_turns for each in scenario.classes):
        return None
    return {"enabled": True, "max_turns": _describe_lengths(synthetic.turns) if synthetic else None}
