"""A status as text for a terminal."""

import textwrap
from collections.abc import Callable

from inferbench_core.cells import title_of
from inferbench_core.results import Capacity, Distribution, Result
from inferbench_core.scoring import best_point
from inferbench_core.status import Status
from inferbench_core.suite_status import SuiteStatus

WIDTH = 100
SIMULATED = "SIMULATED: no real engine was measured"
LOAD_HEADINGS = {"concurrency": "clients", "rate": "req/s", "speed": "speed"}


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _median_and_tail(latency: Distribution | None) -> str:
    return f"{_number(latency.p50)} / {_number(latency.p99)}" if latency else "-"


def _attainment(result: Result) -> str | None:
    if not result.goodput or result.goodput.attainment is None:
        return None
    # Rounded down, so that a miss never reads as the target.
    return f"{int(result.goodput.attainment * 1000 + 1e-6) / 10:g}% {'met' if result.goodput.slo_met else 'missed'}"


def _digits(value: float | None) -> str | None:
    return None if value is None else _number(value) if value >= 1 else f"{value:.3g}"


def _cost(result: Result) -> str | None:
    cost = result.cost
    return (
        f"{_digits(cost.per_million_output_tokens)} {cost.currency}"
        if cost and cost.per_million_output_tokens
        else None
    )


# A column that no point has a value for is left out.
COLUMNS: dict[tuple[str, str], Callable[[Result], str | None]] = {
    ("requests", "ok"): lambda result: str(result.requests.succeeded),
    ("", "failed"): lambda result: str(result.requests.failed) if result.requests.failed else None,
    ("", "correct"): lambda result: None if result.requests.correct is None else str(result.requests.correct),
    ("output", "tokens/s"): lambda result: _number(result.throughput.output_tokens_per_second),
    ("queue ms", "p99"): lambda result: _number(result.queue_ms.p99) if result.queue_ms else None,
    ("TTFT ms", "p50 / p99"): lambda result: _median_and_tail(result.ttft_ms),
    ("TPOT ms", "p50 / p99"): lambda result: _median_and_tail(result.tpot_ms),
    ("ITL ms", "p99"): lambda result: _number(result.itl_ms.p99) if result.itl_ms else None,
    ("E2E ms", "p50 / p99"): lambda result: _median_and_tail(result.e2e_ms),
    ("goodput", "req/s"): lambda result: _number(result.goodput.requests_per_second) if result.goodput else None,
    ("", "SLO"): _attainment,
    ("GPU", "busy %"): lambda result: _number(result.gpu.utilization_percent) if result.gpu else None,
    ("GPU", "watts"): lambda result: _number(result.gpu.mean_power_watts) if result.gpu else None,
    ("joules", "/ token"): lambda result: _digits(result.gpu.joules_per_output_token) if result.gpu else None,
    ("cost of 1M", "tokens"): _cost,
}


def render(name: str, status: Status) -> str:
    blocks = [f"{name}: {status.phase}. {status.message}"]
    for scenario in dict.fromkeys(result.scenario for result in status.results):
        blocks.append(_scenario(scenario, status.results))
    shown = [warning for result in status.results for warning in result.warnings]
    blocks.append(notes([f"{each.reason}: {each.message}" for each in status.warnings if each not in shown]))
    blocks.append("\n".join(map(_capacity, status.capacity)))
    if failure := status.failure:
        blocks += [textwrap.indent(failure.log_tail.strip(), "  | ")] if failure.log_tail else []
        blocks += [f"{failure.reason}: {failure.hint}"] if failure.hint else []
    return printable("\n\n".join(filter(None, blocks)))


def render_suite(name: str, status: SuiteStatus) -> str:
    rows = [[*status.cells[0].values, "outcome", "best point", "tokens/s", "TTFT p99 ms", "goodput req/s"]]
    for cell in status.cells:
        best = cell.summary
        figures = [best.output_tokens_per_second, best.ttft_p99_ms, best.goodput_requests_per_second] if best else []
        rows.append([*cell.values.values(), cell.reason, str(best or "-"), *map(_number, figures or [None] * 3)])
    causes = [f"{title_of(cell.values)}: {cell.message}" for cell in status.cells if cell.message]
    heading = f"{name}: {status.phase}. {status.message}" + f"\n({SIMULATED})" * status.simulated
    return printable("\n\n".join(filter(None, [heading, aligned(rows), notes(causes)])))


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).replace("\n", " ").rstrip() for row in rows)


def notes(texts: list[str]) -> str:
    return "\n".join(textwrap.fill(f"! {text}", WIDTH, subsequent_indent="  ") for text in texts)


def printable(text: str) -> str:
    """So that a name or a log cannot steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def _capacity(need: Capacity) -> str:
    parts = [f"{need.replicas} replica{'s' * (need.replicas > 1)} at {_number(need.rate_per_replica)} req/s each"]
    parts += [f"{need.gpus} GPU{'s' * (need.gpus > 1)}"] if need.gpus else []
    parts += [f"{need.cost_per_hour:,.2f} an hour"] if need.cost_per_hour else []
    return f"Capacity for {need.scenario}: {', '.join(parts)}."


def _scenario(name: str, all_results: list[Result]) -> str:
    results = [result for result in all_results if result.scenario == name]
    best = best_point(results, name)
    columns = [
        ["", LOAD_HEADINGS[results[0].load_kind], *(f"{'* ' * (result is best)}{result.load}" for result in results)]
    ]
    for heading, cell in COLUMNS.items():
        if any(cells := [cell(result) for result in results]):
            columns.append([*heading, *(text or "-" for text in cells)])
    padded = [[text.rjust(max(map(len, column))) for text in column] for column in columns]
    lines = [f"{name}{_simulation_mark(results)}", *("  ".join(row).rstrip() for row in zip(*padded, strict=True))]
    lines += ["* the best point"] if best else []
    return "\n".join(lines + _warnings(results))


def _simulation_mark(results: list[Result]) -> str:
    if any(result.simulated for result in results):
        return f" ({SIMULATED})"
    return " (GPU figures SIMULATED)" if any(result.gpu and result.gpu.simulated for result in results) else ""


def _warnings(results: list[Result]) -> list[str]:
    loads_by_text: dict[str, list[str]] = {}
    for result in results:
        for warning in result.warnings:
            loads_by_text.setdefault(f"{warning.reason}: {warning.message}", []).append(result.load)
    return notes([f"at {', '.join(loads)}: {text}" for text, loads in loads_by_text.items()]).splitlines()
