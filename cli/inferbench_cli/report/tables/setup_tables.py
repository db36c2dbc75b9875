"""Builds the tables about whole runs: their energy and capacity, how they ended, and what ran."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod

import pandas as pd

from inferbench_cli.layouts import count_cards
from inferbench_cli.report.fleets import advise_higher_load, describe_bound, explain_unsized
from inferbench_cli.report.formatting import format_number, join_names
from inferbench_cli.report.phrases import find_remedy, label_with_load, name_setups, place_of
from inferbench_cli.report.setups import (
    NO_VALUE,
    Setup,
    SetupPoint,
    axes_of,
    group_by,
    points_of,
    select_valid,
)
from inferbench_cli.report.tables.table import (
    AXIS_MARK,
    INVALID,
    Highlighted,
    Keys,
    Row,
    Table,
    build_table,
    is_part_simulated,
    join_flags,
    keys_of,
    split_row,
)
from inferbench_core.runs.slo_verdict import explain_miss
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status.benchmark_status import Failure
from inferbench_core.status.results import Capacity, Caveat

MAX_MATRIX_COLUMNS = 8
WHERE = "where"  # the heading of the column that says which set-ups or points a row is about


def tabulate_setups(
    title: str,
    setups: list[Setup],
    rows: Callable[[Setup], Iterable[Row]],
    note: str = "",
    key_headings: Sequence[str] = (),
) -> Table | None:
    is_mixed = is_part_simulated(setups)

    def keys(setup: Setup) -> Keys:
        found = {
            "simulated": is_mixed and setup.simulated,
            "simulated GPU": not setup.simulated and any(point.has_simulated_gpu for point in setup.points),
            INVALID: setup.points and not select_valid(setup.points),
        }
        flags = join_flags(found, is_invalid=bool(found[INVALID]))
        return Keys((keys_of(setup) or {"benchmark": setup.label}) | {"": flags}, setup)

    pairs = (split_row(keys(setup), row, key_headings) for setup in setups for row in rows(setup))
    return build_table(title, pairs, setups, note)


def build_run_energy(setups: list[Setup]) -> Table | None:
    note = "From the first warm-up to the end of the last point, pauses included."
    measured = [setup for setup in setups if setup.watt_hours]
    if unmeasured := [setup for setup in setups if setup.points and not setup.watt_hours]:
        note += f" It is not known for {name_setups(unmeasured, setups)}."
    return tabulate_setups(
        "Energy of each run", measured, lambda each: [{"energy\nWh": format_number(each.watt_hours)}], note
    )


def build_capacity(setups: list[Setup]) -> Table | None:
    def rows(setup: Setup) -> Iterator[Row]:
        status, price = setup.entry.status, setup.entry.spec.cost
        found: dict[str, dict[str, str | None]] = {}
        for search in status.searches:
            load = f"{'at least ' if search.at_least else ''}{search.load:.4g}" if search.load else None
            if search.outcome == "GaveUp" and search.lowest_missed:
                load = f"below {search.lowest_missed:.4g}"
            probes = str(len(search.probes)) if search.probes else None
            outcome = "unfinished" if search.outcome == "Searching" and status.failure else search.outcome
            found[search.scenario] = {"search": outcome, f"highest\n{search.over}": load, "probes": probes}
        for need in status.capacity:
            unit, size = _name_capacity_units(setup.entry.spec, need)
            found.setdefault(need.scenario, {}).update(
                {
                    f"{unit} serves\nrequests/s": format_number(need.rate_per_replica),
                    "at a peak of\nrequests/s": format_number(peak) if (peak := need.peak_rate_per_replica) else None,
                    "which is times\nthe recording": f"{need.speed_per_replica:.4g}"
                    if need.speed_per_replica
                    else None,
                    size: f"{describe_bound(setup, need)}{need.pods or need.replicas}",
                    "GPUs": str(need.gpus) if need.gpus else None,
                    f"price\n{price and price.currency}/h": f"{need.cost_per_hour:,.2f}"
                    if need.cost_per_hour
                    else None,
                }
            )
        for scenario, why in explain_unsized(setup).items():
            found.setdefault(scenario, {})["not sized, as"] = why
        return ({"scenario": scenario} | row for scenario, row in found.items())

    advice = {
        f'"{describe_bound(setup, need).strip().capitalize()}": {text}': None
        for setup in setups
        for need in setup.entry.status.capacity
        if (text := advise_higher_load(setup, need))
    }
    return tabulate_setups("Capacity within the SLO", setups, rows, " ".join(advice))


def _name_capacity_units(spec: Spec, need: Capacity) -> tuple[str, str]:
    """Return what serves a capacity's rate, and what its size counts."""
    if spec.endpoint:
        return "the endpoint", "pods" if need.pods else "copies of all that\nstands behind it"
    return ("the layout", "copies of\nthe layout") if spec.for_prefill() else ("a replica", "replicas")


def build_compatibility(setups: list[Setup]) -> Table | None:
    """Return each cell's outcome, with the shortest axes across the top, or None if every cell ran."""
    axes = axes_of(setups)
    if not axes or all(setup.has_valid_run for setup in setups):
        return None
    sizes = {axis: len({setup.values[axis] for setup in setups}) for axis in axes}
    across: list[str] = []
    for axis in sorted(axes, key=sizes.__getitem__)[:-1]:
        if prod(sizes[each] for each in (*across, axis)) <= MAX_MATRIX_COLUMNS:
            across.append(axis)
    down, is_mixed = [axis for axis in axes if axis not in across], is_part_simulated(setups)
    rows = [
        (
            Keys({AXIS_MARK + axis: some[0].values[axis] for axis in down}, *some),
            {
                "\n".join(each.words[axis] for axis in across) or "outcome": _format_outcome(each, is_mixed)
                for each in some
            },
        )
        for some in group_by(setups, lambda setup: tuple(setup.values[axis] for axis in down)).values()
    ]
    table = build_table("Compatibility", rows, setups)
    return table and replace(table, kind="outcomes")


def _format_outcome(setup: Setup, is_mixed: bool) -> str:
    text = f"{setup.outcome} (simulated)" if is_mixed and setup.simulated else setup.outcome
    return text if setup.has_valid_run else Highlighted(text)


def build_outcomes(setups: list[Setup]) -> Table | None:
    """Return how many cells had each outcome, for each value of each axis."""
    if len(axes := axes_of(setups)) < 2 or all(setup.has_valid_run for setup in setups):
        return None
    cells = pd.DataFrame(
        [(axis, setup.values[axis], setup.outcome) for axis in axes for setup in setups],
        columns=["axis", "value", "outcome"],
    )
    counts = cells.groupby(["axis", "value", "outcome"], sort=False).size().unstack(fill_value=0, sort=False)
    counts = pd.DataFrame(counts)[counts.sum().sort_values(ascending=False, kind="stable").index]
    counts.insert(0, "cells", counts.sum(axis=1))
    frame = counts.map(lambda count: str(count or NO_VALUE))
    return Table("Outcomes by axis", frame, simulated=all(setup.simulated for setup in setups))


def build_failures(setups: list[Setup]) -> Table | None:
    """Return the causes of failure. Set-ups that failed with the same message share a row."""
    failed = [(setup, failure) for setup in setups if (failure := setup.entry.status.failure)]
    rows = [
        (
            Keys({"cause": reason}, *(setup for setup, _ in some)),
            {
                WHERE: name_setups((setup for setup, _ in some), setups) if len(setups) > 1 else None,
                **_describe_failure(some[0][1]),
            },
        )
        for (reason, _), some in sorted(group_by(failed, lambda pair: (pair[1].reason, pair[1].message)).items())
    ]
    return _as_prose(build_table("Causes of failure", rows, (setup for setup, _ in failed)))


def _describe_failure(failure: Failure) -> Row:
    remedy = find_remedy(failure)
    return {"message": failure.message.removesuffix(f" {remedy}") if remedy else failure.message, "remedy": remedy}


def build_missed_slos(setups: list[Setup]) -> Table | None:
    """Return why each set-up missed the SLO in each scenario, at the lightest load at which it did."""
    first_misses = [point for point in points_of(setups) if point.is_first_miss]
    rows = [
        (
            Keys(
                {"point": f"{point.setup.label}, {place_of(point)}" if len(setups) > 1 else place_of(point)},
                point.setup,
            ),
            {"why": explain_miss(point.result)},
        )
        for point in first_misses
    ]
    return _as_prose(build_table("Where the SLO is first missed", rows, (point.setup for point in first_misses)))


def build_warnings(setups: list[Setup]) -> Table | None:
    """Return a row for each warning's reason, with the message of its first occurrence."""
    cases: list[tuple[Caveat, Setup, SetupPoint | None]] = [
        (warning, point.setup, point) for point in points_of(setups) for warning in point.result.warnings
    ]
    at_points = {(warning.reason, setup) for warning, setup, _ in cases}
    cases += [
        (warning, setup, None)
        for setup in setups
        for warning in setup.entry.status.warnings
        if (warning.reason, setup) not in at_points
    ]
    rows = []
    for reason, some in group_by(cases, lambda case: case[0].reason).items():
        first, setup, point = some[0]
        scenarios = group_by((point for _, _, point in some if point), lambda point: point.result.scenario)
        places = "; ".join(
            f"{name} at {join_names(each.result.load for each in own)}" for name, own in scenarios.items()
        )
        where = name_setups((setup for _, setup, _ in some), setups) if len(setups) > 1 else places
        example = (
            f"{label_with_load(point) if point else setup.label}" if len(setups) > 1 else point and place_of(point)
        )
        differ = any(warning.message != first.message for warning, _, _ in some)
        message = f"For {example}: {first.message}" if differ else first.message
        keys = Keys({"warning": reason}, *dict.fromkeys(setup for _, setup, _ in some))
        rows.append((keys, {WHERE: where or None, "message": message}))
    return _as_prose(build_table("Warnings", rows, (setup for _, setup, _ in cases)))


def _as_prose(table: Table | None) -> Table | None:
    return table and replace(table, kind="prose")


def build_facts(setups: list[Setup], with_commands: bool = True) -> Iterator[Table]:
    """Yield a table of the facts that all set-ups share, and then one of the facts in which they differ."""
    facts = {
        setup: {fact: text for fact, text in _collect_facts(setup).items() if with_commands or "command" not in fact}
        for setup in setups
        if setup.entry.status.phase
    }
    if not facts:
        return
    frame = pd.DataFrame([dict(each) for each in facts.values()], dtype=object)
    measured = frame[[bool(setup.points) for setup in facts]]  # a run that failed to start records fewer facts
    shared = [fact for fact in frame if frame[fact].nunique() == 1 and measured[fact].notna().all()]
    rows = [({"": str(fact)}, {"\n": frame[fact].dropna().iloc[0]}) for fact in shared]
    if common := _as_prose(build_table("Common to all" if len(setups) > 1 else "What ran", rows, facts)):
        yield common
    axes = axes_of(setups)
    already_shown = {
        *shared,
        *(axis for axis in axes if all(own.get(axis) == each.entry.values.get(axis) for each, own in facts.items())),
    }
    rest = {
        setup: {fact: text for fact, text in own.items() if fact not in already_shown} for setup, own in facts.items()
    }
    if table := tabulate_setups("Each set-up", list(facts), lambda setup: [rest[setup]]):
        yield replace(table, kind="facts")


def _collect_facts(setup: Setup) -> Row:
    spec, run, found = setup.entry.spec, setup.entry.status.run, setup.entry.status.environment
    router = spec.engine.router if spec.engine else None
    return {
        "model": spec.model.name,
        "model commit": found.model_commit,
        "engine": spec.engine.type if spec.engine else None,
        "endpoint": spec.endpoint.url if spec.endpoint and not setup.entry.is_imported else None,
        "engine version": found.engine_version,
        "GPUs": " + ".join(f"{count} x {card}" for card, count in count_cards(spec, found).items()) or None,
        "GPU partition": found.gpu_partition,
        "GPU sharing": found.gpu_sharing,
        "driver": found.driver_version,
        "node": found.node,
        "CUDA graphs": {True: "on", False: "off", None: None}[found.cuda_graphs],
        "Quantization": found.quantization,
        "KV cache of a replica, tokens": f"{found.kv_cache_tokens:,}" if found.kv_cache_tokens else None,
        "start-up, s": format_number(found.startup_seconds) if found.startup_seconds else None,
        "started": f"{run.started_at:%Y-%m-%d %H:%M:%S %Z}" if run else None,
        "finished": f"{run.finished_at:%Y-%m-%d %H:%M:%S %Z}" if run and run.finished_at else None,
        "GPU telemetry": found.telemetry,
        "tokenizer": found.tokenizer or None,
        "clock": found.clock,
        "image": found.image,
        "image digest": found.image_digest,
        "program": found.program,
        "command": found.command,
        "prefill command": found.prefill_command,
        "router": router.type if router else None,
        "router image digest": found.router_image_digest,
        "router command": found.router_command,
        "without effect": ", ".join(field.removeprefix("spec.") for field in found.unused_fields) or None,
        "data digests": ", ".join(f"{name}: {digest}" for name, digest in found.data_digests.items()) or None,
        "inferbench version": found.inferbench_version,
    }
